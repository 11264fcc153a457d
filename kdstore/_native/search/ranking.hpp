// The smallest of a list of keys, in order, each as one integer: the leading bits of its float, and
// then its number in the list. That is enough for a bound, and for nearly the final order.
#pragma once

#include "base/sorting_network.hpp"

namespace kd {

class Ranking {
 public:
  static constexpr size_t kMostRanks = 256;

  // It holds at least `ranks`, of keys that are numbered below `most_keys`.
  Ranking(size_t ranks, size_t most_keys);

  size_t capacity() const { return capacity_; }

  // Keys within 30 orders of magnitude of a `typical` one will be told apart.
  void clear(double typical);

  // `keys` has room for 32 more.
  void add(const double* keys, size_t begin, size_t end);

  // A quicker way to add, while the capacity is at most kMost.
  class InRegisters;

  size_t number_at(size_t rank) const { return entries_[rank] & number_mask_; }
  Words numbers_from(size_t rank) const { return Words::load(entries_ + rank) & number_mask_; }

  // Above the key at that rank, and any that could tie with it.
  KD_INLINE double bound_at(size_t rank) const {
    return bit_cast<float>(std::min(past_ties(rank), kInfiniteBits)) * unit_;
  }

  // How many could come no later than that rank, by their exact keys. At capacity, there may be
  // more.
  KD_INLINE size_t count_through(size_t rank) const {
    size_t count = rank + 1;
    for (const int past = past_ties(rank); count < capacity_ && entries_[count] < past;) ++count;
    return count;
  }

  // Whether all the later ones could tie with that rank.
  KD_INLINE bool is_tied_from(size_t rank) const {
    return entries_[capacity_ - 1] < past_ties(rank);
  }

 private:
  // Rounding may have put equal distances one step apart.
  int past_ties(size_t rank) const { return (entries_[rank] | number_mask_) + number_mask_ + 2; }

  // Takes some sorted entries, and keeps the smallest of all.
  using Merge = void (*)(int* entries, const int* added);

  Merge merge_;
  size_t capacity_;
  int number_mask_;
  double scale_ = 1, unit_ = 1;
  alignas(32) int entries_[kMostRanks];
};

class Ranking::InRegisters {
 public:
  static constexpr size_t kMost = 16;
  static constexpr int kAtOnce = 4;

  KD_INLINE explicit InRegisters(Ranking& ranking) : ranking_(ranking) {
    KD_UNROLLED(i, kCount) parts_[i] = reinterpret_cast<const Part*>(ranking.entries_)[i];
  }
  KD_INLINE ~InRegisters() {
    KD_UNROLLED(i, kCount) reinterpret_cast<Part*>(ranking_.entries_)[i] = parts_[i];
  }

  // Several at once, because each merge must wait for the one before. Rank i takes the least, over
  // j, of the larger of the j-th new entry and the rank j places before it. Infinity is no key.
  KD_INLINE void add(const double (&keys)[kAtOnce], int first_number) {
    typedef double Four __attribute__((vector_size(32)));
    typedef float FourSingles __attribute__((vector_size(16)));
    typedef int FourWords __attribute__((vector_size(16)));
    const Four scaled = Four{keys[0], keys[1], keys[2], keys[3]} * ranking_.scale_;
    const FourWords own =
        (FourWords(__builtin_convertvector(scaled, FourSingles)) & ~ranking_.number_mask_) |
        (FourWords{0, 1, 2, 3} + first_number);
    Part a = Part{} + own[0], b = Part{} + own[1], c = Part{} + own[2], d = Part{} + own[3];
    using native::min, native::max, network::exchange;
    exchange(a, b), exchange(c, d), exchange(a, c), exchange(b, d), exchange(b, c);
#pragma GCC unroll 4
    for (int i = kCount - 1; i >= 0; --i) {
      const Part low = i ? parts_[i - 1] : Part{}, high = parts_[i];
      const Part near = min(max(shifted<1>(low, high), a), max(shifted<2>(low, high), b));
      const Part far = min(max(shifted<3>(low, high), c), max(shifted<4>(low, high), d));
      parts_[i] = min(min(near, high), far);
    }
  }

 private:
  using Part = native::Words;
  static constexpr int kCount = kMost / native::kWords;

  // The last N words of `low`, then the first of `high`.
  template <int N, int... I>
  static KD_INLINE Part shifted(Part low, Part high, std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(low, high, (native::kWords - N + I)...);
  }
  template <int N>
  static KD_INLINE Part shifted(Part low, Part high) {
    return shifted<N>(low, high, network::EachWord{});
  }

  Ranking& ranking_;
  Part parts_[kCount];
};

}  // namespace kd
