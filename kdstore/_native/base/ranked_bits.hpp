// A set of small numbers that any thread may fill, and that then tells each member's rank.
#pragma once

#include <vector>

#include "base/basics.hpp"

namespace kd {

class RankedBits {
 public:
  explicit RankedBits(u64 end) : words_(end / 64 + 1), before_(words_.size() + 1) {}

  // Unless other threads share the set, these need no atomic step.
  KD_INLINE void add(u64 number, bool is_shared) {
    u64& word = words_[number / 64];
    if (!is_shared) return void(word |= bit_of(number));
    if (__atomic_load_n(&word, __ATOMIC_RELAXED) & bit_of(number)) return;
    __atomic_fetch_or(&word, bit_of(number), __ATOMIC_RELAXED);
  }
  KD_INLINE void flip(u64 number, bool is_shared) {
    u64& word = words_[number / 64];
    is_shared ? __atomic_fetch_xor(&word, bit_of(number), __ATOMIC_RELAXED)
              : word ^= bit_of(number);
  }

  // Ends the filling.
  void count() {
    for (size_t i = 0; i < words_.size(); ++i) before_[i + 1] = before_[i] + count_bits(words_[i]);
  }

  u64 size() const { return before_.back(); }
  const std::vector<u64>& words() const { return words_; }

  // How many members are less than the number.
  KD_INLINE u64 rank(u64 number) const {
    return before_[number / 64] + count_bits(words_[number / 64] & (bit_of(number) - 1));
  }

 private:
  static u64 bit_of(u64 number) { return u64{1} << number % 64; }

  std::vector<u64> words_, before_;
};

}  // namespace kd
