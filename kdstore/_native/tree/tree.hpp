// Where everything lies in a tree. formats/index.md is the specification.
//
// Node i of level l holds the positions from i * count / 2^l up to the next node's. Every third
// level, counted from the leaves, is a tier and has boxes. They are stored in groups of eight
// relatives, so one vector operation tests all that lie three levels below a node.
#pragma once

#include "tree/encoded_points.hpp"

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
  KD_INLINE Leaf leaf_at(u64 number) const {
    return {number, leaf_start(number), leaf_start(number + 1) - leaf_start(number)};
  }
  u64 slot_of(int tier, u64 node) const { return first_group[tier] * kLanes + node; }
  // Of the positions below the children of `parent`, which lie in `tier`.
  u64 group_start(int tier, u64 parent) const {
    return start(tier ? level_of(tier - 1) : 0, parent);
  }
  u64 summary_of(int tier, u64 parent) const { return groups() - first_group[tier + 1] + parent; }
  // The groups of a tier that lie over a run of leaves, counted within the tier.
  std::pair<u64, u64> groups_over(int tier, u64 first_leaf, u64 end_leaf) const {
    const int levels = depth - level_of(tier) + kTierLevels;
    return {first_leaf >> levels, ((end_leaf - 1) >> levels) + 1};
  }
  u64 leaf_holding(u64 position) const {
    const auto scaled = (static_cast<unsigned __int128>(position + 1) << depth) - 1;
    return scaled >> 64 ? scaled / count : u64(scaled) / count;  // which needs no call
  }
};

// A plain tree's arrays. Coordinates are float or double, and row numbers have 32 or 64 bits.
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

  u64 leaf_on_side_of(const double* point) const {
    return single_precision ? node_on_side_of<float>(point, depth)
                            : node_on_side_of<double>(point, depth);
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
  // Where `arrays` has no points they must be given as `encoded`, and it has no rows if they are
  // packed. `row_numbers` may go on past the last position, for rows that have no point.
  Tree(const Arrays& arrays, const Integers& row_numbers, u64 row_limit, const Blocks& blocks)
      : Arrays(arrays),
        row_limit(row_limit),
        blocks(blocks),
        row_numbers(row_numbers),
        seen_(groups() * SeenMap::kInWord),
        stored_boxes_(boxes),
        stored_least_rows_(least_rows) {}

  // Has the boxes worked out as they are opened: the first `stored_groups` from those in the file,
  // widened by `slack`, and the others from their leaves. They are of doubles.
  void derive_boxes(u64 stored_groups, double slack);

  // Has the small boxes along the edges of deleted regions fitted to the live points as they are
  // opened. `whole` is the same tree without deletions, and outlives this one.
  void tighten_boxes_of(const Tree& whole);

  // Takes boxes that are complete already.
  void use_boxes(void* own_boxes, void* own_least_rows);

  const u64 row_limit;  // above every row number
  const Blocks& blocks;
  LiveFlags live;
  std::shared_ptr<const EncodedPoints> encoded;
  const Integers row_numbers;
  double box_overlap = 0;  // how far another node's points may reach into a box

  bool is_live(u64 position) const { return !live || live.from(position) & 1; }
  u64 dead_count(int tier, u64 node) const {
    return live ? live.dead_counts[slot_of(tier, node)] : 0;
  }
  u64 live_count(int tier, u64 node) const {
    return start(level_of(tier), node + 1) - start(level_of(tier), node) - dead_count(tier, node);
  }

  // Makes the boxes of the children of `parent`, which lie in `tier`, safe to read. Returns their
  // group.
  KD_INLINE u64 open_group(int tier, u64 parent) const {
    const u64 group = first_group[tier] + parent;
    if (KD_UNLIKELY(!has_seen(group, kBoxes))) check_boxes(group);
    return group;
  }
  KD_INLINE void open_least_rows(u64 group) const {
    if (KD_UNLIKELY(!has_seen(group, kLeastRows))) check_least_rows(group);
  }

  // Makes a leaf's rows safe to read, and its points ready for a LeafReader.
  KD_INLINE void open_leaf(u64 leaf) const {
    if (KD_UNLIKELY(!has_seen(first_group[leaf_tier] + leaf / kLanes, leaf % kLanes)))
      check_leaf(leaf);
  }

  // Of a position in an opened leaf. Only a clamped one is safe to index an array with.
  KD_INLINE u64 row(u64 position) const {
    return rows ? Arrays::row(position) : row_numbers.unchecked(position);
  }
  u64 clamped_row(u64 position) const { return std::min(row(position), row_limit - 1); }

  // Writes consecutive rows, each checked to be below the limit.
  void read_rows(u64 begin, size_t count, u64* out) const;

  // Writes one point, with no need to decode the rest of its leaf.
  void read_point(const Leaf& leaf, u64 position, double* out) const;
  void read_point(u64 position, double* out) const {
    read_point(leaf_at(leaf_holding(position)), position, out);
  }

  KD_INLINE void prefetch_rows(u64 position, u64 count) const {
    if (!rows) return row_numbers.prefetch(position + count / 2);
    const u8* first = static_cast<const u8*>(rows) + position * row_bytes();
    __builtin_prefetch(first);
    __builtin_prefetch(first + count * row_bytes() / 2);
    __builtin_prefetch(first + count * row_bytes() - 1);
  }

  KD_INLINE void prefetch_point(const Leaf& leaf, u64 position) const {
    if (encoded) return encoded->prefetch(leaf);
    const u8* value = static_cast<const u8*>(points) +
                      (leaf.begin * dims + position - leaf.begin) * coordinate_bytes();
    for (int axis = 0; axis < dims; ++axis)
      __builtin_prefetch(value + axis * leaf.count * coordinate_bytes());
  }

  // Writes the lows and then the highs of a node in an opened group, or of the whole tree.
  void copy_box(int tier, u64 node, double* out) const;
  void read_extent(double* out) const;

  // The same for the live points, however loose the boxes are.
  void read_live_extent(double* out) const;

  // In a copy that is filled on demand, holes would pass for splits and lead a search astray.
  void check_copied_splits() const;

  // These list what such a copy lacks, for all the tree or for a run of its leaves.
  void want_all(FetchList& list) const;
  bool want_splits(FetchList& list) const;
  void want_boxes(u64 first, u64 end, int last_tier, FetchList& list) const;
  void want_least_rows(u64 first, u64 end, FetchList& list) const;
  void want_leaves(u64 first, u64 end, Depth depth, FetchList& list) const;
  void want_points(const u64* positions, size_t size, FetchList& list) const;

  // A group's boxes as the file has them, unchecked; or null if they have yet to be fetched.
  const void* peek_boxes(u64 group, FetchList& list) const;
  int last_stored_tier() const { return leaf_tier - (stored_groups_ < groups()); }

 private:
  enum Part { kBoxes = kLanes, kLeastRows };

  KD_INLINE bool has_seen(u64 group, unsigned part) const {
    return seen_.has(group * SeenMap::kInWord + part, blocks.round());
  }
  void check_boxes(u64 group) const;
  void check_least_rows(u64 group) const;
  void check_leaf(u64 number) const;
  void derive_group(u64 group) const;
  void tighten_group(u64 group) const;
  bool meets_an_edge(int tier, u64 parent) const;
  void widen_to_leaf(u64 leaf, double* extent) const;
  void widen_to_live(int tier, u64 parent, double* extent) const;

  SeenMap seen_;  // for each group: its eight leaves, and its parts
  const void *stored_boxes_, *stored_least_rows_;  // in the file, whatever the flags
  u64 stored_groups_ = groups();
  double slack_ = 0;
  std::shared_ptr<u8[]> derived_boxes_;
  const Tree* whole_ = nullptr;  // if its boxes are tightened
};

}  // namespace kd
