// Fetches what a batch will read from files that are copied on demand, in a few round trips.
//
// It walks the boxes as the search will, with bounds from the boxes alone. Nothing here decides an
// answer: a search that needs more says so, and its call starts again with a wider walk.
#pragma once

#include "search/batch.hpp"

namespace kd {

using Columns = std::vector<const Shelf<Column>*>;

// How far a call's queries reach, and what it reads there.
struct Reach {
  u64 k = 0;                      // 0 for all within the radius
  const double* radii = nullptr;  // null for any distance
  size_t radius_stride = 0;
  double p = 2;
  const Columns* columns = nullptr;  // that are read for what is found
  bool only_counts = false;
  bool is_everywhere = false;  // as from every stored point
};

// `pieces` is 0 for points, and for boxes as in a Region.
void prefetch_for(const Forest& forest, QueryRows rows, int pieces, Job& job);

// Every tree, and any columns that the call reads.
void prefetch_everything(const Forest& forest);

}  // namespace kd
