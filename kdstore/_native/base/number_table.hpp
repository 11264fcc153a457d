// A value for each of some numbers, which are looked up directly if they are dense, else by hash.
#pragma once

#include <vector>

#include "base/basics.hpp"

namespace kd {

class NumberTable {
 public:
  static constexpr i64 kNone = -1;

  // Each value starts as kNone. Negative numbers are left out.
  NumberTable(const i64* numbers, size_t count) {
    constexpr u64 kMostSpanForEach = 4;
    i64 greatest = -1;
    for (size_t i = 0; i < count; ++i) {
      least_ = std::min(least_, u64(numbers[i])), greatest = std::max(greatest, numbers[i]);
    }
    span_ = greatest < 0 ? 0 : greatest - least_ + 1;
    if (span_ > kMostSpanForEach * count) {
      keys_.assign(size_t{2} << highest_bit(2 * count - 1), kNone);
      shift_ = 64 - highest_bit(keys_.size());
      for (size_t i = 0; i < count; ++i) {
        if (numbers[i] >= 0) keys_[probe(numbers[i])] = numbers[i];
      }
    }
    values_.assign(keys_.empty() ? span_ : keys_.size(), kNone);
  }

  // Null only if the number was not given, though some that were not may have a value too.
  KD_INLINE i64* find(u64 number) {
    if (number - least_ >= span_) return nullptr;
    if (keys_.empty()) return &values_[number - least_];
    const size_t at = probe(number);
    return keys_[at] == kNone ? nullptr : &values_[at];
  }

  KD_INLINE i64 operator[](u64 number) {
    const i64* value = find(number);
    return value ? *value : kNone;
  }

 private:
  KD_INLINE size_t probe(u64 number) const {
    size_t at = number * 0x9E3779B97F4A7C15 >> shift_;
    while (keys_[at] != kNone && u64(keys_[at]) != number) at = (at + 1) & (keys_.size() - 1);
    return at;
  }

  u64 least_ = ~u64{0}, span_;
  int shift_ = 0;
  std::vector<i64> keys_, values_;
};

}  // namespace kd
