#include "tree/tree.hpp"

#include <functional>
#include <vector>

#include "tree/leaf_reader.hpp"

namespace kd {
namespace {

// Tightening a box reads all that lies below it, so a query far from a hole must meet no large one.
constexpr int kTightenedTiers = 3;

std::pair<const u8*, size_t> bytes_of(const void* array, size_t item_bytes, u64 first, u64 count) {
  return {static_cast<const u8*>(array) + first * item_bytes, count * item_bytes};
}

// An extent is its lows and then its highs. Adding zero turns -0 into +0, as in a box.
void enlarge(double* extent, const double* low, const double* high, int dims) {
  for (int axis = 0; axis < dims; ++axis) {
    extent[axis] = std::min(extent[axis], low[axis] + 0.0);
    extent[dims + axis] = std::max(extent[dims + axis], high[axis] + 0.0);
  }
}

bool encloses(const double* extent, const double* low, const double* high, int dims) {
  return std::equal(extent, extent + dims, low, std::less_equal()) &&
         std::equal(high, high + dims, extent + dims, std::less_equal());
}

// Another thread may be reading the same value already, so it is written only if it differs.
// The thread sanitizer would take an exchange that fails for a write.
template <class T>
__attribute__((no_sanitize("thread"))) KD_NOINLINE void publish(T value, T* out) {
  T found;
  __atomic_load(out, &found, __ATOMIC_ACQUIRE);
  if (std::memcmp(&found, &value, sizeof value))
    __atomic_compare_exchange(out, &found, &value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

}  // namespace

void Tree::tighten_boxes_of(const Tree& whole) {
  derived_boxes_ = lazy_zeros(groups() * dims * 2 * kLanes * coordinate_bytes());
  boxes = derived_boxes_.get(), whole_ = &whole, seen_ = SeenMap(groups() * SeenMap::kInWord);
}

void Tree::use_boxes(void* own_boxes, void* own_least_rows) {
  boxes = own_boxes, least_rows = own_least_rows;
  // Tightened boxes and their marks belong to the tree that this is a copy of.
  if (whole_)
    whole_ = nullptr, derived_boxes_.reset(), seen_ = SeenMap(groups() * SeenMap::kInWord);
}

void Tree::derive_boxes(u64 stored_groups, double slack) {
  derived_boxes_ = lazy_zeros(groups() * dims * 2 * kLanes * sizeof(double));
  boxes = derived_boxes_.get(), stored_groups_ = stored_groups;
  slack_ = slack, box_overlap = 4 * slack;
}

void Tree::check_boxes(u64 group) const {
  const SeenMap::Round begun = blocks.round();
  if (group < stored_groups_) {
    const auto [first, bytes] =
        bytes_of(stored_boxes_, dims * 2 * kLanes * coordinate_bytes(), group, 1);
    blocks.request(first, bytes), blocks.check(first, bytes);
  }
  if (derived_boxes_) whole_ ? tighten_group(group) : derive_group(group);
  seen_.add(group * SeenMap::kInWord + kBoxes, begun);
}

void Tree::derive_group(u64 group) const {
  const size_t size = dims * 2 * kLanes;
  const auto is_low = [](size_t i) { return i / kLanes % 2 == 0; };
  double ends[3 * 2 * kLanes];
  for (size_t i = 0; i < size; ++i) {
    const double* stored = static_cast<const double*>(stored_boxes_) + group * size + i;
    const double sign = is_low(i) ? 1 : -1;
    ends[i] = group < stored_groups_ ? *stored - sign * slack_ : sign * kInfinity;
  }
  LeafReader reader;
  const u64 first_leaf = (group - first_group[leaf_tier]) * kLanes;
  for (u64 lane = 0; group >= stored_groups_ && lane < std::min<u64>(kLanes, leaves()); ++lane) {
    const Leaf leaf = leaf_at(first_leaf + lane);
    const double* column = reader.points<double>(*this, leaf);
    for (int axis = 0; leaf.count && axis < dims; ++axis, column += leaf.count) {
      const auto [low, high] = std::minmax_element(column, column + leaf.count);
      ends[2 * axis * kLanes + lane] = *low + 0.0,
                               ends[(2 * axis + 1) * kLanes + lane] = *high + 0.0;
    }
  }
  for (size_t i = 0; i < size; ++i)
    publish(ends[i], reinterpret_cast<double*>(derived_boxes_.get()) + group * size + i);
}

// Whether some of the children have lost far more than deletions at random would take: a much
// larger share than others, or most of their points.
bool Tree::meets_an_edge(int tier, u64 parent) const {
  const u64* counts = live.dead_counts + slot_of(tier, parent * kLanes);
  const auto [least, most] =
      std::minmax_element(counts, counts + std::min<u64>(kLanes, nodes_in(tier)));
  const u64 size = count >> level_of(tier);
  return 4 * (*most - *least) > size || 2 * *most > size;
}

void Tree::tighten_group(u64 group) const {
  const int tier =
      std::upper_bound(first_group, first_group + leaf_tier + 1, group) - first_group - 1;
  const u64 parent = group - first_group[tier];
  whole_->open_group(tier, parent);
  std::vector<double> values(4 * dims);
  double *const box = values.data(), *const child = box + 2 * dims;
  for (u64 node = parent * kLanes; node < (parent + 1) * kLanes; ++node) {
    std::fill_n(box, dims, kInfinity), std::fill_n(box + dims, dims, -kInfinity);
    const bool is_leaf = tier == leaf_tier;
    if (node >= nodes_in(tier) || !live_count(tier, node)) {
      // It stays empty.
    } else if (!dead_count(tier, node) || tier + kTightenedTiers <= leaf_tier ||
               !(is_leaf ? meets_an_edge(tier, parent) : meets_an_edge(tier + 1, node))) {
      whole_->copy_box(tier, node, box);
    } else if (is_leaf) {
      widen_to_leaf(node, box);
    } else {
      open_group(tier + 1, node);
      for (int lane = 0; lane < kLanes; ++lane) {
        copy_box(tier + 1, node * kLanes + lane, child), enlarge(box, child, child + dims, dims);
      }
    }
    with_coordinate_type([&](auto type) {
      using T = decltype(type);
      T* ends =
          reinterpret_cast<T*>(derived_boxes_.get()) + group * dims * 2 * kLanes + node % kLanes;
      for (int axis = 0; axis < dims; ++axis, ends += 2 * kLanes)
        publish<T>(box[axis], ends), publish<T>(box[dims + axis], ends + kLanes);
    });
  }
}

void Tree::check_least_rows(u64 group) const {
  const SeenMap::Round begun = blocks.round();
  const auto [first, bytes] = bytes_of(stored_least_rows_, kLanes * row_bytes(), group, 1);
  blocks.check(first, bytes);
  seen_.add(group * SeenMap::kInWord + kLeastRows, begun);
}

void Tree::check_leaf(u64 number) const {
  const SeenMap::Round begun = blocks.round();
  const Leaf leaf = leaf_at(number);
  const u64 end = leaf.begin + leaf.count;
  // Asked for together, the pages of an uncached file take one wait between them.
  row_numbers.request(leaf.begin, end);
  const auto [first, bytes] =
      encoded ? encoded->bytes_of(leaf)
              : bytes_of(points, dims * coordinate_bytes(), leaf.begin, leaf.count);
  blocks.request(first, bytes), blocks.check(first, bytes);
  u64 some[Integers::kBlock];
  for (u64 at = leaf.begin; at < end; at += std::size(some)) {
    read_rows(at, std::min<u64>(std::size(some), end - at), some);
  }
  seen_.add((first_group[leaf_tier] + number / kLanes) * SeenMap::kInWord + number % kLanes, begun);
}

void Tree::read_rows(u64 begin, size_t count, u64* out) const {
  row_numbers.read(begin, count, out);
  // Row numbers index the caller's arrays, so a right checksum is not enough.
  u64 is_beyond = 0;  // a running maximum would make each step wait for the last
  for (size_t i = 0; i < count; ++i) is_beyond |= out[i] >= row_limit;
  if (is_beyond) {
    const u64 largest = *std::max_element(out, out + count);
    blocks.fail("the rows section holds row " + std::to_string(largest) + " of only " +
                std::to_string(row_limit));
  }
}

void Tree::read_point(const Leaf& leaf, u64 position, double* out) const {
  open_leaf(leaf.number);
  if (encoded) return encoded->decode_point(leaf, position - leaf.begin, out);
  with_coordinate_type([&](auto type) {
    const auto* column = leaf_points<decltype(type)>(leaf.begin) + (position - leaf.begin);
    for (int axis = 0; axis < dims; ++axis) out[axis] = column[axis * leaf.count];
  });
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
  open_group(0, 0);
  copy_box(0, 0, out);
  std::vector<double> box(2 * dims);
  for (u64 node = 1; node < nodes_in(0); ++node) {
    copy_box(0, node, box.data());
    enlarge(out, box.data(), box.data() + dims, dims);
  }
}

void Tree::read_live_extent(double* out) const {
  std::fill_n(out, dims, kInfinity), std::fill_n(out + dims, dims, -kInfinity);
  widen_to_live(0, 0, out);
}

void Tree::check_copied_splits() const {
  if (!blocks.origin) return;
  blocks.check(split_axes, (leaves() - 1) * sizeof(u16));
  blocks.check(split_values, (leaves() - 1) * coordinate_bytes());
}

void Tree::want_all(FetchList& list) const {
  if (!blocks.origin) return;
  want_splits(list), want_boxes(0, leaves(), leaf_tier, list), want_least_rows(0, leaves(), list);
  want_leaves(0, leaves(), Depth::kValues, list);
}

bool Tree::want_splits(FetchList& list) const {
  const bool has_axes = list.want(blocks, split_axes, (leaves() - 1) * sizeof(u16));
  return list.want(blocks, split_values, (leaves() - 1) * coordinate_bytes()) && has_axes;
}

void Tree::want_boxes(u64 first, u64 end, int last_tier, FetchList& list) const {
  for (int tier = 0; tier <= std::min(last_tier, last_stored_tier()); ++tier) {
    const auto [from, to] = groups_over(tier, first, end);
    const auto [start, bytes] = bytes_of(stored_boxes_, dims * 2 * kLanes * coordinate_bytes(),
                                         first_group[tier] + from, to - from);
    list.want(blocks, start, bytes);
  }
}

void Tree::want_least_rows(u64 first, u64 end, FetchList& list) const {
  for (int tier = 0; tier <= leaf_tier; ++tier) {
    const auto [from, to] = groups_over(tier, first, end);
    const auto [start, bytes] =
        bytes_of(stored_least_rows_, kLanes * row_bytes(), first_group[tier] + from, to - from);
    list.want(blocks, start, bytes);
  }
}

void Tree::want_leaves(u64 first, u64 end, Depth depth, FetchList& list) const {
  const Leaf from = {first, leaf_start(first), 0}, to = {end, leaf_start(end), 0};
  const bool are_all = end - first == leaves();
  row_numbers.want(from.begin, are_all ? row_numbers.count() : to.begin, depth, list);
  if (encoded) return encoded->want(from, to, are_all, depth, list);
  const auto [start, bytes] =
      bytes_of(points, dims * coordinate_bytes(), from.begin, to.begin - from.begin);
  if (depth == Depth::kValues) list.want(blocks, start, bytes);
}

void Tree::want_points(const u64* positions, size_t size, FetchList& list) const {
  if (!blocks.origin) return;
  for_each_cluster(positions, size, count, kNearSlots, [&](u64 first, u64 end) {
    want_leaves(leaf_holding(first), leaf_holding(end - 1) + 1, Depth::kValues, list);
  });
}

const void* Tree::peek_boxes(u64 group, FetchList& list) const {
  const auto [first, bytes] =
      bytes_of(stored_boxes_, dims * 2 * kLanes * coordinate_bytes(), group, 1);
  return list.peek(blocks, first, bytes);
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
      enlarge(extent, low, high, dims);
    } else if (encloses(extent, low, high, dims)) {
      continue;
    } else if (tier < leaf_tier) {
      widen_to_live(tier + 1, node, extent);
    } else {
      widen_to_leaf(node, extent);
    }
  }
}

void Tree::widen_to_leaf(u64 number, double* extent) const {
  LeafReader reader;
  std::vector<double> point(dims);
  const Leaf leaf = leaf_at(number);
  for (u64 position = leaf.begin; position < leaf.begin + leaf.count; ++position) {
    reader.copy_point(*this, leaf, position, point.data());
    if (is_live(position)) enlarge(extent, point.data(), point.data(), dims);
  }
}

}  // namespace kd
