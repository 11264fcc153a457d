// What the two stages of a build have in common.
#pragma once

#include "build/keying.hpp"
#include "build/sides.hpp"

namespace kd {

struct BuildNode {
  int level;
  u64 index, begin, count;

  static BuildNode of(const Shape& tree, int level, u64 index) {
    const u64 begin = tree.start(level, index);
    return {level, index, begin, tree.start(level, index + 1) - begin};
  }
};

template <class T, class Row>
struct Build {
  const Arrays& tree;
  PointRows source;
  bool cycle_axes;
  Job& job;

  BuildNode child(const BuildNode& node, int side) const {
    return BuildNode::of(tree, node.level + 1, 2 * node.index + side);
  }
  Row* rows_of(const BuildNode& node) const { return static_cast<Row*>(tree.rows) + node.begin; }

  Keying keying_for(const BuildNode& node, const Row* places) const {
    return Keying(T{}, source, places, node.count, tree.dims, node.level, cycle_axes);
  }

  void record_split(const BuildNode& node, int axis, double median) const {
    const u64 slot = (u64{1} << node.level) - 1 + node.index;
    tree.split_axes[slot] = axis, static_cast<T*>(tree.split_values)[slot] = median;
  }
};

}  // namespace kd
