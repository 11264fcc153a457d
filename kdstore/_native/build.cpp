// Median splits. A node's points lie column by column; splitting it moves them, in their order,
// into its children's places in a second buffer. The buffers alternate so that the leaves end in
// the tree itself. Keeping the order puts the lowest rows of equal points in the leftmost leaf.
#include "build.hpp"

#include <vector>

#include "coordinates.hpp"
#include "select.hpp"

namespace kd {
namespace {

// Smaller nodes are not worth a thread, nor a check for interruption.
constexpr u64 kLargeNode = 1 << 14;

// Progress is counted in finished subtrees of this height.
constexpr int kReportedLevels = 8;

// Proportional to the variance: exact up to 256 values, then from scattered runs of eight.
template <class T>
double spread_of(const T* column, size_t count) {
  const Lanes origin = column[0];  // avoids cancellation far from zero
  Lanes total = 0.0, squares = 0.0;
  const auto add = [&](const Lanes& values, unsigned used, size_t) KD_INLINE_LAMBDA {
    const Lanes offsets = used == 0xFF ? values - origin : choose(used, values - origin, 0.0);
    total = total + offsets;
    squares = squares + offsets * offsets;
  };
  if (count <= 256) {
    for_each_lanes(column, count, add);
  } else {
    const size_t runs = std::clamp<size_t>(count / 64, 24, 512), stride = count / runs;
    for (size_t run = 0; run < runs; ++run) {
      add(Lanes::load(column + run * stride + scatter(run, stride - kLanes + 1)), 0xFF, 0);
    }
    count = runs * kLanes;
  }
  const double linear = sum(total);
  return sum(squares) * double(count) - linear * linear;
}

// Sets a bit for each value below the median, and for the first `ties` equal to it.
template <class T>
void mark_left(const T* column, size_t count, double median, size_t ties, u8* goes_left) {
  for_each_lanes(column, count, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
    unsigned bits = (x < median) & used;
    if (KD_UNLIKELY(ties)) {
      for (unsigned equal = (x <= median) & used & ~bits; equal && ties; --ties) {
        bits |= equal & -equal;
        equal &= equal - 1;
      }
    }
    goes_left[at / kLanes] = bits;
  });
}

template <class T, class Row>
class Builder {
 public:
  Builder(const Arrays& tree, Subtree root, void* spare_points, void* spare_rows, bool cycle_axes,
          Job& job)
      : tree_(tree),
        root_(root),
        base_(tree.start(root.level, root.node)),
        points_{tree.leaf_points<T>(base_), static_cast<T*>(spare_points)},
        rows_{static_cast<Row*>(tree.rows) + base_, static_cast<Row*>(spare_rows)},
        cycle_axes_(cycle_axes),
        job_(job) {}

  void build(PointRows source) {
    load(source);
    // Near the root there are too few nodes to share out, so threads share their columns.
    int level = root_.level;
    for (; level < tree_.depth && worth_sharing(level); ++level) split_level(level);
    job_.for_each(nodes_in(level), [&](size_t i) {
      const Node node = nth_node(level, i);
      Workspace workspace(node.count);
      split_down(node, node.spare, workspace);
    });
  }

 private:
  struct Node {
    int level;
    u64 index, begin, count;
    u64 spare;  // where it lies in the spare buffer, on the levels that do
  };

  struct Workspace {
    explicit Workspace(u64 count = 0) : values(count + kLanes), goes_left(count / kLanes + 1) {}
    Buffer<double> values;
    Buffer<u8> goes_left;
  };

  Node node_at(int level, u64 index) const {
    const u64 begin = tree_.start(level, index);
    return {level, index, begin, tree_.start(level, index + 1) - begin, begin - base_};
  }
  Node child(const Node& node, int side) const {
    return node_at(node.level + 1, 2 * node.index + side);
  }
  u64 nodes_in(int level) const { return u64{1} << (level - root_.level); }
  Node nth_node(int level, u64 i) const { return node_at(level, root_.node * nodes_in(level) + i); }

  bool in_spare(const Node& node) const { return (tree_.depth - node.level) & 1; }
  u64 place(const Node& node) const { return in_spare(node) ? node.spare : node.begin - base_; }
  T* column(const Node& node, int axis) const {
    return points_[in_spare(node)] + place(node) * tree_.dims + axis * node.count;
  }
  Row* rows(const Node& node) const { return rows_[in_spare(node)] + place(node); }

  bool worth_sharing(int level) const {
    return job_.workers() > 1 && nodes_in(level) < u64(8 * job_.workers()) &&
           nth_node(level, 0).count > kLargeNode;
  }

  void load(PointRows source) {
    const Node root = nth_node(root_.level, 0);
    const size_t slice = std::max(256, (1 << 20) / tree_.dims);
    job_.for_each_slice(root.count, slice, [&](size_t begin, size_t end) {
      for (size_t run = begin; run < end; run += 256) {
        const size_t run_end = std::min(end, run + 256);
        for (int axis = 0; axis < tree_.dims; ++axis) {
          T* out = column(root, axis);
          for (size_t i = run; i < run_end; ++i) out[i] = source.at<T>(i)[axis];
          // A NaN here would miscount a partition and overrun its buffer.
          if (worst_magnitude(out + run, run_end - run) == kUnusable) {
            throw std::invalid_argument("the data changed while it was being indexed");
          }
        }
        Row* numbers = rows(root);
        for (size_t i = run; i < run_end; ++i) numbers[i] = source.row(i);
      }
    });
  }

  int choose_axis(const Node& node) const {
    int best = node.level % tree_.dims;
    if (cycle_axes_ || !node.count) return best;
    double widest = 0;
    for (int axis = 0; axis < tree_.dims; ++axis) {
      const double spread = spread_of(column(node, axis), node.count);
      best = spread > widest ? axis : best;
      widest = std::max(widest, spread);
    }
    return best;
  }

  // Records the node's split, and marks the points that go to its left child.
  void split_at_median(const Node& node, Workspace& workspace) const {
    const int axis = choose_axis(node);
    const u64 left_count = child(node, 0).count;
    Ranked median = {0, 0};
    if (node.count) {
      const T* values = column(node, axis);
      median = select(values, node.count, node.count / 2, workspace.values.get());
      mark_left(values, node.count, median.value, left_count - median.smaller,
                workspace.goes_left.get());
    }
    const u64 slot = (u64{1} << node.level) - 1 + node.index;
    tree_.split_axes[slot] = axis;
    static_cast<T*>(tree_.split_values)[slot] = median.value;
  }

  // Column `dims` is the row numbers.
  KD_INLINE void move_column(const Node& node, const Node& left, const Node& right, int axis,
                             const Workspace& workspace) const {
    const u8* goes_left = workspace.goes_left.get();
    if (axis == tree_.dims) {
      partition(rows(node), node.count, goes_left, rows(left), left.count, rows(right));
    } else {
      partition(column(node, axis), node.count, goes_left, column(left, axis), left.count,
                column(right, axis));
    }
  }

  void split_down(const Node& node, u64 spare_start, Workspace& workspace) const {
    if (node.level == tree_.depth) return;
    split_at_median(node, workspace);
    // Every node of a task reuses the start of its spare space, which so stays in the cache.
    Node left = child(node, 0), right = child(node, 1);
    left.spare = spare_start;
    right.spare = spare_start + left.count;
    for (int axis = 0; axis <= tree_.dims; ++axis) {
      if (node.count * tree_.dims > 8 * kLargeNode) job_.poll();
      move_column(node, left, right, axis, workspace);
    }
    split_down(left, spare_start, workspace);
    split_down(right, spare_start, workspace);
    if (node.level == tree_.depth - kReportedLevels) job_.advance(node.count);
  }

  void split_level(int level) const {
    std::vector<Workspace> workspaces(nodes_in(level));
    job_.for_each(workspaces.size(), [&](size_t i) {
      const Node node = nth_node(level, i);
      workspaces[i] = Workspace(node.count);
      split_at_median(node, workspaces[i]);
    });
    const size_t columns = tree_.dims + 1;
    job_.for_each(workspaces.size() * columns, [&](size_t task) {
      const Node node = nth_node(level, task / columns);
      move_column(node, child(node, 0), child(node, 1), task % columns, workspaces[task / columns]);
    });
  }

  const Arrays& tree_;
  const Subtree root_;
  const u64 base_;
  T* const points_[2];
  Row* const rows_[2];
  const bool cycle_axes_;
  Job& job_;
};

template <class Work>
void with_types(const Arrays& tree, Work work) {
  tree.with_coordinate_type(
      [&](auto coordinate) { tree.wide_rows ? work(coordinate, u64{}) : work(coordinate, u32{}); });
}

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

}  // namespace

void build_subtree(const Arrays& tree, Subtree subtree, PointRows source, void* spare_points,
                   void* spare_rows, bool cycle_axes, Job& job) {
  with_types(tree, [&](auto coordinate, auto row) {
    Builder<decltype(coordinate), decltype(row)>(tree, subtree, spare_points, spare_rows,
                                                 cycle_axes, job)
        .build(source);
  });
}

void arrange_points(const Arrays& tree, Subtree subtree, PointRows source, Job& job) {
  const u64 leaves = tree.leaves() >> subtree.level;
  tree.with_coordinate_type([&](auto type) {
    using T = decltype(type);
    job.for_each_slice(leaves, 1024, [&](size_t i, size_t end) {
      for (; i < end; ++i) {
        const u64 leaf = subtree.node * leaves + i;
        const u64 begin = tree.leaf_start(leaf), count = tree.leaf_start(leaf + 1) - begin;
        T* out = tree.leaf_points<T>(begin);
        for (u64 j = 0; j < count; ++j) {
          const T* point = source.at<T>(tree.row(begin + j));
          for (int axis = 0; axis < tree.dims; ++axis) out[axis * count + j] = point[axis];
        }
      }
    });
  });
}

void fit_boxes(const Arrays& tree, int tier, u64 first_node, u64 end_node, Job& job) {
  with_types(tree, [&](auto coordinate, auto row) {
    job.for_each_slice(end_node - first_node, 2048, [&](size_t i, size_t end) {
      for (; i < end; ++i) fit_box<decltype(coordinate), decltype(row)>(tree, tier, first_node + i);
    });
  });
}

}  // namespace kd
