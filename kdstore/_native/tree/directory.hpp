// A small tree of boxes above the segments, so that a query tests few of them however many there
// are. Each of its groups has up to eight boxes, laid out as a tree's are.
#pragma once

#include <vector>

#include "base/basics.hpp"
#include "base/callback.hpp"

namespace kd {

class Directory {
 public:
  // What a box stands for.
  struct Entry {
    bool is_segment;
    u32 number;  // of a segment, or of a group
  };

  // Where a box is. The root, which is group 0, is in none.
  struct Slot {
    u32 group;
    int lane;
  };

  struct Group {
    Entry entries[kLanes];
    unsigned lanes;  // a bit for each entry
    Slot parent;
  };

  Directory() = default;

  // `boxes` is [segment][low, high][axis]. Empty segments are left out.
  Directory(int dims, const double* boxes, const std::vector<u64>& sizes);

  const Group& group(u32 number) const { return groups_[number]; }
  const double* boxes(u32 group) const { return &boxes_[size_t{group} * dims_ * 2 * kLanes]; }

  // Calls visit(group, lanes) with the relatives of a segment, and then of each of its ancestors.
  template <class Visit>
  KD_INLINE void climb_from(u32 segment, Visit visit) const {
    for (Slot slot = slots_[segment];; slot = groups_[slot.group].parent) {
      visit(slot.group, ~(1u << slot.lane));
      if (!slot.group) return;
    }
  }

  // Whether no other segment's box reaches inside this one's.
  bool is_apart(u32 segment) const { return apart_[segment]; }

  // The segment whose box is nearest; of several that hold the point, a large one. There is one.
  u32 nearest_segment(const double* point) const;

  void for_each_holding(const double* point, Callback<void(u32)> visit, u32 group = 0) const;

  // Writes the lows and then the highs.
  void read_extent(u32 group, double* out) const;

 private:
  struct Nearest {
    u32 segment;
    double key;
  };

  u32 add_group(std::vector<u32> segments, Slot parent, const double* boxes,
                const std::vector<u64>& sizes);
  unsigned lanes_holding(const double* point, u32 group) const;
  bool meets_another(u32 segment, const double* box, u32 group) const;
  void approach(const double* point, u32 group, Nearest& nearest) const;

  int dims_ = 0;
  std::vector<Group> groups_;
  std::vector<double> boxes_;  // [group][axis][low, high][lane]
  std::vector<Slot> slots_;
  std::vector<u8> apart_;
  u32 any_segment_ = 0;
};

}  // namespace kd
