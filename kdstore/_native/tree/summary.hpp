// What a column holds below a group of boxes. formats/columns.md is the specification.
#pragma once

#include <string_view>

#include "base/simd.hpp"

namespace kd {

struct Summary {
  static constexpr int kLabelWords = 4;
  enum Flags { kHasGaps = 1, kHasValues = 2 };  // NaN counts as a gap

  i64 least = std::numeric_limits<i64>::max(), greatest = std::numeric_limits<i64>::min();  // keys
  u64 flags = 0;
  u64 labels[kLabelWords] = {};  // a bit for each code's remainder by 256

  void add(const Summary& other) {
    least = std::min(least, other.least), greatest = std::max(greatest, other.greatest);
    flags |= other.flags;
    for (int i = 0; i < kLabelWords; ++i) labels[i] |= other.labels[i];
  }
};

// A value's key is never above that of a greater value. A signed integer is its own.
KD_INLINE i64 key_of_unsigned(u64 value) { return value ^ u64{1} << 63; }

KD_INLINE i64 key_of_float(double value) {
  const i64 bits = bit_cast<i64>(value + 0.0);
  return bits ^ i64(u64(bits >> 63) >> 1);
}

KD_INLINE i64 key_of_text(std::string_view text) {
  u64 start = 0;
  text.size() >= 8 ? void(std::memcpy(&start, text.data(), 8))
                   : void(std::copy(text.begin(), text.end(), reinterpret_cast<char*>(&start)));
  return key_of_unsigned(__builtin_bswap64(start));
}

// Its digits as one integer, or the nearest that there is. A column's decimals have one scale.
inline i64 key_of_decimal(std::string_view text) {
  constexpr i64 kMost = std::numeric_limits<i64>::max();
  i64 size = 0;
  for (const char character : text) {
    const unsigned digit = character - '0';
    if (digit < 10) size = size > (kMost - digit) / 10 ? kMost : 10 * size + digit;
  }
  return text.substr(0, 1) == "-" ? -size : size;
}

}  // namespace kd
