// Which of a node's points go to its left child: those below the median, and some equal to it.
#pragma once

#include <vector>

#include "base/job.hpp"
#include "base/select.hpp"

namespace kd {

// Sets a bit for each value below the median, and for the first `ties_left` equal to it. Returns
// how many it set.
template <class T>
size_t mark_left(const T* column, size_t count, double median, size_t ties_left, u8* goes_left) {
  size_t marked = 0;
  for_each_lanes(column, count, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
    unsigned bits = (x < median) & used;
    if (KD_UNLIKELY(ties_left)) {
      for (unsigned equal = (x <= median) & used & ~bits; equal && ties_left; --ties_left) {
        bits |= equal & -equal;
        equal &= equal - 1;
      }
    }
    goes_left[at / kLanes] = bits;
    marked += count_bits(bits);
  });
  return marked;
}

// A node's points that lie on its median, known from a sample. `column` has their values on `axis`,
// and value_of(i, axis) gives any coordinate.
template <class T, class ValueOf>
class Ties {
 public:
  Ties(const T* column, size_t count, int axis, int dims, double median, ValueOf value_of)
      : column_(column),
        count_(count),
        axis_(axis),
        dims_(dims),
        median_(median),
        value_of_(value_of) {
    for (size_t i = 0, step = count / kSamples; count >= kLeastPoints && i < kSamples; ++i) {
      sample_[found_] = i * step + scatter(i, step);
      found_ += column[sample_[found_]] == median;
    }
  }

  // Whether they are much of the node, and not all in one place.
  bool are_crowd() const {
    for (int axis = 0; found_ >= kCrowd && axis < dims_; ++axis) {
      if (vary_on(axis)) return true;
    }
    return false;
  }

  // As mark_left, but ties go by the following axes. In data of few values, the handful that the
  // rank puts on the wrong side are then alike, and widen the box of one leaf, not of one each.
  KD_NOINLINE size_t mark_left_by_other_axes(size_t ties_left, u8* goes_left, double* work,
                                             Job& job) const {
    size_t marked = mark_left(column_, count_, median_, 0, goes_left), tied_count = count_;
    std::vector<u64> tied(count_ / 64 + 1);
    for_each_lanes(column_, count_, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
      tied[at / 64] |= u64{(x <= median_) & (median_ <= x) & used} << at % 64;
    });
    Pacer pacer(job);
    const auto for_each_tied = [&](auto visit) {
      for (size_t word = 0; word < tied.size(); ++word) {
        pacer.step();
        for (u64 rest = tied[word]; rest; rest &= rest - 1) visit(64 * word + lowest_bit(rest));
      }
    };
    const auto mark_if = [&](size_t i, bool is_left) {
      is_left &= ties_left > 0;
      goes_left[i / kLanes] |= is_left << i % kLanes, marked += is_left, ties_left -= is_left;
    };
    size_t effort = 0;
    for (int step = 1; step < dims_ && ties_left && tied_count > kFewTied; ++step) {
      const int other = (axis_ + step) % dims_;
      // Sparse points would stay tied through nearly all of many axes.
      if (dims_ > kFewAxes && (effort > 2 * count_ || !vary_on(other))) continue;
      tied_count = 0;
      // Another thread may have written a NaN to the caller's array.
      for_each_tied(
          [&](size_t i) { work[tied_count++] = std::min(kLargest, double(value_of_(i, other))); });
      if (ties_left >= tied_count) break;
      effort += tied_count;
      const double cut = quickselect(work, tied_count, ties_left, work).value;
      for_each_tied([&](size_t i) {
        const double value = value_of_(i, other);
        mark_if(i, value < cut);
        tied[i / 64] ^= u64{value != cut} << i % 64;
      });
    }
    for_each_tied([&](size_t i) { mark_if(i, true); });
    return marked;
  }

 private:
  static constexpr size_t kLeastPoints = 256, kSamples = 16, kCrowd = 6, kFewTied = 32;
  static constexpr int kFewAxes = 16;

  bool vary_on(int axis) const {
    const auto differs = [&](size_t i) {
      return value_of_(i, axis) != value_of_(sample_[0], axis);
    };
    return std::any_of(sample_, sample_ + found_, differs);
  }

  const T* const column_;
  const size_t count_;
  const int axis_, dims_;
  const double median_;
  const ValueOf value_of_;
  size_t sample_[kSamples], found_ = 0;
};

}  // namespace kd
