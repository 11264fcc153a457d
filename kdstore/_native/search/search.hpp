// The one traversal behind every query from a point or a box: descend to the query's side, offer
// a leaf's points to the collector, and backtrack while a box could still hold something wanted.
// Above the segments' own boxes are those of the directory, which are searched in the same way.
//
// A collector has bound(), the largest key it wants, and offer(tile). One that seeks the nearest
// points also has box_bound(), tie_key(), last_tie_key() and tie_row(); any other has
// needs_keys(), only_counts() and count(number).
#pragma once

#include "search/forest.hpp"
#include "search/overlays.hpp"
#include "search/tile.hpp"
#include "tree/leaf_reader.hpp"

namespace kd {

template <class Metric, class Collector>
class Search {
 public:
  Search(const Forest& forest, const Metric& metric, Collector& collector, LeafReader& leaves,
         Job& job, Screen* screen = nullptr)
      : forest_(forest),
        metric_(metric),
        mask_(forest.hiding.mask),
        mask_allowance_(forest.hiding.mask_allowance),
        screen_(screen),
        collector_(collector),
        leaves_(leaves),
        pacer_(job) {}

  // With a screen, this comes before each query.
  void screen_for(u64 query) {
    screened_query_ = query, wasted_ = 0, screened_place_ = kNoPlace;
    screen_->count_query();
  }

  // Finds everything within the bound, from `first_place` on, which lies in `first_leaf`.
  KD_INLINE void all_within(const double* query, u64 first_place = 0, u64 first_leaf = 0) {
    query_ = query, first_place_ = first_place, first_leaf_ = first_leaf;
    is_single_ ? visit_segment(0) : visit_entries(0, 0xFF);
  }

  // Starts in the leaf that the splits lead to, if that is known, then tries the relatives of each
  // ancestor, up to the directory's root.
  KD_INLINE void nearest_from(const double* query, u32 segment, u64 leaf, OverlayLeaves overlays) {
    query_ = query;
    if (KD_UNLIKELY(segment == kNoSegment)) return overlays_ = {}, visit_entries(0, 0xFF);
    enter(segment);
    const bool enclosed =
        tree_->single_precision ? climb_from<float>(leaf) : climb_from<double>(leaf);
    if (!is_single_ && !(enclosed && forest_.directory().is_apart(segment))) {
      overlays_ = overlays;
      climb_directory(segment);
    }
  }

  // Searches only the children of `parent`, which lie in `tier`.
  KD_INLINE void below(const double* query, u32 segment, int tier, u64 parent) {
    query_ = query;
    enter(segment);
    descend(tier, parent);
  }

  // Offers those of a leaf's eight points from `offset` on that are `wanted`, and within the bound.
  KD_INLINE void measure_some(const double* query, u32 segment, u64 leaf, u64 offset,
                              unsigned wanted) {
    enter(segment);
    const Leaf own = tree_->leaf_at(leaf);
    Tile tile;
    tile.count = std::min<u64>(kLanes, own.count - offset);
    wanted &= tree_->with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
      const auto* columns = leaves_.points<decltype(type)>(*tree_, own) + offset;
      return tile.measure(metric_, query, columns, own.count, collector_.bound());
    });
    offer(tile, own.begin + offset, wanted);
  }

  u64 leaves_scanned = 0;  // for the caller to read and reset

 private:
  static constexpr bool kStartsLow = Collector::kSeeksNearest && Metric::kIsFewFlatAxes;

  static constexpr u64 kTestsForAVerdict = 32;

  KD_INLINE void pace() { pacer_.step(1 + metric_.dims() / 4); }
  unsigned lanes_in(int tier) const { return tier ? 0xFF : first_bits(tree_->nodes_in(0)); }

  // A step that loops over the axes is too long to gain by a copy in each caller.
  template <class Step>
  static KD_INLINE auto inlined_if_unrolled(Step step) {
    if constexpr (Metric::kIsFewFlatAxes) {
      return step();
    } else {
      return [&]() KD_NOINLINE { return step(); }();
    }
  }

  template <class T>
  KD_INLINE Lanes keys_to(const T* boxes) const {
    return inlined_if_unrolled([this, boxes]() KD_INLINE_LAMBDA {
      return metric_.near_keys(query_, query_, boxes, collector_.bound());
    });
  }

  KD_INLINE void enter(u32 segment) {
    if (KD_UNLIKELY(segment != segment_)) switch_to(segment);
  }

  KD_NOINLINE void switch_to(u32 segment) {
    tree_ = &forest_.enter(segment), segment_ = segment;
    segment_start_ = first_place_in(segment);
    is_filtered_ = mask_ || screen_ || tree_->live;
    may_skip_ = screen_ || tree_->live.has_dead_subtrees;
  }

  KD_INLINE void visit_segment(u32 segment) {
    enter(segment);
    descend(0, 0);
  }

  // The bound is usually small by now, so the search starts at the lowest node that holds it all.
  KD_INLINE void visit_overlapping(u32 segment) {
    if constexpr (kStartsLow) {
      enter(segment);
      tree_->single_precision ? descend_from_enclosing<float>() : descend_from_enclosing<double>();
    }
  }

  template <class T>
  KD_INLINE void descend_from_enclosing() {
    int tier = tree_->leaf_tier - 1;
    u64 node = overlays_.leaf_in(segment_);
    if (tier < 0 || (node == kNoLeaf && tree_->blocks.origin)) return descend(0, 0);
    node =
        node != kNoLeaf ? node / kLanes : tree_->node_on_side_of<T>(query_, tree_->level_of(tier));
    if (lies_well_inside<T>(tier, node)) return scan_children<T>(node);
    do {
      --tier, node /= kLanes;
    } while (tier >= 0 && !lies_well_inside<T>(tier, node));
    descend(tier + 1, node);
  }

  // In any order, as they will seldom tighten the bound.
  template <class T>
  KD_INLINE void scan_children(u64 parent) {
    const T* boxes = tree_->group_boxes<T>(tree_->open_group(tree_->leaf_tier, parent));
    unsigned lanes = keys_to(boxes) <= box_bound();
    for (; lanes; lanes &= lanes - 1) scan_leaf<T>(parent * kLanes + lowest_bit(lanes));
  }

  KD_NOINLINE void descend(int tier, u64 parent) {
    if (KD_UNLIKELY(screen_) && !tier && verdict(0, 0) == Verdict::kNone) return;
    tree_->single_precision ? visit_children<float>(tier, parent, lanes_in(tier))
                            : visit_children<double>(tier, parent, lanes_in(tier));
  }

  KD_NOINLINE void climb_directory(u32 segment) {
    forest_.directory().climb_from(segment,
                                   [&](u32 group, unsigned lanes) { visit_entries(group, lanes); });
  }

  KD_NOINLINE void visit_entries(u32 number, unsigned lanes) {
    const Directory& directory = forest_.directory();
    const Directory::Group& group = directory.group(number);
    const Lanes keys = keys_to(directory.boxes(number));
    for (lanes &= group.lanes; (lanes &= keys <= box_bound());) {
      pace();
      const int lane = Collector::kSeeksNearest ? nearest_lane(lanes, keys) : lowest_bit(lanes);
      lanes ^= 1u << lane;
      const Directory::Entry entry = group.entries[lane];
      if (!entry.is_segment) {
        visit_entries(entry.number, 0xFF);
      } else if (kStartsLow && (keys <= 0.0) >> lane & 1) {
        visit_overlapping(entry.number);
      } else if (entry.number >= segment_of(first_place_)) {
        visit_segment(entry.number);
      }
    }
  }

  KD_INLINE double box_bound() const {
    if constexpr (Collector::kSeeksNearest) return collector_.box_bound();
    return collector_.bound();
  }

  // Returns true if it stopped early, as all within the bound lies inside one of the tree's boxes.
  template <class T>
  KD_NOINLINE bool climb_from(u64 node) {
    // Among duplicates the home leaf is arbitrary; from the root, the lowest rows come first.
    if (KD_UNLIKELY(node == kNoLeaf || holds_at_most_one_place<T>(node))) {
      descend(0, 0);
      return false;
    }
    scan_leaf<T>(node);
    for (int tier = tree_->leaf_tier; tier >= 0; --tier, node /= kLanes) {
      if constexpr (Metric::kIsFewFlatAxes) {
        // Other nodes lie beyond this one's faces. Lower down, that would too seldom settle it.
        if (tier == tree_->leaf_tier - 2 && lies_well_inside<T>(tier, node)) return true;
      }
      visit_children<T>(tier, node / kLanes, lanes_in(tier) ^ 1u << node % kLanes);
    }
    return false;
  }

  // Whether every face of a node's box is farther from the query than the bound.
  template <class T>
  KD_INLINE bool lies_well_inside(int tier, u64 node) const {
    const T* box = tree_->group_boxes<T>(tree_->open_group(tier, node / kLanes)) + node % kLanes;
    return is_well_inside(query_, query_, box, metric_.dims(), tree_->box_overlap,
                          collector_.bound());
  }

  template <class T>
  KD_INLINE bool holds_at_most_one_place(u64 leaf) const {
    const T* box =
        tree_->group_boxes<T>(tree_->open_group(tree_->leaf_tier, leaf / kLanes)) + leaf % kLanes;
    for (int axis = 0; axis < metric_.dims(); ++axis, box += 2 * kLanes) {
      if (box[0] < box[kLanes]) return false;
    }
    return tree_->count > 2 * tree_->leaves() || tree_->live;
  }

  template <class T>
  KD_INLINE void visit_children(int tier, u64 parent, unsigned lanes) {
    const T* boxes = tree_->group_boxes<T>(tree_->open_group(tier, parent));
    const Lanes keys = keys_to(boxes);
    lanes &= keys <= box_bound();
    if (!lanes) return;
    if constexpr (Collector::kSeeksNearest) {
      visit_nearest_first<T>(tier, parent, lanes, keys);
    } else {
      visit_in_order<T>(tier, parent, lanes, boxes);
    }
  }

  template <class T>
  KD_INLINE void visit(int tier, u64 node) {
    if (KD_UNLIKELY(may_skip_) && is_barren(tier, node)) return;
    tier == tree_->leaf_tier ? scan_leaf<T>(node) : visit_children<T>(tier + 1, node, 0xFF);
  }

  // Whether it is known to hold no point that is live and passes.
  KD_NOINLINE bool is_barren(int tier, u64 node) {
    if (tree_->live.has_dead_subtrees && !tree_->live_count(tier, node)) return true;
    if (!screen_) return false;
    if (tier == tree_->leaf_tier) return has_none_passing(tree_->leaf_at(node));
    return wasted_ >= Screen::kWasteBeforeSummaries && has_none_passing(tier + 1, node);
  }

  template <class T>
  KD_NOINLINE void visit_nearest_first(int tier, u64 parent, unsigned lanes, const Lanes& keys) {
    pace();
    do {
      const double nearest = least(choose(lanes, keys, kInfinity));
      int lane = lowest_bit((keys <= nearest) & lanes);
      if (KD_UNLIKELY(nearest >= collector_.tie_key())) {
        if (lanes & (collector_.tie_key() < keys)) lanes &= keys <= collector_.last_tie_key();
        lanes = with_earlier_rows(tree_->first_group[tier] + parent, lanes, lane);
        if (!lanes) return;
      }
      visit<T>(tier, parent * kLanes + lane);
      lanes &= ~(1u << lane) & (keys <= collector_.box_bound());
    } while (lanes);
  }

  // These boxes can at best tie with the worst neighbour kept, so only lower rows matter.
  // Returns the lanes that have any, and sets `first` to the one with the lowest.
  KD_INLINE unsigned with_earlier_rows(u64 group, unsigned lanes, int& first) const {
    const u64 tie_row = collector_.tie_row();
    u64 lowest = tie_row;
    tree_->open_least_rows(group);
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
      const int lane = lowest_bit(rest);
      const u64 row = tree_->least_row(group, lane);
      if (row >= tie_row) lanes ^= 1u << lane;
      if (row < lowest) lowest = row, first = lane;
    }
    return lanes;
  }

  template <class T>
  KD_NOINLINE void visit_in_order(int tier, u64 parent, unsigned lanes, const T* boxes) {
    pace();
    unsigned inside = 0;
    if (!collector_.needs_keys()) {
      inside = metric_.far_keys(query_, query_, boxes, collector_.bound()) <= collector_.bound();
    }
    if (KD_UNLIKELY(first_place_ > segment_start_)) {
      const u64 first_node = first_leaf_ >> (tree_->depth - tree_->level_of(tier));
      if (first_node >= parent * kLanes) {
        lanes &= ~first_bits(first_node - parent * kLanes);
        inside &= ~first_bits(first_node - parent * kLanes + 1);
      }
    }
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const u64 node = parent * kLanes + lane;
      inside >> lane & 1 ? take_whole(tier, node) : visit<T>(tier, node);
    }
  }

  KD_NOINLINE void take_whole(int tier, u64 node) {
    bool all_pass = !mask_;
    if (KD_UNLIKELY(screen_)) {
      const Verdict own = tier < tree_->leaf_tier ? verdict(tier + 1, node) : Verdict::kSome;
      if (own == Verdict::kNone) return;
      all_pass &= own == Verdict::kAll;
    }
    if (collector_.only_counts() && all_pass)
      return collector_.count(tree_->live_count(tier, node));
    if (!tree_->live_count(tier, node)) return;
    if (tier < tree_->leaf_tier) {
      pace();
      for (int lane = 0; lane < kLanes; ++lane) take_whole(tier + 1, node * kLanes + lane);
      return;
    }
    tree_->open_leaf(node);
    const u64 end = tree_->leaf_start(node + 1);
    for (u64 position = tree_->leaf_start(node); position < end; position += Tile::kPoints) {
      pacer_.step();
      Tile tile;
      tile.count = std::min<u64>(Tile::kPoints, end - position);
      offer(tile, position, first_bits(tile.count));
    }
  }

  template <class T>
  KD_INLINE void scan_leaf(u64 leaf) {
    inlined_if_unrolled([this, leaf]() KD_INLINE_LAMBDA { offer_tiles_of<T>(leaf); });
  }

  template <class T>
  KD_INLINE void offer_tiles_of(u64 leaf) {
    ++leaves_scanned;
    const Leaf own = tree_->leaf_at(leaf);
    const u64 begin = own.begin, count = own.count;
    const T* columns = leaves_.points<T>(*tree_, own);
    for (u64 done = 0; done < count; done += Tile::kPoints) {
      if (done) pace();
      Tile tile;
      tile.count = std::min<u64>(Tile::kPoints, count - done);
      offer(tile, begin + done,
            tile.measure(metric_, query_, columns + done, count, collector_.bound()));
    }
  }

  KD_INLINE void offer(Tile& tile, u64 position, u64 wanted) {
    tile.first_place = segment_start_ + position;
    if (KD_UNLIKELY(is_filtered_)) wanted = visible(wanted, position);
    if (!Collector::kSeeksNearest && first_place_ > tile.first_place) {
      wanted &= ~first_bits(first_place_ - tile.first_place);
    }
    tile.wanted = wanted;
    if (!wanted) return;
    tree_->prefetch_rows(position, tile.count);
    collector_.offer(tile);
  }

  KD_NOINLINE Verdict verdict(int tier, u64 parent) {
    screen_->waste(kTestsForAVerdict);
    return screen_->verdict(forest_.holder(segment_), screened_query_, tier, parent, wasted_);
  }

  // Where few pass, testing a run of slots in order is quicker than finding one's way among them.
  bool has_none_passing(int tier, u64 parent) {
    if (verdict(tier, parent) == Verdict::kNone) return true;
    const u64 begin = tree_->group_start(tier, parent), end = tree_->group_start(tier, parent + 1);
    if (end - begin > std::min(Screen::kMostTestedInOrder, wasted_ / 4)) return false;
    pacer_.step((end - begin) / Tile::kPoints);
    if (screen_->any_pass(forest_.holder(segment_), screened_query_, begin, end)) return false;
    wasted_ += end - begin, screen_->waste(end - begin);
    return true;
  }

  bool has_none_passing(const Leaf& leaf) {
    for (u64 done = 0; done < leaf.count; done += Tile::kPoints) {
      if (passing(leaf.begin + done, std::min<u64>(Tile::kPoints, leaf.count - done))) return false;
      if (done) pace();
    }
    wasted_ += leaf.count, screen_->waste(leaf.count);
    return true;
  }

  KD_INLINE u64 passing(u64 position, size_t count) {
    if (screened_place_ != segment_start_ + position || screened_count_ < count) {
      screened_bits_ = screen_->passing(forest_.holder(segment_), screened_query_, position, count);
      screened_place_ = segment_start_ + position, screened_count_ = count;
    }
    return screened_bits_;
  }

  KD_NOINLINE u64 visible(u64 wanted, u64 first_position) {
    if (tree_->live) wanted &= tree_->live.from(first_position);
    if (screen_ && wanted) wanted &= passing(first_position, highest_bit(wanted) + 1);
    if (!mask_) return wanted;
    if (mask_allowance_ < u64(count_bits(wanted))) throw CostlyMask{};
    mask_allowance_ -= count_bits(wanted);
    for (u64 rest = wanted; rest; rest &= rest - 1) {
      const int i = lowest_bit(rest);
      wanted ^= u64{mask_.hides(tree_->clamped_row(first_position + i))} << i;
    }
    return wanted;
  }

  const Forest& forest_;
  const Metric metric_;
  const Mask mask_;
  u64 mask_allowance_;
  Screen* const screen_;
  u64 screened_query_ = 0, wasted_ = 0;
  u64 screened_place_ = kNoPlace, screened_count_ = 0, screened_bits_ = 0;  // of the last tile
  Collector& collector_;
  LeafReader& leaves_;
  Pacer pacer_;
  u32 segment_ = kNoSegment;
  const Tree* tree_ = nullptr;
  u64 segment_start_ = 0;
  bool is_filtered_ = false, may_skip_ = false;
  const bool is_single_ = forest_.snapshot.is_single();
  const double* query_ = nullptr;
  OverlayLeaves overlays_;
  u64 first_place_ = 0, first_leaf_ = 0;
};

}  // namespace kd
