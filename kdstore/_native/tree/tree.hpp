// Where everything lies in a tree. formats/index.md is the specification.
//
// Node i of level l holds the positions from i * count / 2^l up to the next node's. Every third
// level, counted from the leaves, is a tier and has boxes. They are stored in groups of eight
// relatives, so one vector operation tests all that lie three levels below a node.
#pragma once

#include "base/blocks.hpp"

namespace kd {

constexpr int kTierLevels = 3;
constexpr int kMaxDepth = 48;
constexpr int kMaxDims = 4096;
constexpr u64 kNoLeaf = ~u64{0};

struct Shape {
  u64 count;
  int dims;
  int depth;
  int leaf_tier;
  u64 first_group[kMaxDepth / kTierLevels + 1] = {0, 1};

  Shape(u64 count, int dims, int depth)
      : count(count), dims(dims), depth(depth), leaf_tier(std::max(depth - 1, 0) / kTierLevels) {
    for (int tier = 1; tier <= leaf_tier; ++tier) {
      first_group[tier + 1] = first_group[tier] + nodes_in(tier - 1);
    }
  }

  int level_of(int tier) const { return depth - kTierLevels * (leaf_tier - tier); }
  u64 nodes_in(int tier) const { return u64{1} << level_of(tier); }
  u64 leaves() const { return u64{1} << depth; }
  u64 groups() const { return first_group[leaf_tier + 1]; }

  u64 start(int level, u64 node) const {
    return static_cast<unsigned __int128>(node << (63 - level)) * (2 * count) >> 64;
  }
  u64 leaf_start(u64 leaf) const { return start(depth, leaf); }
  u64 slot_of(int tier, u64 node) const { return first_group[tier] * kLanes + node; }
  u64 leaf_holding(u64 position) const {
    return ((static_cast<unsigned __int128>(position + 1) << depth) - 1) / count;
  }
};

// A tree's arrays. Coordinates are float or double, and row numbers have 32 or 64 bits.
struct Arrays : Shape {
  using Shape::Shape;

  bool single_precision = false;
  bool wide_rows = false;
  u16* split_axes = nullptr;  // breadth-first
  void* split_values = nullptr;
  void* boxes = nullptr;       // [group][axis][low, high][lane]
  void* least_rows = nullptr;  // [group][lane]
  void* points = nullptr;      // [leaf][axis][point]
  void* rows = nullptr;        // [position]

  size_t coordinate_bytes() const { return single_precision ? 4 : 8; }
  size_t row_bytes() const { return wide_rows ? 8 : 4; }

  template <class T>
  T* group_boxes(u64 group) const {
    return static_cast<T*>(boxes) + group * dims * 2 * kLanes;
  }
  template <class T>
  T* leaf_points(u64 first_position) const {
    return static_cast<T*>(points) + first_position * dims;
  }
  u64 row(u64 position) const { return row_in(rows, position); }
  u64 least_row(u64 group, int lane) const { return row_in(least_rows, group * kLanes + lane); }

  // Nodes are numbered breadth-first, from 1 for the root.
  KD_INLINE unsigned split_axis(u64 number) const {
    return std::min<unsigned>(read_once(split_axes + number - 1), dims - 1);
  }

  // One step down the splits.
  template <class T>
  KD_INLINE u64 child_towards(const double* point, u64 number) const {
    const T value = static_cast<const T*>(split_values)[number - 1];
    return 2 * number + (point[split_axis(number)] > value);
  }

  template <class T>
  u64 node_on_side_of(const double* point, int level) const {
    u64 number = 1;
    for (int step = 0; step < level; ++step) number = child_towards<T>(point, number);
    return number - (u64{1} << level);
  }

  KD_INLINE void prefetch_rows(u64 position, u64 count) const {
    const u8* first = static_cast<const u8*>(rows) + position * row_bytes();
    __builtin_prefetch(first);
    __builtin_prefetch(first + count * row_bytes() / 2);
    __builtin_prefetch(first + count * row_bytes() - 1);
  }

  KD_INLINE void prefetch_point(u64 leaf, u64 position) const {
    const u64 first = leaf_start(leaf), size = leaf_start(leaf + 1) - first;
    const u8* value =
        static_cast<const u8*>(points) + (first * dims + position - first) * coordinate_bytes();
    for (int axis = 0; axis < dims; ++axis)
      __builtin_prefetch(value + axis * size * coordinate_bytes());
  }

  // Calls work(T{}) with the coordinates' type.
  template <class Work>
  KD_INLINE auto with_coordinate_type(Work work) const {
    return single_precision ? work(float{}) : work(double{});
  }

  // Calls work(T{}, Row{}), with the row numbers' type too.
  template <class Work>
  void with_types(Work work) const {
    with_coordinate_type([&](auto type) { wide_rows ? work(type, u64{}) : work(type, u32{}); });
  }

 private:
  u64 row_in(const void* array, u64 i) const {
    return wide_rows ? read_once(static_cast<const u64*>(array) + i)
                     : read_once(static_cast<const u32*>(array) + i);
  }
};

// Which of a tree's points count. They are kept as the dead, so that a few dead touch few pages.
struct LiveFlags {
  const u64* dead = nullptr;         // by position, with a spare word; null if every point is live
  const u64* dead_counts = nullptr;  // [group][lane]

  // Whether the boxes and least rows still take in the dead. Otherwise they fit the live points,
  // and a search needs nothing more to skip the rest: the box of a node with none is empty.
  bool has_loose_boxes = false;
  bool has_dead_subtrees = false;  // under loose boxes, above the leaves

  explicit operator bool() const { return dead; }

  // A bit for each live one of 64 positions.
  KD_INLINE u64 from(u64 position) const {
    const u64* word = dead + position / 64;
    return ~(word[0] >> position % 64 | word[1] << 1 << (63 - position % 64));
  }
};

// A tree to search: nothing that decides an answer is read before its checksum is checked.
// Splits are exempt, because they only say where to look first. Bytes may still change after their
// check, so only a clamped value may index memory.
class Tree : public Arrays {
 public:
  Tree(const Arrays& arrays, u64 row_limit, const Blocks& blocks)
      : Arrays(arrays),
        row_limit(row_limit),
        blocks(blocks),
        seen_(groups()),
        stored_boxes_(boxes),
        stored_least_rows_(least_rows) {}

  const u64 row_limit;  // above every row number
  const Blocks& blocks;
  LiveFlags live;

  bool is_live(u64 position) const { return !live || live.from(position) & 1; }
  u64 dead_count(int tier, u64 node) const {
    return live ? live.dead_counts[slot_of(tier, node)] : 0;
  }
  u64 live_count(int tier, u64 node) const {
    return start(level_of(tier), node + 1) - start(level_of(tier), node) - dead_count(tier, node);
  }

  // Makes the children of `parent`, which lie in `tier`, safe to read, with their points if they
  // are leaves. Returns their group.
  KD_INLINE u64 open_group(int tier, u64 parent) const {
    const u64 group = first_group[tier] + parent;
    if (KD_UNLIKELY(!seen_.has(group, blocks.round()))) check_group(tier, parent);
    return group;
  }
  KD_INLINE void open_leaf(u64 leaf) const { open_group(leaf_tier, leaf / kLanes); }

  // Less than opening: makes only these safe to read.
  void check_rows(u64 begin, u64 end) const;
  void check_boxes(u64 group) const;

  // A row number that is safe to index an array with.
  u64 clamped_row(u64 position) const { return std::min(row(position), row_limit - 1); }

  // Writes a point of an opened leaf.
  template <class Out>
  void copy_point(u64 leaf, u64 position, Out* out) const {
    const u64 first = leaf_start(leaf), size = leaf_start(leaf + 1) - first;
    with_coordinate_type([&](auto type) {
      const auto* column = leaf_points<decltype(type)>(first) + (position - first);
      for (int axis = 0; axis < dims; ++axis) out[axis] = column[axis * size];
    });
  }

  // The same for any position.
  void read_point(u64 position, double* out) const {
    const u64 leaf = leaf_holding(position);
    open_leaf(leaf);
    copy_point(leaf, position, out);
  }

  // Writes the lows and then the highs of a node in an opened group, or of the whole tree.
  void copy_box(int tier, u64 node, double* out) const;
  void read_extent(double* out) const;

  // The same for the live points, however loose the boxes are.
  void read_live_extent(double* out) const;

 private:
  void check_group(int tier, u64 parent) const;
  void widen_to_live(int tier, u64 parent, double* extent) const;

  SeenMap seen_;
  const void *stored_boxes_, *stored_least_rows_;  // in the file, whatever the flags
};

// Writes the points at these positions, one a row; NaN for a position outside the tree.
void read_points(const Tree& tree, const i64* positions, size_t count, double* out, Job& job);

}  // namespace kd
