#include "tree/fit.hpp"

#include "base/simd.hpp"

namespace kd {
namespace {

template <class T, class Row>
void fit_box(const Arrays& tree, int tier, u64 node) {
  // A leaf's box encloses its columns; any other's encloses its children's lows and highs.
  const T* lows;
  const Row* rows;
  size_t count = kLanes, axis_stride = 2 * kLanes, to_highs = kLanes;
  if (tier == tree.leaf_tier) {
    const u64 begin = tree.leaf_start(node);
    axis_stride = count = tree.leaf_start(node + 1) - begin;
    to_highs = 0;
    lows = tree.leaf_points<T>(begin);
    rows = static_cast<const Row*>(tree.rows) + begin;
  } else {
    const u64 children = tree.first_group[tier + 1] + node;
    lows = tree.group_boxes<T>(children);
    rows = static_cast<const Row*>(tree.least_rows) + children * kLanes;
  }
  const u64 group = tree.first_group[tier] + node / kLanes;
  T* box = tree.group_boxes<T>(group) + node % kLanes;
  for (int axis = 0; axis < tree.dims; ++axis, lows += axis_stride, box += 2 * kLanes) {
    Lanes low = kInfinity, high = -kInfinity;
    for_each_lanes(lows, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
      low = min(low, used == 0xFF ? x : choose(used, x, low));
    });
    for_each_lanes(lows + to_highs, count,
                   [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
                     high = max(high, used == 0xFF ? x : choose(used, x, high));
                   });
    // Adding zero turns -0 into +0, which would otherwise depend on the register width.
    box[0] = least(low) + 0.0;
    box[kLanes] = greatest(high) + 0.0;
  }
  Row least_row = ~Row{0};
  for (size_t i = 0; i < count; ++i) least_row = std::min(least_row, rows[i]);
  static_cast<Row*>(tree.least_rows)[group * kLanes + node % kLanes] = least_row;
}

// The top tier may have fewer than eight nodes.
template <class T, class Row>
void empty_unused_lanes(const Arrays& tree) {
  for (u64 lane = tree.nodes_in(0); lane < kLanes; ++lane) {
    T* box = tree.group_boxes<T>(0) + lane;
    for (int axis = 0; axis < tree.dims; ++axis, box += 2 * kLanes) {
      box[0] = kInfinity, box[kLanes] = -kInfinity;
    }
    static_cast<Row*>(tree.least_rows)[lane] = ~Row{0};
  }
}

}  // namespace

void fit_boxes(const Arrays& tree, int tier, u64 first_node, u64 end_node, Job& job) {
  tree.with_types([&](auto coordinate, auto row) {
    if (tier == 0 && first_node == 0) empty_unused_lanes<decltype(coordinate), decltype(row)>(tree);
    job.for_each_slice(end_node - first_node, 2048, [&](size_t i, size_t end) {
      for (; i < end; ++i) fit_box<decltype(coordinate), decltype(row)>(tree, tier, first_node + i);
    });
  });
}

}  // namespace kd
