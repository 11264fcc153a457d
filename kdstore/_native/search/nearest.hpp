// The nearest k.
#pragma once

#include "search/sink.hpp"

namespace kd {

struct NearestRequest {
  u64 columns;
  const i64* ranks;  // from 1, one a column; null for 1 to `columns`
  double eps;
  double upper_bound;

  u64 deepest_rank() const { return ranks ? *std::max_element(ranks, ranks + columns) : columns; }
};

// A line of columns for each query. A stored point's line is that of its row, and leaves it out.
struct NeighbourTable {
  double* distances;
  i64* rows;
  double* points;  // null if they are not wanted
  i64* places;     // likewise
};

// Stored points in the batch are those of the same segments, with perhaps more of them live.
void find_nearest(const Forest& forest, const Space& space, const Batch& batch,
                  const NearestRequest& request, NeighbourTable out, Job& job);

// The same for a sink, of which each thread makes one. It gets `k` within `radius`, inclusive; and
// one more if the queries are stored points.
void find_nearest(const Forest& forest, const Space& space, const Batch& batch, u64 k,
                  double radius, NewNeighbourSink new_sink, Job& job);

// Says that nothing was found, in the first `cells` of a table.
void clear_neighbours(const Forest& forest, NeighbourTable out, size_t cells, Job& job);

}  // namespace kd
