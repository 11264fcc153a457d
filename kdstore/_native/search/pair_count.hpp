// Counts pairs by walking two trees together. Two nodes whose nearest and farthest pairs fall in
// one bin are counted at once; otherwise the larger is opened.
#pragma once

#include "search/scale.hpp"
#include "search/weights.hpp"

namespace kd {

// Each pair goes in the bin of the first of the rising `radii` that reaches it.
std::vector<i64> count_pairs(const Forest& first, const Forest& second, const Space& space,
                             const std::vector<double>& radii, Job& job);

// The same, with the product of their weights. A side with none weighs 1 for each point.
struct WeightedForest {
  const Forest& forest;
  std::vector<Weights> weights;
};

std::vector<Sum> weigh_pairs(const WeightedForest& first, const WeightedForest& second,
                             const Space& space, const std::vector<double>& radii, Job& job);

}  // namespace kd
