// Kernels that write a tree.
#pragma once

#include "tree/coordinates.hpp"
#include "tree/segment.hpp"

namespace kd {

// The caller's array is read several times, and another thread may write to it in between.
[[noreturn]] inline void fail_changed_input() {
  throw std::invalid_argument("the data changed while it was being indexed");
}

struct Subtree {
  int level;
  u64 node;
};

// Points in the tree's coordinate type, one every `stride` bytes.
struct PointRows {
  const u8* first;
  std::ptrdiff_t stride;
  const u8* first_row = nullptr;  // 64-bit row numbers; if null, each point's place
  std::ptrdiff_t row_stride = 0;

  u64 row(u64 i) const {
    if (first_row) std::memcpy(&i, first_row + i64(i) * row_stride, sizeof i);
    return i;
  }

  template <class T>
  const T* at(u64 i) const {
    return reinterpret_cast<const T*>(first + i64(i) * stride);
  }
};

// Writes the subtree's splits, points and rows. `worst` is what `source` was found to hold.
void build_subtree(const Arrays& tree, Subtree subtree, PointRows source, Magnitude worst,
                   bool cycle_axes, Job& job);

// A whole tree of this shape, in memory of its own that has no envelope and no checksums. `source`
// is usable, and no one else writes to it. On a sphere, `degrees` has the same points.
Segment build_segment(Arrays shape, PointRows source, const double* degrees, bool cycle_axes,
                      Job& job);

// Writes `source` as the subtree's points, in the order that its rows already give.
void arrange_points(const Arrays& tree, Subtree subtree, PointRows source, Job& job);

// Fails unless these nodes' boxes lie on their own side of each split up to the tier above.
void check_sides(const Arrays& tree, int tier, u64 first_node, u64 end_node);

}  // namespace kd
