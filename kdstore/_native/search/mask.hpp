// The caller's flags, one for each row. Any but zero hides it.
#pragma once

#include "base/buffer.hpp"
#include "tree/tree.hpp"

namespace kd {

struct Mask {
  const u8* flags = nullptr;
  std::ptrdiff_t stride = 0;

  explicit operator bool() const { return flags; }
  KD_INLINE bool hides(u64 row) const { return read_once(flags + i64(row) * stride); }

  // The bits of KeptRows.
  Buffer<u8> kept_bits(u64 n, Job& job) const {
    Buffer<u8> bits(n / 8 + 1);
    job.for_each_slice(n / 8 + 1, 1 << 16, [&](size_t byte, size_t end) {
      for (; byte < end; ++byte) {
        unsigned kept = 0;
        for (u64 row = std::min<u64>(n, 8 * byte + 8); row-- > 8 * byte;)
          kept = 2 * kept + !hides(row);
        bits[byte] = kept;
      }
    });
    return bits;
  }
};

}  // namespace kd
