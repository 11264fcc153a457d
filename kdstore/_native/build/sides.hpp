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

// A sample of a node's points that lie on its median. value_of(i, axis) gives any coordinate.
class TiedSample {
 public:
  template <class T>
  TiedSample(const T* column, size_t count, double median) {
    for (size_t i = 0, step = count / kSamples; count >= kLeastPoints && i < kSamples; ++i) {
      tied_[found_] = i * step + scatter(i, step);
      found_ += column[tied_[found_]] == median;
    }
  }

  template <class ValueOf>
  bool varies_on(int axis, ValueOf value_of) const {
    const auto differs = [&](size_t i) { return value_of(i, axis) != value_of(tied_[0], axis); };
    return std::any_of(tied_, tied_ + found_, differs);
  }

  // Whether they are much of the node, and not all in one place.
  template <class ValueOf>
  bool is_crowd(int dims, ValueOf value_of) const {
    for (int axis = 0; found_ >= kCrowd && axis < dims; ++axis) {
      if (varies_on(axis, value_of)) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kLeastPoints = 256, kSamples = 16, kCrowd = 6;
  size_t tied_[kSamples], found_ = 0;
};

// As mark_left, but ties go by the following axes. In data of few values, the handful that the rank
// puts on the wrong side are then alike, and widen the box of one leaf, not of one each.
template <class T, class ValueOf>
KD_NOINLINE size_t mark_left_by_other_axes(const T* column, size_t count, double median,
                                           size_t ties, const TiedSample& sample, int axis,
                                           int dims, ValueOf value_of, u8* goes_left, double* work,
                                           Job& job) {
  constexpr size_t kFewTied = 32;
  constexpr int kFewAxes = 16;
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
  size_t effort = 0;
  for (int step = 1; step < dims && ties && tied_count > kFewTied; ++step) {
    const int other = (axis + step) % dims;
    // Sparse points would stay tied through nearly all of many axes.
    if (dims > kFewAxes && (effort > 2 * count || !sample.varies_on(other, value_of))) continue;
    tied_count = 0;
    // Another thread may have written a NaN to the caller's array.
    for_each_tied(
        [&](size_t i) { work[tied_count++] = std::min(kLargest, double(value_of(i, other))); });
    if (ties >= tied_count) break;
    effort += tied_count;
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
