// Everything within a radius or a box.
#pragma once

#include "search/sink.hpp"

namespace kd {

// What a query covers.
struct Region {
  enum Kind {
    kBall,
    kBallOfLaterPoints,  // around a stored point of the same segments, so that a pair comes once
    kBox,                // [piece][low, high][axis]: a hit lies in some piece on every axis
  } kind;
  const double* radii;
  size_t radius_stride;  // 0 if one is for all
  int pieces;

  double radius_of(u64 line) const { return radii[line * radius_stride]; }

  // For a batch that starts at this query.
  Region from(size_t first) const {
    return {kind, radius_stride ? radii + first : radii, radius_stride, pieces};
  }
};

// Gives each query's hits to a sink, of which each thread makes one.
void find_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
               NewHitSink new_sink, Job& job);

}  // namespace kd
