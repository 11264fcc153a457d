// Gives a side to each of a node's points that share the median's key, by their exact coordinates.
#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "base/select.hpp"
#include "build/build.hpp"
#include "build/keys.hpp"

namespace kd {

template <class T, class Place>
class Ties {
 public:
  Ties(const PointRows& source, int dims, Job& job) : source_(source), dims_(dims), pacer_(job) {}

  // Sets bits in `left` for enough of the `tied` that it has `left_count`. Returns the median.
  KD_INLINE double settle(const Place* places, size_t count, int axis, size_t left_count, u32* left,
                          const u32* tied) {
    const size_t words = (count + kKeysAtOnce - 1) / kKeysAtOnce;
    size_t below = 0, ties = 0, last_word = 0;
    for (size_t word = 0; word < words; ++word) {
      below += count_bits(left[word]), ties += count_bits(tied[word]);
      last_word = tied[word] ? word : last_word;
    }
    // The keys may lie in a map that has just turned to zeros, and a miscount would overrun.
    if (KD_UNLIKELY(count / 2 - below >= ties)) fail_changed_input();
    places_ = places, left_ = left, wanted_ = left_count - below;
    if (ties > 1) return settle_many(count, axis, count / 2 - below, tied, ties);
    left[last_word] |= wanted_ ? tied[last_word] : 0;
    return value_of(last_word * kKeysAtOnce + lowest_bit(tied[last_word]), axis);
  }

 private:
  static constexpr size_t kLeastPoints = 256, kSamples = 16, kFewTied = 32;
  static constexpr int kFewAxes = 16;

  KD_NOINLINE double settle_many(size_t count, int axis, size_t rank, const u32* tied,
                                 size_t ties) {
    if (ties > room_) {
      room_ = std::max<size_t>(ties, 2 * kLeastPoints);
      list_ = Buffer<Place>(room_), values_ = Buffer<double>(2 * room_ + kLanes);
    }
    size_ = 0;
    for (size_t word = 0; size_ < ties; ++word) {
      for (u32 rest = tied[word]; rest; rest &= rest - 1) {
        list_[size_++] = word * kKeysAtOnce + lowest_bit(rest);
      }
    }
    const double median = cut(axis, rank);
    if (count >= kLeastPoints && 8 * size_ >= 3 * count) cut_by_other_axes(axis, count);
    if (KD_UNLIKELY(wanted_ > size_)) fail_changed_input();
    for (size_t i = 0; i < wanted_; ++i) mark(list_[i], true);
    return median;
  }

  // In data of few values, the handful that the rank puts on the wrong side are then alike, and
  // widen the box of one leaf, not of one each.
  void cut_by_other_axes(int axis, size_t count) {
    size_t effort = 0;
    for (int step = 1; step < dims_ && wanted_ && wanted_ < size_ && size_ > kFewTied; ++step) {
      // Sparse points would stay tied through nearly all of many axes.
      if (dims_ > kFewAxes && effort > 2 * count) return;
      if (const int other = (axis + step) % dims_; vary_on(other))
        effort += size_, cut(other, wanted_);
    }
  }

  bool vary_on(int axis) const {
    for (size_t i = 1, step = size_ / kSamples; i < kSamples; ++i) {
      if (value_of(list_[i * step + scatter(i, step)], axis) != value_of(list_[0], axis))
        return true;
    }
    return false;
  }

  // Returns the value of a rank. Those below it go left, and only those that have it stay listed.
  double cut(int axis, size_t rank) {
    double* const values = values_.get();
    bool differ = false;
    for (size_t i = 0; i < size_; ++i) {
      if (i % 1024 == 1023) pacer_.step();
      // Another thread may have written a NaN to the caller's array.
      values[i] = std::min(kLargest, value_of(list_[i], axis)), differ |= values[i] != values[0];
    }
    if (!differ) return values[0];
    const Ranked found = select(values, size_, rank, values + size_);
    size_t kept = 0;
    for (size_t i = 0; i < size_; ++i) {
      mark(list_[i], values[i] < found.value);
      list_[kept] = list_[i], kept += values[i] == found.value;
    }
    size_ = kept, wanted_ -= found.smaller;
    return found.value;
  }

  KD_INLINE double value_of(size_t i, int axis) const { return source_.at<T>(places_[i])[axis]; }
  KD_INLINE void mark(size_t i, bool is_left) {
    left_[i / kKeysAtOnce] |= u32{is_left} << i % kKeysAtOnce;
  }

  const PointRows& source_;
  const int dims_;
  Pacer pacer_;
  Buffer<Place> list_;  // of those still tied, by their number in the node
  Buffer<double> values_;
  size_t room_ = 0, size_ = 0, wanted_ = 0;
  const Place* places_ = nullptr;
  u32* left_ = nullptr;
};

}  // namespace kd
