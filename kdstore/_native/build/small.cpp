#include "base/buffer.hpp"
#include "build/build.hpp"
#include "tree/fit.hpp"

namespace kd {

Segment build_segment(Arrays tree, PointRows source, const double* degrees, bool cycle_axes,
                      Job& job) {
  static const Body& unchecked = *new Body(nullptr, 0, nullptr, 0, "the index", 0, nullptr);
  const size_t point_bytes = tree.dims * tree.coordinate_bytes(), slots = tree.groups() * kLanes;
  const size_t degree_bytes = degrees ? 2 * sizeof(double) : 0;
  void *split_axes, *degree_boxes, *degree_points;
  const std::pair<void**, size_t> sections[] = {
      {&split_axes, tree.leaves() * sizeof(u16)},
      {&tree.split_values, tree.leaves() * tree.coordinate_bytes()},
      {&tree.boxes, slots * 2 * point_bytes},
      {&tree.least_rows, slots * tree.row_bytes()},
      {&tree.points, tree.count * point_bytes},
      {&tree.rows, tree.count * tree.row_bytes()},
      {&degree_boxes, slots * 2 * degree_bytes},
      {&degree_points, tree.count * degree_bytes}};
  // As in a file: a cache line, and the most that a vector load can run past a section.
  constexpr size_t kAlignment = 64;
  size_t total = 2 * kAlignment;
  for (const auto& section : sections) total += section.second + kAlignment;
  const std::shared_ptr<u8[]> memory(new u8[total]());
  void* free = memory.get();
  for (const auto& [first, bytes] : sections) {
    *first = std::align(kAlignment, bytes, free, total);
    free = static_cast<u8*>(free) + bytes, total -= bytes;
  }
  tree.split_axes = static_cast<u16*>(split_axes);

  const Magnitude worst = tree.with_coordinate_type([&](auto type) {
    return worst_magnitude(source.at<decltype(type)>(0), tree.count * tree.dims);
  });
  build_subtree(tree, {0, 0}, source, worst, cycle_axes, job);
  const auto fitted = [&](const Arrays& arrays) {
    for (int tier = arrays.leaf_tier; tier >= 0; --tier)
      fit_boxes(arrays, tier, 0, arrays.nodes_in(tier), job);
    const auto rows = Integers::plain(nullptr, arrays.rows, arrays.count, arrays.row_bytes());
    return Tree(arrays, rows, arrays.count, unchecked);
  };
  const Tree searched = fitted(tree);
  if (!degrees) return {unchecked, searched, searched, worst != kOrdinary, tree.count, memory};
  tree.dims = 2, tree.boxes = degree_boxes, tree.points = degree_points;
  const PointRows given = {reinterpret_cast<const u8*>(degrees), std::ptrdiff_t(degree_bytes)};
  arrange_points(tree, {0, 0}, given, job);
  return {unchecked, searched, fitted(tree), false, tree.count, memory};
}

}  // namespace kd
