// The order of answers: nearest first by reported distance, then by row.
#pragma once

#include <vector>

#include "base/basics.hpp"
#include "base/job.hpp"

namespace kd {

struct Neighbour {
  double distance;
  u64 row;
  u64 place;

  bool operator<(const Neighbour& other) const {
    return distance < other.distance || (distance == other.distance && row < other.row);
  }
};

// Nearest first.
struct Found {
  const double* distances;
  const u64* rows;
  const u64* places;
  size_t count;
};

// An insertion sort, for neighbours that are nearly in order.
KD_INLINE void finish_sorting(double* distances, u64* rows, u64* places, size_t count) {
  for (size_t i = 1; i < count; ++i) {
    if (!KD_UNLIKELY(distances[i] <= distances[i - 1])) continue;
    const Neighbour moving = {distances[i], rows[i], places[i]};
    size_t at = i;
    for (; at && moving < Neighbour{distances[at - 1], rows[at - 1], 0}; --at) {
      distances[at] = distances[at - 1], rows[at] = rows[at - 1], places[at] = places[at - 1];
    }
    distances[at] = moving.distance, rows[at] = moving.row, places[at] = moving.place;
  }
}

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
