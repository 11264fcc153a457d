// Which of a node's points go to its left child: those below the median, and some equal to it.
#pragma once

#include <vector>

#include "base/job.hpp"
#include "base/select.hpp"

namespace kd {

// Sets a bit for each value below the median, and for the first `ties` equal to it. Returns how
// many it set.
template <class T>
size_t mark_left(const T* column, size_t count, double median, size_t ties, u8* goes_left) {
  size_t marked = 0;
  for_each_lanes(column, count, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
    unsigned bits = (x < median) & used;
    if (KD_UNLIKELY(ties)) {
      for (unsigned equal = (x <= median) & used & ~bits; equal && ties; --ties) {
        bits |= equal & -equal;
        equal &= equal - 1;
      }
    }
    goes_left[at / kLanes] = bits;
    marked += count_bits(bits);
  });
  return marked;
}

// Whether much of a node lies on its median, and not all in one place. value_of(i, axis) gives any
// coordinate.
template <class T, class ValueOf>
bool has_crowded_median(const T* column, size_t count, double median, int dims, ValueOf value_of) {
  constexpr size_t kLeastPoints = 256, kSamples = 16, kCrowd = 6;
  if (count < kLeastPoints) return false;
  size_t tied[kSamples], found = 0;
  for (size_t i = 0, step = count / kSamples; i < kSamples; ++i) {
    tied[found] = i * step + scatter(i, step);
    found += column[tied[found]] == median;
  }
  for (size_t i = 1; found >= kCrowd && i < found; ++i) {
    for (int axis = 0; axis < dims; ++axis) {
      if (value_of(tied[i], axis) != value_of(tied[0], axis)) return true;
    }
  }
  return false;
}

// As mark_left, but ties go by the following axes. In data of few values, the handful that the rank
// puts on the wrong side are then alike, and widen the box of one leaf, not of one each.
template <class T, class ValueOf>
KD_NOINLINE size_t mark_left_by_other_axes(const T* column, size_t count, double median,
                                           size_t ties, int axis, int dims, ValueOf value_of,
                                           u8* goes_left, double* work, Job& job) {
  constexpr size_t kFewTied = 32;
  size_t marked = mark_left(column, count, median, 0, goes_left), tied_count = count;
  std::vector<u64> tied(count / 64 + 1);
  for_each_lanes(column, count, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
    tied[at / 64] |= u64{(x <= median) & (median <= x) & used} << at % 64;
  });
  Pacer pacer(job);
  const auto for_each_tied = [&](auto visit) {
    for (size_t word = 0; word < tied.size(); ++word) {
      pacer.step();
      for (u64 rest = tied[word]; rest; rest &= rest - 1) visit(64 * word + lowest_bit(rest));
    }
  };
  const auto mark_if = [&](size_t i, bool is_left) {
    is_left &= ties > 0;
    goes_left[i / kLanes] |= is_left << i % kLanes, marked += is_left, ties -= is_left;
  };
  for (int step = 1; step < dims && ties && tied_count > kFewTied; ++step) {
    const int other = (axis + step) % dims;
    tied_count = 0;
    // Another thread may have written a NaN to the caller's array.
    for_each_tied(
        [&](size_t i) { work[tied_count++] = std::min(kLargest, double(value_of(i, other))); });
    if (ties >= tied_count) break;
    const double cut = quickselect(work, tied_count, ties, work).value;
    for_each_tied([&](size_t i) {
      const double value = value_of(i, other);
      mark_if(i, value < cut);
      tied[i / 64] ^= u64{value != cut} << i % 64;
    });
  }
  for_each_tied([&](size_t i) { mark_if(i, true); });
  return marked;
}

}  // namespace kd
