// Sums up a value over each query's neighbours.
#pragma once

#include "search/range.hpp"

namespace kd {

struct Aggregate {
  enum How { kSum, kMean, kLeast, kGreatest } how;
  const KeySource* values;  // null for the distances
  double power;             // of the distance, by which a mean's weights fall
  u64 k;                    // 0 for all within the radius
  Region region;            // with no radii, there is no limit

  double of_nothing() const { return how == kSum ? 0 : std::nan(""); }
};

// Writes a number on each query's line. A stored point is not among its own neighbours.
void aggregate(const Forest& forest, const Space& space, const Batch& batch,
               const Aggregate& wanted, double* out, Job& job);

}  // namespace kd
