// The one traversal behind every query from a point or a box: descend to the query's side, offer
// a leaf's points to the collector, and backtrack while a box could still hold something wanted.
//
// A collector has bound(), the largest key it wants, and offer(tile). One that seeks the nearest
// points also has box_bound(), tie_key(), last_tie_key() and tie_row(); any other has
// takes_subtrees() and take(first leaf, end leaf).
#pragma once

#include "search/tile.hpp"
#include "tree/tree.hpp"

namespace kd {

template <class T, class Metric, class Collector>
class Search {
 public:
  // `hidden` is null, or has a flag for each row.
  Search(const Tree& tree, const Metric& metric, const bool* hidden, Collector& collector, Job& job)
      : tree_(tree), metric_(metric), hidden_(hidden), collector_(collector), pacer_(job) {}

  // Leaves before `first_leaf` are skipped, except when seeking the nearest.
  KD_INLINE void from_root(const double* query, u64 first_leaf = 0) {
    first_leaf_ = first_leaf;
    below(query, 0, 0);
  }

  // Searches only the children of `parent`, which lie in `tier`.
  KD_NOINLINE void below(const double* query, int tier, u64 parent) {
    query_ = query;
    visit_children(tier, parent, tier ? 0xFF : top_lanes());
  }

  // Starts in the leaf that the splits lead to, then tries the relatives of each ancestor.
  KD_INLINE void from_leaf(const double* query, u64 node) {
    query_ = query;
    // Among duplicates the home leaf is arbitrary; from the root, the lowest rows come first.
    if (KD_UNLIKELY(node == kNoLeaf || holds_one_place(node))) return from_root(query);
    scan_leaf(node);
    for (int tier = tree_.leaf_tier; tier >= 0; --tier, node /= kLanes) {
      visit_children(tier, node / kLanes, (tier ? 0xFF : top_lanes()) ^ 1u << node % kLanes);
    }
  }

  u64 leaves_scanned = 0;  // for the caller to read and reset

 private:
  KD_INLINE void pace() { pacer_.step(1 + metric_.dims() / 4); }
  unsigned top_lanes() const { return first_bits(tree_.nodes_in(0)); }

  KD_INLINE bool holds_one_place(u64 leaf) const {
    const T* box =
        tree_.group_boxes<T>(tree_.open_group(tree_.leaf_tier, leaf / kLanes)) + leaf % kLanes;
    for (int axis = 0; axis < metric_.dims(); ++axis, box += 2 * kLanes) {
      if (box[0] != box[kLanes]) return false;
    }
    return tree_.count > 2 * tree_.leaves();
  }

  KD_INLINE void visit_children(int tier, u64 parent, unsigned lanes) {
    const T* boxes = tree_.group_boxes<T>(tree_.open_group(tier, parent));
    const Lanes keys = metric_.near_keys(query_, query_, boxes, collector_.bound());
    if constexpr (Collector::kSeeksNearest) {
      lanes &= keys <= collector_.box_bound();
      if (lanes) visit_nearest_first(tier, parent, lanes, keys);
    } else {
      lanes &= keys <= collector_.bound();
      if (lanes) visit_in_order(tier, parent, lanes, boxes);
    }
  }

  KD_INLINE void visit(int tier, u64 node) {
    tier == tree_.leaf_tier ? scan_leaf(node) : visit_children(tier + 1, node, 0xFF);
  }

  KD_NOINLINE void visit_nearest_first(int tier, u64 parent, unsigned lanes, const Lanes& keys) {
    pace();
    do {
      const double nearest = least(choose(lanes, keys, kInfinity));
      int lane = lowest_bit((keys <= nearest) & lanes);
      if (KD_UNLIKELY(nearest >= collector_.tie_key())) {
        if (lanes & (collector_.tie_key() < keys)) lanes &= keys <= collector_.last_tie_key();
        lanes = with_earlier_rows(tree_.first_group[tier] + parent, lanes, lane);
        if (!lanes) return;
      }
      visit(tier, parent * kLanes + lane);
      lanes &= ~(1u << lane) & (keys <= collector_.box_bound());
    } while (lanes);
  }

  // These boxes can at best tie with the worst neighbour kept, so only lower rows matter.
  // Returns the lanes that have any, and sets `first` to the one with the lowest.
  KD_INLINE unsigned with_earlier_rows(u64 group, unsigned lanes, int& first) const {
    const u64 tie_row = collector_.tie_row();
    u64 lowest = tie_row;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      const int lane = lowest_bit(rest);
      const u64 row = tree_.least_row(group, lane);
      if (row >= tie_row) lanes ^= 1u << lane;
      if (row < lowest) lowest = row, first = lane;
    }
    return lanes;
  }

  KD_NOINLINE void visit_in_order(int tier, u64 parent, unsigned lanes, const T* boxes) {
    pace();
    const int levels_below = tree_.depth - tree_.level_of(tier);
    const u64 first_node = first_leaf_ >> levels_below;
    if (first_node > parent * kLanes) lanes &= ~first_bits(first_node - parent * kLanes);
    unsigned inside = 0;
    if (collector_.takes_subtrees()) {
      inside = metric_.far_keys(query_, query_, boxes, collector_.bound()) <= collector_.bound();
    }
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const u64 node = parent * kLanes + lane;
      if (inside >> lane & 1) {
        collector_.take(std::max(first_leaf_, node << levels_below), (node + 1) << levels_below);
      } else {
        visit(tier, node);
      }
    }
  }

  KD_INLINE void scan_leaf(u64 leaf) {
    ++leaves_scanned;
    const u64 begin = tree_.leaf_start(leaf), count = tree_.leaf_start(leaf + 1) - begin;
    const T* columns = static_cast<const T*>(tree_.points) + begin * metric_.dims();
    for (u64 done = 0; done < count; done += Tile::kPoints) {
      if (done) pace();
      Tile tile;
      tile.first_position = begin + done;
      tile.count = std::min<u64>(Tile::kPoints, count - done);
      u64 wanted = tile.measure(metric_, query_, columns + done, count, collector_.bound());
      if (KD_UNLIKELY(hidden_)) wanted = visible(wanted, tile.first_position);
      tile.wanted = wanted;
      if (!wanted) continue;
      tree_.prefetch_rows(tile.first_position, tile.count);
      collector_.offer(tile);
    }
  }

  u64 visible(u64 wanted, u64 first_position) const {
    for (u64 rest = wanted; rest; rest &= rest - 1) {
      const int i = lowest_bit(rest);
      wanted ^= u64{hidden_[tree_.clamped_row(first_position + i)]} << i;
    }
    return wanted;
  }

  const Tree& tree_;
  const Metric metric_;
  const bool* const hidden_;
  Collector& collector_;
  Pacer pacer_;
  const double* query_ = nullptr;
  u64 first_leaf_ = 0;
};

}  // namespace kd
