// Median splits, in two stages. The points stay where the caller has them until their leaves are
// known, and only their keys and places are moved. The first stage splits large nodes. The second,
// which is here, gives each resulting block finer keys and builds all of it within the cache.
//
// Both keep the points' order, which puts the lowest rows of equal points in the leftmost leaf.
#include "build/build.hpp"

#include "build/large_nodes.hpp"

namespace kd {
namespace {

// A block stays in the L2 cache. A small tree is one block, which saves giving it keys twice.
constexpr u64 kMostInBlock = 4096, kMostInOnlyBlock = 16384;

// Copies the points at place_of(0) to place_of(count - 1) into columns `stride` apart.
template <class T, class PlaceOf>
KD_INLINE void copy_to_columns(PointRows source, PlaceOf place_of, size_t count, int dims,
                               T* columns, size_t stride) {
  constexpr size_t kAtOnce = 4;
  size_t i = 0;
  for (; i + kAtOnce <= count; i += kAtOnce) {
    const T* points[kAtOnce];
    for (size_t j = 0; j < kAtOnce; ++j) points[j] = source.at<T>(place_of(i + j));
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
class BlockBuilder {
 public:
  BlockBuilder(const Build<T, Row>& build, const BuildNode& block, bool are_scattered)
      : build_(build),
        tree_(build.tree),
        source_(build.source),
        width_(std::min(tree_.dims, Keying::kMostWidth)),
        most_(block.level < tree_.depth ? block.count + 1 : 0),
        // The block, and then two nodes of each level.
        room_(3 * most_ + 3 * kLanes * (tree_.depth - block.level + 1)),
        keys_(kKeysAtOnce + room_ * width_),
        places_(room_),
        gathered_points_(are_scattered && tree_.dims == width_ ? most_ * width_ : 0),
        gathered_rows_(gathered_points_.get() ? most_ : 0),
        ties_(build_.source, tree_.dims, build.job) {}

  // Its part of the rows holds the places of its points.
  void build(const BuildNode& block) {
    const Row* places = build_.rows_of(block);
    if (block.level == tree_.depth) return write_leaf(block, places);
    if (gathered_points_.get()) {
      gather(places, block.count);
      std::iota(places_.get(), places_.get() + block.count, Row{0});
    } else {
      std::copy_n(places, block.count, places_.get());
    }
    split_anew(block, columns_at(0), block.count + kLanes);
  }

 private:
  Columns<Row> columns_at(size_t used) const {
    return {&keys_[kKeysAtOnce + used], room_, &places_[used]};
  }

  // Makes a copy of the points their source, so that their pages are looked up only once.
  void gather(const Row* places, size_t count) {
    constexpr size_t kAhead = 32;
    const PointRows source = source_;
    T* const points = gathered_points_.get();
    u64* const rows = gathered_rows_.get();
    const auto copy = [&](int dims) KD_INLINE_LAMBDA {
      for (size_t i = 0; i < count; ++i) {
        const T *coming = source.at<T>(places[std::min(i + kAhead, count - 1)]),
                *point = source.at<T>(places[i]);
        __builtin_prefetch(coming), __builtin_prefetch(coming + dims - 1);
        for (int axis = 0; axis < dims; ++axis) points[i * dims + axis] = point[axis];
        rows[i] = source.row(places[i]);
      }
    };
    width_ == 2 ? copy(2) : width_ == 3 ? copy(3) : copy(width_);
    build_.source = {reinterpret_cast<const u8*>(points), std::ptrdiff_t(width_ * sizeof(T)),
                     reinterpret_cast<const u8*>(rows), sizeof(u64)};
  }

  KD_NOINLINE void split_anew(const BuildNode& node, const Columns<Row> points, size_t used) {
    if (!node.count) return split_nothing(node);
    const Keying keying = build_.keying_for(node, points.places);
    keying.write<T>(build_.source, points, node.count);
    split(node, points, keying, used);
  }

  void split_nothing(const BuildNode& node) const {
    if (node.level == tree_.depth) return;
    build_.record_split(node, node.level % tree_.dims, 0);
    for (const int side : {0, 1}) split_nothing(build_.child(node, side));
  }

  // `used` is how much of the buffers its ancestors have taken.
  void split(const BuildNode& node, const Columns<Row> points, const Keying& keying, size_t used) {
    if (!node.count) return split_nothing(node);
    const int column = keying.column_for(points, node.count, node.level);
    if (KD_UNLIKELY(column == Keying::kTooCoarse)) return split_anew(node, points, used);
    const BuildNode left = build_.child(node, 0), right = build_.child(node, 1);
    const Key* keys = points.column(column);
    mark_sides(keys, node.count, key_at_rank(keys, node.count, node.count / 2), goes_left_, tied_);
    const int axis = keying.axis_of(column);
    build_.record_split(
        node, axis, ties_.settle(points.places, node.count, axis, left.count, goes_left_, tied_));
    const Columns<Row> lefts = columns_at(used);
    const Columns<Row> rights = columns_at(used + left.count + kLanes);
    const bool are_leaves = left.level == tree_.depth;
    partition<false>(points, are_leaves ? 0 : width_, node.count, left.count, goes_left_, lefts,
                     rights);
    if (are_leaves) return write_leaf(left, lefts.places), write_leaf(right, rights.places);
    used += node.count + 2 * kLanes;
    split(left, lefts, keying, used), split(right, rights, keying, used);
  }

  void write_leaf(const BuildNode& leaf, const Row* places) {
    // A leaf may be of any size, so it goes in pieces, with a check for interruption between them.
    constexpr int kBand = 64;
    T* const columns = tree_.leaf_points<T>(leaf.begin);
    for (int first = 0; first < tree_.dims; first += kBand) {
      for (u64 begin = 0; begin < leaf.count; begin += kMostInBlock) {
        if (first || begin) build_.job.poll();
        copy_to_columns(
            {build_.source.first + first * sizeof(T), build_.source.stride},
            [=](size_t i) { return places[begin + i]; }, std::min(kMostInBlock, leaf.count - begin),
            std::min(kBand, tree_.dims - first), columns + first * leaf.count + begin, leaf.count);
      }
    }
    const PointRows source = build_.source;
    Row* const rows = build_.rows_of(leaf);
    for (u64 i = 0; i < leaf.count; ++i) rows[i] = source.row(places[i]);
  }

  Build<T, Row> build_;
  const Arrays& tree_;
  const PointRows source_;
  const int width_;
  const size_t most_, room_;
  const Buffer<Key> keys_;
  const Buffer<Row> places_;
  const Buffer<T> gathered_points_;
  const Buffer<u64> gathered_rows_;
  Ties<T, Row> ties_;
  u32 goes_left_[kMostInOnlyBlock / kKeysAtOnce], tied_[kMostInOnlyBlock / kKeysAtOnce];
};

template <class T, class Row>
void build_in_stages(const Build<T, Row>& build, const BuildNode& root, Magnitude worst) {
  int levels = 0;
  const u64 most = root.count < kMostInOnlyBlock ? kMostInOnlyBlock : kMostInBlock;
  while (root.level + levels < build.tree.depth && root.count >> levels >= most) ++levels;
  if (levels) {
    LargeNodes<T, Row>(build, root, root.level + levels).split();
  } else {
    std::iota(build.rows_of(root), build.rows_of(root) + root.count, Row{0});
  }
  const auto block = [&](u64 i) {
    return BuildNode::of(build.tree, root.level + levels, (root.index << levels) + i);
  };
  // Neighbouring blocks share pages, which two threads would wait for each other to fault in.
  const u64 blocks = u64{1} << levels,
            run = std::clamp<u64>(blocks / build.job.workers() / 16, 1, 32);
  build.job.run((blocks + run - 1) / run, [&](Tasks& tasks) {
    BlockBuilder<T, Row> builder(build, block(0), levels > 0);
    for (size_t task; tasks.take(task);) {
      for (u64 i = task * run, end = std::min(blocks, i + run); i < end; ++i) {
        if (i) build.job.poll();
        const BuildNode own = block(i);
        builder.build(own);
        const T* written = build.tree.template leaf_points<T>(own.begin);
        if (worst_magnitude(written, own.count * build.tree.dims) > worst) fail_changed_input();
        build.job.advance(own.count);
      }
    }
  });
}

}  // namespace

void build_subtree(const Arrays& tree, Subtree subtree, PointRows source, Magnitude worst,
                   bool cycle_axes, Job& job) {
  tree.with_types([&](auto coordinate, auto row) {
    build_in_stages<decltype(coordinate), decltype(row)>(
        {tree, source, cycle_axes, job}, BuildNode::of(tree, subtree.level, subtree.node), worst);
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
        // Two leaves ahead, since each point lies somewhere else.
        for (u64 at = tree.leaf_start(leaf + 2), stop = i + 2 < end ? tree.leaf_start(leaf + 3) : 0;
             at < stop; ++at) {
          __builtin_prefetch(source.at<u8>(tree.row(at)));
        }
        const auto place_of = [&](size_t j) { return tree.row(begin + j); };
        copy_to_columns(source, place_of, count, tree.dims, tree.leaf_points<decltype(type)>(begin),
                        count);
      }
    });
  });
}

}  // namespace kd
