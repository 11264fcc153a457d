// Many places, put in the order in which their segments are best read. They must not change
// meanwhile.
#pragma once

#include <vector>

#include "base/basics.hpp"
#include "base/job.hpp"
#include "base/ranked_bits.hpp"

namespace kd {

// For each segment, how many of the places lie in it.
std::vector<size_t> counts_by_segment(const u64* places, size_t count, size_t segments);

struct SegmentSlots {
  u32 segment;
  const u64* slots;
  const size_t* origins;  // where they are among the places, or null if they are all of them
  size_t count;
};

// Splits some places by their segments, and passes over those that lie in none.
class BySegment {
 public:
  BySegment(const u64* places, size_t count, size_t segments);

  void for_each(Callback<void(const SegmentSlots&)> visit) const;

 private:
  SegmentSlots only_ = {};  // if there is one segment
  std::vector<SegmentSlots> parts_;
  std::vector<u64> slots_;
  std::vector<size_t> origins_;
};

// The distinct ones among some places, as a bit for each slot and one for all that lie nowhere.
class PlaceSet {
 public:
  PlaceSet(const i64* slot_counts, size_t segments);

  // Fills the set, and writes where each of the places comes in it.
  void rank(const u64* places, size_t count, i64* ranks, Job& job);

  size_t size() const { return bits_.size(); }
  void list(i64* places, Job& job) const;

 private:
  const std::vector<u64> starts_;  // of each segment's bits
  RankedBits bits_;
};

}  // namespace kd
