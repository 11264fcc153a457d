// The queries that the binding offers. Every array has been checked for size by then.
#pragma once

#include "search/batch.hpp"
#include "search/metrics.hpp"

namespace kd {

struct NearestRequest {
  u64 columns;
  const i64* ranks;  // from 1, one a column; null for 1 to `columns`
  double eps;
  double upper_bound;
  const bool* hidden;
  // A line of `columns` for each query; for the tree's own points, for each row.
  double* distances;
  i64* rows;
  i64* positions;  // may be null
};

// Running totals, by which tests tell that a search prunes and shares as it should.
struct Effort {
  std::atomic<u64> leaves_scanned_alone{0}, queries_in_convoys{0};
};

void find_nearest(const Tree& tree, const Space& space, Queries queries,
                  const NearestRequest& request, Effort& effort, Job& job);

// Counts each query's hits, or lists them where earlier counts have made room. The tree's own
// points find only later positions, and list pairs of rows, the lower first.
struct RangeRequest {
  const bool* hidden;
  i64* counts;  // null when listing
  const i64* offsets;
  i64* rows;
  double* distances;  // may be null
  bool sorted;        // by distance if there are distances, then by row
};

// `radii` has one value a query, or with a stride of 0 one for all.
void find_within_radius(const Tree& tree, const Space& space, Queries queries, const double* radii,
                        size_t radius_stride, const RangeRequest& request, Job& job);

// A query is [piece][low, high][axis]. A stored point is a hit if on
// every axis it lies in some piece.
void find_within_box(const Tree& tree, Queries queries, int pieces, const RangeRequest& request,
                     Job& job);

// Boxes in groups of eight, as a tree holds them, that need not be a tree's.
struct BoxSet {
  const double* boxes;
  size_t groups;
};

void find_nearest_boxes(BoxSet set, const Space& space, Queries queries, i64* nearest, Job& job);

// Writes [group][query], with a bit for each box that may hold a point within the query's radius.
void find_boxes_in_reach(BoxSet set, const Space& space, Queries queries, const double* radii,
                         u8* reached, Job& job);

struct WeightedTree {
  const Tree& tree;
  const double* point_weights;  // by position; null if every weight is 1
  const double* node_weights;   // [group][lane]
};

// Counts each pair under the first of the rising `radii` that reaches it: in `counts` if neither
// tree has weights, else in `weights`.
void count_pairs(WeightedTree first, WeightedTree second, const Space& space, const double* radii,
                 size_t bins, i64* counts, double* weights, Job& job);

}  // namespace kd
