// The order of answers: nearest first by reported distance, then by row.
#pragma once

#include <vector>

#include "base/job.hpp"
#include "base/simd.hpp"

namespace kd {

struct Neighbour {
  double distance;
  u64 row;
  u64 place;

  bool operator<(const Neighbour& other) const {
    return distance < other.distance || (distance == other.distance && row < other.row);
  }
};

// Sorts in about linear time, and keeps its memory for the next query.
class NeighbourSorter {
 public:
  explicit NeighbourSorter(Job& job) : pacer_(job) {}
  void sort(const Neighbour* in, size_t count, Neighbour* out);

 private:
  std::vector<size_t> starts_;
  Pacer pacer_;
};

}  // namespace kd
