// A snapshot as one call reads it: in which coordinates, what it hides, and which segments so
// far.
#pragma once

#include "search/mask.hpp"
#include "search/screen.hpp"

namespace kd {

// The call must start again: it has met a segment whose distances need scaling.
struct NewlyExtreme {};

// The call must start again: the mask has cost so much that turning it into live flags is cheaper.
struct CostlyMask {};

enum class Coordinates { kSearched, kOwn };

// Running totals, by which tests tell that a search prunes and shares as it should.
struct Effort {
  std::atomic<u64> leaves_scanned{0}, joint_queries{0}, queries_in_packets{0};
};

// What a call hides, and how much each thread may spend on that before it must start again.
struct Hiding {
  Mask mask;
  u64 mask_allowance = 0;  // in rows looked up
  const Filter* filter = nullptr;
  u64 first_query = 0, filter_allowance = 0, allowance_for_each = 0;
};

struct Reach;

// What a call has to go by in fetching ahead, once it has missed blocks of a copy.
struct Outlook {
  const Reach* reach;
  unsigned misses;
};

class Forest {
 public:
  Forest(const Snapshot& snapshot, Coordinates coordinates, Footprint& footprint, Effort& effort,
         const Hiding& hiding = {}, const Outlook* outlook = nullptr);

  const Snapshot& snapshot;
  Effort& effort;
  const Hiding hiding;
  const Outlook* const outlook;  // null until then

  // For one thread's share of the queries from `first` on; null without a filter.
  std::unique_ptr<Screen> new_screen(u64 first) const {
    if (!hiding.filter) return nullptr;
    return std::make_unique<Screen>(*hiding.filter, hiding.first_query + first,
                                    hiding.filter_allowance, hiding.allowance_for_each);
  }
  Holder holder(u32 entered) const { return Holder::of(entered, snapshot.opened(entered)); }

  bool is_extreme() const { return extreme_; }
  int dims() const { return own_ ? snapshot.geometry.m : snapshot.geometry.dims(); }
  const Directory& directory() const {
    return own_ ? snapshot.own_directory() : snapshot.searched_directory();
  }

  // Nothing of a segment is read but through this.
  KD_INLINE const Tree& enter(u32 number) const {
    if (KD_UNLIKELY(!has_entered(number))) enter_first(number);
    const Segment& segment = snapshot.opened(number);
    return own_ ? segment.own : segment.searched;
  }

  // Of a point that a search has offered.
  u64 row(u64 place) const {
    return snapshot.opened(segment_of(place)).searched.row(position_of(place));
  }
  void read_own_point(u64 place, double* out) const;

  // The lows and then the highs of its boxes. It must have a live point.
  void read_extent(double* out) const {
    snapshot.is_single() ? enter(0).read_extent(out) : directory().read_extent(0, out);
  }

  // Suits a segment's readahead to the queries that start in it, and the hits that they find.
  void expect(u32 segment, u64 queries, u64 hits) const;
  void expect_hits(u64 queries, u64 hits) const;  // in the segments entered so far
  void expect_to_read_all() const;

 private:
  KD_INLINE bool has_entered(u32 number) const {
    return entered_[number / 64].load(std::memory_order_acquire) >> number % 64 & 1;
  }
  void enter_first(u32 number) const;

  const bool own_;
  Footprint& footprint_;
  bool extreme_ = true;
  mutable std::atomic<u64> few_entered_{0};
  std::unique_ptr<std::atomic<u64>[]> many_entered_;
  std::atomic<u64>* entered_ = &few_entered_;
};

// Forest::row for an inner loop. It is quickest for one file, and takes one load if its rows are
// plain and narrow.
class RowNumbers {
 public:
  explicit RowNumbers(const Forest& forest) : forest_(&forest) {
    if (!forest.snapshot.is_single()) return;
    const Tree& tree = forest.enter(0);
    only_ = &tree.row_numbers;
    if (!tree.wide_rows) narrow_ = static_cast<const u32*>(tree.rows);
  }

  KD_INLINE u64 operator[](u64 place) const {
    if (!KD_UNLIKELY(!narrow_)) return read_once(narrow_ + place);
    return only_ ? only_->unchecked(place) : forest_->row(place);
  }

 private:
  const Forest* forest_;
  const Integers* only_ = nullptr;
  const u32* narrow_ = nullptr;
};

}  // namespace kd
