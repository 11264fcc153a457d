#include "tree/tree.hpp"

#include <cmath>
#include <functional>
#include <vector>

namespace kd {
namespace {

std::pair<const u8*, size_t> bytes_of(const void* array, size_t item_bytes, u64 first, u64 count) {
  return {static_cast<const u8*>(array) + first * item_bytes, count * item_bytes};
}

// An extent is its lows and then its highs. Adding zero turns -0 into +0, as in a box.
void widen(double* extent, const double* low, const double* high, int dims) {
  for (int axis = 0; axis < dims; ++axis) {
    extent[axis] = std::min(extent[axis], low[axis] + 0.0);
    extent[dims + axis] = std::max(extent[dims + axis], high[axis] + 0.0);
  }
}

bool encloses(const double* extent, const double* low, const double* high, int dims) {
  return std::equal(extent, extent + dims, low, std::less_equal()) &&
         std::equal(high, high + dims, extent + dims, std::less_equal());
}

}  // namespace

void Tree::check_group(int tier, u64 parent) const {
  const SeenMap::Round begun = blocks.round();
  const u64 group = first_group[tier] + parent;
  const u64 begin = tier == leaf_tier ? leaf_start(parent * kLanes) : 0;
  const u64 end = tier == leaf_tier ? leaf_start(std::min(leaves(), (parent + 1) * kLanes)) : 0;
  const auto spans = {bytes_of(stored_boxes_, dims * 2 * kLanes * coordinate_bytes(), group, 1),
                      bytes_of(stored_least_rows_, kLanes * row_bytes(), group, 1),
                      bytes_of(points, dims * coordinate_bytes(), begin, end - begin),
                      bytes_of(rows, row_bytes(), begin, end - begin)};
  // Asked for together, the pages of an uncached file take one wait between them.
  for (const auto& [first, bytes] : spans) blocks.request(first, bytes);
  for (const auto& [first, bytes] : spans) blocks.check(first, bytes);
  check_rows(begin, end);
  seen_.add(group, begun);
}

void Tree::check_rows(u64 begin, u64 end) const {
  const auto [first, bytes] = bytes_of(rows, row_bytes(), begin, end - begin);
  blocks.check(first, bytes);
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
  if (begin < end && largest >= row_limit) {
    blocks.fail("the rows section holds row " + std::to_string(largest) + " of only " +
                std::to_string(row_limit));
  }
}

void Tree::check_boxes(u64 group) const {
  for (const auto& [first, bytes] :
       {bytes_of(stored_boxes_, dims * 2 * kLanes * coordinate_bytes(), group, 1),
        bytes_of(stored_least_rows_, kLanes * row_bytes(), group, 1)}) {
    blocks.check(first, bytes);
  }
}

void Tree::copy_box(int tier, u64 node, double* out) const {
  with_coordinate_type([&](auto type) {
    const auto* box =
        group_boxes<decltype(type)>(first_group[tier] + node / kLanes) + node % kLanes;
    for (int axis = 0; axis < dims; ++axis, box += 2 * kLanes) {
      out[axis] = box[0], out[dims + axis] = box[kLanes];
    }
  });
}

void Tree::read_extent(double* out) const {
  check_boxes(0);
  copy_box(0, 0, out);
  std::vector<double> box(2 * dims);
  for (u64 node = 1; node < nodes_in(0); ++node) {
    copy_box(0, node, box.data());
    widen(out, box.data(), box.data() + dims, dims);
  }
}

void Tree::read_live_extent(double* out) const {
  std::fill_n(out, dims, kInfinity), std::fill_n(out + dims, dims, -kInfinity);
  widen_to_live(0, 0, out);
}

void Tree::widen_to_live(int tier, u64 parent, double* extent) const {
  open_group(tier, parent);
  std::vector<double> values(2 * dims);
  double *low = values.data(), *high = low + dims;
  // From both ends inwards, so that the extent soon takes in the boxes between.
  for (const int lane : {0, 7, 1, 6, 2, 5, 3, 4}) {
    const u64 node = parent * kLanes + lane;
    if (node >= nodes_in(tier) || !live_count(tier, node)) continue;
    copy_box(tier, node, low);
    if (!dead_count(tier, node)) {
      widen(extent, low, high, dims);
    } else if (encloses(extent, low, high, dims)) {
      continue;
    } else if (tier < leaf_tier) {
      widen_to_live(tier + 1, node, extent);
    } else {
      for (u64 position = leaf_start(node); position < leaf_start(node + 1); ++position) {
        copy_point(node, position, low);
        if (is_live(position)) widen(extent, low, low, dims);
      }
    }
  }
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
