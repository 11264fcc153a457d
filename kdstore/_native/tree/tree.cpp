#include "tree/tree.hpp"

#include <cmath>

namespace kd {

void Tree::check_group(int tier, u64 parent) const {
  const SeenMap::Round begun = blocks.round();
  const u64 group = first_group[tier] + parent;
  const u64 begin = tier == leaf_tier ? leaf_start(parent * kLanes) : 0;
  const u64 end = tier == leaf_tier ? leaf_start(std::min(leaves(), (parent + 1) * kLanes)) : 0;
  const auto bytes_of = [](const void* array, size_t item_bytes, u64 first, u64 count) {
    return std::pair(static_cast<const u8*>(array) + first * item_bytes, count * item_bytes);
  };
  const auto spans = {bytes_of(boxes, dims * 2 * kLanes * coordinate_bytes(), group, 1),
                      bytes_of(least_rows, kLanes * row_bytes(), group, 1),
                      bytes_of(points, dims * coordinate_bytes(), begin, end - begin),
                      bytes_of(rows, row_bytes(), begin, end - begin)};
  // Asked for together, the pages of an uncached file take one wait between them.
  for (const auto& [first, bytes] : spans) blocks.request(first, bytes);
  for (const auto& [first, bytes] : spans) blocks.check(first, bytes);
  if (begin < end) {
    // Row numbers index the caller's arrays, so a right checksum is not enough.
    const auto largest_in = [&](const auto* numbers) {
      auto largest = std::decay_t<decltype(*numbers)>{0};
      for (u64 position = begin; position < end; ++position) {
        largest = std::max(largest, numbers[position]);
      }
      return u64{largest};
    };
    const u64 largest = wide_rows ? largest_in(static_cast<const u64*>(rows))
                                  : largest_in(static_cast<const u32*>(rows));
    if (largest >= row_limit) {
      blocks.fail("the rows section holds row " + std::to_string(largest) + " of only " +
                  std::to_string(row_limit));
    }
  }
  seen_.add(group, begun);
}

void read_points(const Tree& tree, const i64* positions, size_t count, double* out, Job& job) {
  job.for_each_slice(count, 4096, [&](size_t i, size_t end) {
    u64 leaf = 0;
    for (; i < end; ++i) {
      const u64 position = positions[i];
      if (position >= tree.count) {
        std::fill_n(out + i * tree.dims, tree.dims, std::nan(""));
        continue;
      }
      if (position < tree.leaf_start(leaf) || position >= tree.leaf_start(leaf + 1)) {
        leaf = tree.leaf_holding(position);
      }
      tree.open_leaf(leaf);
      tree.copy_point(leaf, position, out + i * tree.dims);
    }
  });
}

}  // namespace kd
