// Tests sort keys against a range, eight at a time.
#pragma once

#include "base/longs.hpp"
#include "tree/sort_keys.hpp"

namespace kd {

// A bit for each of up to 64 keys that lies in the range. It may read 7 past the last.
KD_INLINE u64 flag_keys(const KeyRange& range, const i64* keys, size_t count) {
  const u64 first = range.low, span = u64(range.high) - first;
  u64 bits = 0;
#pragma GCC unroll 8
  for (size_t at = 0; at < 64; at += kLanes) {
    if (at >= count) break;
    bits |= u64{Longs::load(keys + at).within(first, span)} << at;
  }
  return (range.is_inverted ? ~bits : bits) & first_bits(count);
}

}  // namespace kd
