// Median splits, in two stages. At first the points stay where the caller has them, and only a list
// of their places is split. Then a node's points are copied into columns, and each split moves
// them to its children's part of a second buffer; the buffers alternate so that the leaves end in
// the tree itself.
//
// Both keep the points' order, which puts the lowest rows of equal points in the leftmost leaf.
#include "build/build.hpp"

#include <numeric>
#include <vector>

#include "base/buffer.hpp"
#include "build/partition.hpp"
#include "build/sides.hpp"
#include "build/split_axis.hpp"

namespace kd {
namespace {

// Smaller nodes are not worth a thread, nor a check for interruption.
constexpr u64 kLargeNode = 1 << 14;

// A node this small gets a second buffer of its thread's own; a larger one borrows its sibling's
// part of the tree.
constexpr size_t kBlockPointBytes = 4 << 20;

// From this many dimensions only leaves are copied: fetching one coordinate a level is cheaper
// than moving them all.
constexpr int kManyDims = 8;

// Progress is counted in finished subtrees of this height.
constexpr int kReportedLevels = 8;

// Copies the points at place_of(0) to place_of(count - 1) into columns `stride` apart.
template <class T, class PlaceOf>
void copy_to_columns(PointRows source, PlaceOf place_of, size_t count, int dims, T* columns,
                     size_t stride) {
  constexpr size_t kAtOnce = 4, kAhead = 64;
  size_t i = 0;
  for (; i + kAtOnce <= count; i += kAtOnce) {
    const T* points[kAtOnce];
    for (size_t j = 0; j < kAtOnce; ++j) {
      points[j] = source.at<T>(place_of(i + j));
      if (i + kAtOnce + kAhead <= count) __builtin_prefetch(source.at<T>(place_of(i + j + kAhead)));
    }
    for (int axis = 0; axis < dims; ++axis) {
      const T values[kAtOnce] = {points[0][axis], points[1][axis], points[2][axis],
                                 points[3][axis]};
      std::memcpy(columns + axis * stride + i, values, sizeof values);
    }
  }
  for (; i < count; ++i) {
    const T* point = source.at<T>(place_of(i));
    for (int axis = 0; axis < dims; ++axis) columns[axis * stride + i] = point[axis];
  }
}

template <class T, class Row>
class Builder {
 public:
  Builder(const Arrays& tree, Subtree root, PointRows source, Magnitude worst, bool cycle_axes,
          Job& job)
      : tree_(tree),
        root_(node_at(root.level, root.node)),
        source_(source),
        worst_(worst),
        cycle_axes_(cycle_axes),
        block_count_(tree.dims >= kManyDims ? 0 : kBlockPointBytes / (tree.dims * sizeof(T))),
        job_(job) {}

  void build() const {
    std::vector<BuildNode> nodes = {root_};
    job_.for_each_slice(root_.count, 64 * kLargeNode, [&](size_t begin, size_t end) {
      std::iota(root_.rows + begin, root_.rows + end, Row(begin));
    });
    while (worth_splitting_together(nodes)) nodes = split_together(nodes);
    job_.run(nodes.size(), [&](Tasks& tasks) {
      const u64 most = nodes[0].count + 1;
      Workspace workspace(most, std::min(most, block_count_), tree_.dims);
      for (size_t i; tasks.take(i);) build_from_places(nodes[i], workspace);
    });
  }

 private:
  // Until its points are copied, `rows` holds their places and `columns` is free for other use.
  struct BuildNode {
    int level;
    u64 index, count;
    T* columns;
    Row* rows;

    operator Columns<T, Row>() const { return {columns, rows, count}; }
  };

  struct Workspace {
    Workspace(u64 count, u64 block_count, int dims)
        : values(count + kLanes),
          goes_left(count / kLanes + 1),
          spare_points(block_count * dims),
          spare_rows(std::max(count / 2 + 1, block_count)) {}
    Buffer<double> values;
    Buffer<u8> goes_left;
    Buffer<T> spare_points;
    Buffer<Row> spare_rows;
  };

  BuildNode node_at(int level, u64 index) const {
    const u64 begin = tree_.start(level, index);
    return {level, index, tree_.start(level, index + 1) - begin, tree_.leaf_points<T>(begin),
            static_cast<Row*>(tree_.rows) + begin};
  }
  BuildNode child(const BuildNode& node, int side) const {
    return node_at(node.level + 1, 2 * node.index + side);
  }

  // Near the root there are too few nodes to share out evenly, so threads share each level's pass
  // over the source.
  bool worth_splitting_together(const std::vector<BuildNode>& nodes) const {
    const size_t workers = job_.workers();
    const bool enough = nodes.size() >= (nodes.size() % workers ? 4 : 2) * workers;
    return workers > 1 && !enough && nodes[0].count > kLargeNode && nodes[0].level < tree_.depth;
  }

  std::vector<BuildNode> split_together(const std::vector<BuildNode>& nodes) const {
    std::vector<int> axes;
    std::vector<BuildNode> children;
    for (const BuildNode& node : nodes) {
      axes.push_back(axis_from_places(node));
      children.insert(children.end(), {child(node, 0), child(node, 1)});
    }
    // The nodes' points are interleaved in the source, so their runs are taken side by side.
    const u64 most = nodes[0].count + 1, run = std::max<u64>(256, kLargeNode / nodes.size());
    job_.for_each_slice(most, run, [&](size_t begin, size_t end) {
      for (size_t i = 0; i < nodes.size(); ++i) fetch_run(nodes[i], axes[i], begin, end);
    });
    job_.run(nodes.size(), [&](Tasks& tasks) {
      Workspace workspace(most, 0, 0);
      for (size_t i; tasks.take(i);) split_places(nodes[i], axes[i], workspace);
    });
    return children;
  }

  void build_from_places(const BuildNode& node, Workspace& workspace) const {
    if (node.level == tree_.depth) return copy_points(node, node);
    if (node.count <= block_count_) {
      return build_block(node, workspace.spare_points.get(), workspace);
    }
    const int axis = axis_from_places(node);
    for (u64 begin = 0; begin < node.count; begin += kLargeNode) {
      if (begin) job_.poll();
      fetch_run(node, axis, begin, begin + kLargeNode);
    }
    split_places(node, axis, workspace);
    BuildNode smaller = child(node, 0), larger = child(node, 1);
    if (smaller.count > larger.count) std::swap(smaller, larger);
    if (block_count_ && smaller.level < tree_.depth) {
      build_block(smaller, larger.columns, workspace);  // its sibling's part is still empty
    } else {
      build_from_places(smaller, workspace);
    }
    build_from_places(larger, workspace);
    report(node);
  }

  void build_block(const BuildNode& node, T* spare_points, Workspace& workspace) const {
    const BuildNode block = buffered(node, 0, spare_points, workspace);
    copy_points(node, block);
    build_from_columns(block, spare_points, workspace);
  }

  int axis_from_places(const BuildNode& node) const {
    const int cycled = node.level % tree_.dims;
    if (cycle_axes_ || !node.count) return cycled;
    return widest_axis<T>(source_, node.rows, node.count, tree_.dims, {cycled});
  }

  // Puts one coordinate of a run of the node's points in its first column.
  void fetch_run(const BuildNode& node, int axis, u64 begin, u64 end) const {
    if (begin >= node.count) return;
    const u64 count = std::min(end, node.count) - begin;
    const auto place_of = [places = node.rows + begin](size_t i) { return places[i]; };
    copy_to_columns(source_.from_axis<T>(axis), place_of, count, 1, node.columns + begin, 0);
    require_as_found(node.columns + begin, count);
  }

  void split_places(const BuildNode& node, int axis, Workspace& workspace) const {
    const BuildNode left = child(node, 0), right = child(node, 1);
    const auto value_of = [&](size_t i, int other) { return source_.at<T>(node.rows[i])[other]; };
    split_at_median(node, axis, node.columns, value_of, left.count, workspace);
    Row* spare = workspace.spare_rows.get();
    partition<T, Row>(node, 0, workspace.goes_left.get(), left, {nullptr, spare, right.count});
    std::copy_n(spare, right.count, right.rows);
  }

  void copy_points(const BuildNode& from, const BuildNode& to) const {
    // A leaf may be of any size, so it goes in pieces, with a check for interruption between them.
    constexpr int kBand = 64;
    for (int axis = 0; axis < tree_.dims; axis += kBand) {
      for (u64 begin = 0; begin < from.count; begin += kLargeNode) {
        if (axis || begin) job_.poll();
        const auto place_of = [places = from.rows + begin](size_t i) { return places[i]; };
        copy_to_columns(
            source_.from_axis<T>(axis), place_of, std::min(kLargeNode, from.count - begin),
            std::min(kBand, tree_.dims - axis), to.columns + axis * to.count + begin, to.count);
      }
    }
    for (u64 i = 0; i < from.count; ++i) to.rows[i] = source_.row(from.rows[i]);
    require_as_found(to.columns, to.count * tree_.dims);
  }

  void require_as_found(const T* copied, size_t count) const {
    if (worst_magnitude(copied, count) > worst_) fail_changed_input();
  }

  // On every second level, siblings lie in the second buffer: always at its start, which is cached.
  KD_INLINE BuildNode buffered(BuildNode node, u64 offset, T* spare_points,
                               const Workspace& workspace) const {
    if ((tree_.depth - node.level) & 1) {
      node.columns = spare_points + offset * tree_.dims;
      node.rows = workspace.spare_rows.get() + offset;
    }
    return node;
  }

  void build_from_columns(const BuildNode& node, T* spare_points, Workspace& workspace) const {
    const int dims = tree_.dims;
    int axis = node.level % dims;
    if (!cycle_axes_ && node.count) axis = widest_axis(node.columns, node.count, dims, {axis});
    const BuildNode left = buffered(child(node, 0), 0, spare_points, workspace);
    const BuildNode right = buffered(child(node, 1), left.count, spare_points, workspace);
    const auto value_of = [&](size_t i, int other) { return node.columns[other * node.count + i]; };
    split_at_median(node, axis, node.columns + axis * node.count, value_of, left.count, workspace);
    const u8* goes_left = workspace.goes_left.get();
    // A constant lets the compiler unroll the loop over columns.
    if (dims == 2) {
      partition<T, Row>(node, 2, goes_left, left, right);
    } else if (dims == 3) {
      partition<T, Row>(node, 3, goes_left, left, right);
    } else {
      partition<T, Row>(node, dims, goes_left, left, right);
    }
    if (left.level < tree_.depth) {
      build_from_columns(left, spare_points, workspace);
      build_from_columns(right, spare_points, workspace);
    }
    report(node);
  }

  // Records the node's split, and marks the points that go to its left child.
  template <class ValueOf>
  void split_at_median(const BuildNode& node, int axis, const T* values, ValueOf value_of,
                       u64 left_count, Workspace& workspace) const {
    const bool large = node.count * tree_.dims > kLargeNode;
    Ranked median = {0, 0};
    if (node.count) {
      if (large) job_.poll();
      median = select(values, node.count, node.count / 2, workspace.values.get());
      if (large) job_.poll();
      const size_t ties_left = left_count - median.smaller;
      u8* goes_left = workspace.goes_left.get();
      const Ties ties(values, node.count, axis, tree_.dims, median.value, value_of);
      const size_t marked =
          ties_left && ties.are_crowd()
              ? ties.mark_left_by_other_axes(ties_left, goes_left, workspace.values.get(), job_)
              : mark_left(values, node.count, median.value, ties_left, goes_left);
      // The values may lie in a map that has just turned to zeros, and a miscount would overrun.
      if (KD_UNLIKELY(marked != left_count)) fail_changed_input();
    }
    const u64 slot = (u64{1} << node.level) - 1 + node.index;
    tree_.split_axes[slot] = axis;
    static_cast<T*>(tree_.split_values)[slot] = median.value;
  }

  KD_INLINE void report(const BuildNode& node) const {
    if (node.level == tree_.depth - kReportedLevels) job_.advance(node.count);
  }

  const Arrays& tree_;
  const BuildNode root_;
  const PointRows source_;
  const Magnitude worst_;
  const bool cycle_axes_;
  const u64 block_count_;  // the most points that a thread's own buffer holds
  Job& job_;
};

}  // namespace

void build_subtree(const Arrays& tree, Subtree subtree, PointRows source, Magnitude worst,
                   bool cycle_axes, Job& job) {
  tree.with_types([&](auto coordinate, auto row) {
    Builder<decltype(coordinate), decltype(row)>(tree, subtree, source, worst, cycle_axes, job)
        .build();
  });
}

void check_sides(const Arrays& tree, int tier, u64 first_node, u64 end_node) {
  tree.with_coordinate_type([&](auto type) {
    using T = decltype(type);
    for (u64 node = first_node; node < end_node; ++node) {
      const T* box = tree.group_boxes<T>(tree.first_group[tier] + node / kLanes) + node % kLanes;
      u64 number = tree.nodes_in(tier) + node;  // breadth-first, from 1
      for (int step = 0; step < kTierLevels && number > 1; ++step, number /= 2) {
        const T* low = box + tree.split_axis(number / 2) * 2 * kLanes;
        const T value = static_cast<const T*>(tree.split_values)[number / 2 - 1];
        if (number % 2 ? low[0] < value : low[kLanes] > value) fail_changed_input();
      }
    }
  });
}

void arrange_points(const Arrays& tree, Subtree subtree, PointRows source, Job& job) {
  const u64 leaves = tree.leaves() >> subtree.level;
  tree.with_coordinate_type([&](auto type) {
    job.for_each_slice(leaves, 1024, [&](size_t i, size_t end) {
      for (u64 leaf = subtree.node * leaves + i; i < end; ++i, ++leaf) {
        const u64 begin = tree.leaf_start(leaf), count = tree.leaf_start(leaf + 1) - begin;
        const auto place_of = [&](size_t j) { return tree.row(begin + j); };
        copy_to_columns(source, place_of, count, tree.dims, tree.leaf_points<decltype(type)>(begin),
                        count);
      }
    });
  });
}

}  // namespace kd
