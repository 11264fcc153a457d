// When queries are searched jointly, and how many. That gives up nearest-first order, so it must be
// seen to pay.
#pragma once

#include <utility>

#include "search/best.hpp"

namespace kd {

// Work is counted in points measured.
class JointPolicy {
 public:
  JointPolicy(const Goal& goal, bool can_sift, size_t queries, int workers)
      : points_(goal.forest.snapshot.live_count()) {
    const u64 dims = goal.forest.dims();
    // An approximate answer depends on the order of search, so it would depend on its company.
    if (goal.approximation != 1 || points_ * dims < (can_sift ? kLongValues : kCachedValues))
      return;
    const size_t share = workers == 1 ? queries : queries / workers / 2;
    capacity_ = std::min({kMostMembers, kMostNeighbours / goal.k, share});
    if (capacity_ <= kLongInARow) capacity_ = 0;
    long_work_ = points_ / kThoroughShare;
    if (!can_sift || !capacity_) return;
    long_work_ =
        std::max(kLeastCrossings * points_ / capacity_, kLongValues / dims + kLanes * goal.k);
  }

  // Until one has paid, only queries that read much of the tree form a large one.
  size_t capacity() const {
    const bool is_sure = has_paid_ || lone_work_ > kLongInARow * points_ / kThoroughShare;
    return is_sure ? capacity_ : std::min(capacity_, kTrialMembers);
  }
  bool is_forming() const { return long_in_a_row_ >= kLongInARow; }

  KD_INLINE void note_lone_query(u64 work) {
    const bool is_long = work > long_work_ && !resting_;
    resting_ -= resting_ > 0;
    long_in_a_row_ = is_long ? long_in_a_row_ + 1 : 0;
    lone_work_ = is_long ? lone_work_ + work : 0;
  }

  void note_joint_search(size_t members, u64 work) {
    // A joint search may do more work and still pay, as each of its reads is shared.
    has_paid_ = work / members < kLeeway * std::exchange(lone_work_, 0) / kLongInARow;
    long_in_a_row_ = 0, resting_ = has_paid_ ? 0 : kRestingQueries;
  }

 private:
  // Without quantized leaves, only queries that read one point in so many of a large tree gain
  // anything.
  static constexpr u64 kThoroughShare = 16, kCachedValues = 1 << 18;
  // With them, those that measure so many values, and between them cross the tree so many times.
  static constexpr u64 kLongValues = 1 << 13, kLeastCrossings = 2;

  static constexpr size_t kLongInARow = 3, kTrialMembers = 64, kLeeway = 3, kRestingQueries = 4096;
  static constexpr size_t kMostMembers = 2048;
  static constexpr size_t kMostNeighbours = 1 << 15;  // of all members, whose state must be cached

  const u64 points_;
  size_t capacity_ = 0, long_in_a_row_ = 0, resting_ = 0;
  u64 long_work_ = 0, lone_work_ = 0;
  bool has_paid_ = false;
};

}  // namespace kd
