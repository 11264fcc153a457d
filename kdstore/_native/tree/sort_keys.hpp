// Values as integers that are in the same order. formats/columns.md is the specification.
#pragma once

#include <string_view>

#include "base/runs.hpp"

namespace kd {

enum class ValueKind { kSigned, kUnsigned, kFloat, kText, kDecimal };

constexpr i64 kLeastKey = std::numeric_limits<i64>::min();
constexpr i64 kGreatestKey = std::numeric_limits<i64>::max();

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
  i64 size = 0;
  for (const char character : text) {
    const unsigned digit = character - '0';
    if (digit < 10) size = size > (kGreatestKey - digit) / 10 ? kGreatestKey : 10 * size + digit;
  }
  return text.substr(0, 1) == "-" ? -size : size;
}

inline i64 key_of_bytes(ValueKind kind, std::string_view text) {
  return kind == ValueKind::kDecimal ? key_of_decimal(text) : key_of_text(text);
}

// Turns numbers, each in the low `width` bytes of a word, into their keys.
inline void to_keys(ValueKind kind, size_t width, i64* words, size_t count) {
  const auto change = [&](auto key_of) {
    for (size_t i = 0; i < count; ++i) words[i] = key_of(u64(words[i]));
  };
  const unsigned spare = 64 - 8 * width;
  if (kind == ValueKind::kFloat) {
    spare ? change([](u64 x) { return key_of_float(bit_cast<float>(u32(x))); })
          : change([](u64 x) { return key_of_float(bit_cast<double>(x)); });
  } else if (kind == ValueKind::kUnsigned) {
    spare ? change([=](u64 x) { return x << spare >> spare; }) : change(key_of_unsigned);
  } else if (spare) {
    change([=](u64 x) { return i64(x << spare) >> spare; });
  }
}

// The reverse, as far as doubles can hold the numbers.
inline void to_doubles(ValueKind kind, size_t width, const i64* keys, size_t count, double* out) {
  const auto write = [&](auto number_of) {
    for (size_t i = 0; i < count; ++i) out[i] = number_of(keys[i]);
  };
  if (kind == ValueKind::kFloat) {
    write([](i64 key) { return bit_cast<double>(key ^ i64(u64(key >> 63) >> 1)); });
  } else if (kind == ValueKind::kUnsigned && width == 8) {
    write([](i64 key) { return double(u64(key_of_unsigned(key))); });
  } else {
    write([](i64 key) { return double(key); });
  }
}

// The keys from `low` to `high`, or all the others.
struct KeyRange {
  i64 low = kLeastKey, high = kGreatestKey;
  bool is_inverted = false;

  static KeyRange none() { return {kLeastKey, kGreatestKey, true}; }
  static KeyRange of_nans() { return {key_of_float(-kInfinity), key_of_float(kInfinity), true}; }

  KD_INLINE bool has(i64 key) const { return ((key >= low) & (key <= high)) != is_inverted; }
  bool has_all(i64 least, i64 greatest) const {
    return is_inverted ? greatest < low || least > high : least >= low && greatest <= high;
  }
  bool has_any(i64 least, i64 greatest) const {
    return !KeyRange{low, high, !is_inverted}.has_all(least, greatest);
  }
};

}  // namespace kd
