#include "search/prefetch.hpp"

#include <map>
#include <queue>

#include "search/metrics.hpp"

namespace kd {
namespace {

// One round trip gets so many tiers below a node, which for a few axes take tens of kilobytes.
constexpr int kTiersAtOnce = 3;

// From so many queries, such a subtree is fetched whole: their gaps would hardly repay requests.
constexpr size_t kManyQueries = 2048;

// Each miss multiplies the neighbours planned for. Only a condition or a mask can need any number.
constexpr double kWidening = 4;
constexpr unsigned kMostWidenings = 4;

// Runs of one tree's leaves.
class Runs {
 public:
  void add(u64 first, u64 end) {
    if (runs_.empty() || runs_.back() != std::pair(first, end)) runs_.emplace_back(first, end);
  }

  // Half of a tree stands for all of it, which needs no round trips for its directories.
  const std::vector<std::pair<u64, u64>>& merged(u64 leaves) {
    std::sort(runs_.begin(), runs_.end());
    u64 count = 0, covered = 0;
    for (const auto& [first, end] : runs_) {
      if (count && first <= runs_[count - 1].second) {
        runs_[count - 1].second = std::max(runs_[count - 1].second, end);
      } else {
        runs_[count++] = {first, end};
      }
    }
    runs_.resize(count);
    for (const auto& [first, end] : runs_) covered += end - first;
    if (2 * covered >= leaves) runs_ = {{0, leaves}};
    return runs_;
  }

 private:
  std::vector<std::pair<u64, u64>> runs_;
};

// The least distance within which some boxes are known to hold k points.
class Bound {
 public:
  void reset(double k) { k_ = k, points_ = 0, boxes_ = {}; }
  double distance() const { return k_ && points_ >= k_ ? boxes_.top().first : kInfinity; }

  void add(double far, u64 points) {
    if (!k_) return;
    boxes_.emplace(far, points), points_ += points;
    while (points_ - boxes_.top().second >= k_) points_ -= boxes_.top().second, boxes_.pop();
  }

 private:
  double k_ = 0;
  u64 points_ = 0;
  std::priority_queue<std::pair<double, u64>> boxes_;
};

void for_each_tested(const Forest& forest, u32 segment, Callback<void(const Column&)> visit) {
  if (!forest.hiding.filter) return;
  for (const KeySource& source : forest.hiding.filter->sources) {
    if (source.columns) visit(source.columns->open(segment));
  }
}

void want_leaves(const Forest& forest, u32 segment, u64 first, u64 end, Depth depth,
                 FetchList& list) {
  const Tree& tree = forest.enter(segment);
  tree.want_boxes(first, end, tree.leaf_tier, list);
  tree.want_leaves(first, end, depth, list);
  const u64 first_slot = tree.leaf_start(first), end_slot = tree.leaf_start(end);
  const bool is_widened = forest.outlook->misses > 1;
  if (is_widened || end - first == tree.leaves()) tree.want_least_rows(first, end, list);
  for_each_tested(forest, segment, [&](const Column& column) {
    column.want(first_slot, end_slot, depth, list);
    for (int tier = 0; tier <= (is_widened ? tree.leaf_tier : 0); ++tier) {
      const auto [first_group, end_group] = tree.groups_over(tier, first, end);
      column.want_summaries(tree.summary_of(tier, first_group), tree.summary_of(tier, end_group),
                            list);
    }
  });
  const Reach& reach = *forest.outlook->reach;
  if (!reach.columns) return;
  for (const Shelf<Column>* shelf : *reach.columns) {
    // Few of these rows will be in the answer, so large values wait until it is known.
    const Column& column = shelf->open(segment);
    const bool waits = reach.k && !reach.is_everywhere && column.has_large_values();
    if (!waits) column.want(first_slot, end_slot, depth, list);
  }
}

class Walk {
 public:
  Walk(const Forest& forest, QueryRows rows, int pieces, FetchList& list)
      : forest_(forest),
        geometry_(forest.snapshot.geometry),
        reach_(*forest.outlook->reach),
        rows_(rows),
        pieces_(pieces),
        dims_(forest.dims()),
        is_hiding_(forest.hiding.filter || forest.hiding.mask),
        list_(list) {
    const unsigned widenings = forest.outlook->misses - 1;
    k_ = reach_.k *
         std::pow(kWidening, is_hiding_ ? widenings : std::min(widenings, kMostWidenings));
  }

  // Returns whether it had every box and split that it asked for.
  bool run(Job& job) {
    const Snapshot& snapshot = forest_.snapshot;
    const Scale scale({2, nullptr, geometry_.sphere_radius, false});
    // In many dimensions each query comes near most leaves, and the walk would be the longest part.
    const u64 most_visits = kManyQueries * kLanes + snapshot.live_count() / 16;
    found_.clear(), is_complete_ = true, visits_ = 0;
    Pacer pacer(job);
    for (size_t i = 0; i < rows_.count && visits_ < most_visits; ++i, pacer.step(16)) {
      query_ = rows_.values + i * rows_.stride;
      radius_ = reach_.radii ? reach_.radii[(rows_.first + i) * reach_.radius_stride] : kLargest;
      if (geometry_.sphere_radius && !pieces_ && radius_ >= 0 && radius_ < kLargest) {
        radius_ = std::sqrt(scale.limit(radius_));
      }
      radius_ = Scale::past_ties(radius_);
      bound_.reset(k_);
      snapshot.is_single() ? visit_segment(0) : visit_entries(0);
    }
    for (auto& [segment, runs] : found_) {
      if (visits_ >= most_visits) runs.values.add(0, forest_.enter(segment).leaves());
    }
    return is_complete_;
  }

  void want_what_it_found() {
    for (auto& [segment, runs] : found_) {
      const u64 leaves = forest_.enter(segment).leaves();
      for (const auto& [first, end] : runs.directories.merged(leaves)) {
        want_leaves(forest_, segment, first, end, Depth::kDirectory, list_);
      }
      for (const auto& [first, end] : runs.values.merged(leaves)) {
        want_leaves(forest_, segment, first, end, Depth::kValues, list_);
      }
    }
  }

 private:
  struct Found {
    Runs directories, values;
    bool has_splits = false;
  };

  // A box as the query sees it.
  struct Sight {
    int lane;
    double near, far, diagonal;
  };
  struct Sights {
    Sight items[kLanes];
    int count = 0;
  };

  double joined(double so_far, double gap) const {
    if (reach_.p == 2) return so_far + gap * gap;
    return reach_.p == kInfinity ? std::max(so_far, gap) : so_far + std::pow(gap, reach_.p);
  }
  double root(double sum) const {
    if (reach_.p == 2) return std::sqrt(sum);
    return reach_.p == kInfinity ? sum : std::pow(sum, 1 / reach_.p);
  }

  template <class T>
  Sight sight_from_point(const T* box, int lane) const {
    double near = 0, far = 0, diagonal = 0;
    for (int axis = 0; axis < dims_; ++axis, box += 2 * kLanes) {
      const double below = box[lane] - query_[axis], above = query_[axis] - box[kLanes + lane];
      double least = std::max({below, above, 0.0}), most = -std::min(below, above);
      if (!geometry_.periods.empty()) {
        const double period = geometry_.periods[axis];
        least = std::min(least, period - most), most = std::min(most, period / 2);
      }
      near = joined(near, least), far = joined(far, most);
      diagonal = joined(diagonal, double(box[kLanes + lane]) - box[lane]);
    }
    return {lane, root(near), root(far), root(diagonal)};
  }

  template <class T>
  Sight sight_from_box(const T* box, int lane) const {
    bool meets = true, holds = true;
    for (int axis = 0; axis < dims_; ++axis, box += 2 * kLanes) {
      bool meets_here = false, holds_here = false;
      for (int piece = 0; piece < pieces_; ++piece) {
        const double low = query_[2 * piece * dims_ + axis];
        const double high = query_[(2 * piece + 1) * dims_ + axis];
        meets_here |= low <= box[kLanes + lane] && box[lane] <= high;
        holds_here |= low <= box[lane] && box[kLanes + lane] <= high;
      }
      meets &= meets_here, holds &= holds_here;
    }
    return {lane, meets ? 0 : kInfinity, holds ? 0 : kInfinity, 0};
  }

  // Those within reach, nearest first, but for the lane that is `home`.
  template <class T>
  Sights sights_of(const T* boxes, unsigned lanes, int home) const {
    Sights sights;
    for (; lanes; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      Sight sight = pieces_ ? sight_from_box(boxes, lane) : sight_from_point(boxes, lane);
      if (lane == home) sight.near = -1;
      if (!is_within_reach(sight)) continue;
      int at = sights.count++;
      for (; at && sight.near < sights.items[at - 1].near; --at) {
        sights.items[at] = sights.items[at - 1];
      }
      sights.items[at] = sight;
    }
    return sights;
  }

  bool is_within_reach(const Sight& sight) const {
    return sight.near <= radius_ && sight.near < bound_.distance();
  }

  void visit_entries(u32 number) {
    const Directory& directory = forest_.directory();
    const Directory::Group& group = directory.group(number);
    const Sights sights = sights_of(directory.boxes(number), group.lanes, -1);
    for (int i = 0; i < sights.count && is_within_reach(sights.items[i]); ++i) {
      const Directory::Entry entry = group.entries[sights.items[i].lane];
      entry.is_segment ? visit_segment(entry.number) : visit_entries(entry.number);
    }
  }

  void visit_segment(u32 segment) {
    const auto [own, is_new] = found_.try_emplace(segment);
    tree_ = &forest_.enter(segment), runs_ = &own->second, home_ = kNoLeaf;
    last_tier_ = rows_.count < kManyQueries ? tree_->leaf_tier
                                            : std::max(tree_->leaf_tier - kTiersAtOnce, 0);
    last_tier_ = std::max(0, std::min(last_tier_, tree_->last_stored_tier()));
    const bool is_ordered = Batch::orders(rows_.count, *tree_);
    if (is_ordered && is_new) runs_->has_splits = tree_->want_splits(list_);
    // An ordered batch starts each nearest query in the leaf on its side of the splits.
    if (is_ordered && k_ && rows_.count < kManyQueries) {
      is_complete_ &= runs_->has_splits;
      if (runs_->has_splits) home_ = tree_->leaf_on_side_of(query_);
    }
    if (tree_->last_stored_tier() < 0) return runs_->values.add(0, tree_->leaves());
    if (!visit_children(0, 0)) want_subtree(0, 0, tree_->leaves());
  }

  // Returns false if their boxes have yet to be fetched.
  bool visit_children(int tier, u64 parent) {
    const void* boxes = tree_->peek_boxes(tree_->first_group[tier] + parent, list_);
    if (!boxes) return is_complete_ = false;
    visits_ += tier >= tree_->leaf_tier - 1;
    const int levels_below = tree_->depth - tree_->level_of(tier);
    const u64 home = home_ >> levels_below;
    const Sights sights = tree_->with_coordinate_type([&](auto type) {
      return sights_of(static_cast<const decltype(type)*>(boxes),
                       tier ? 0xFF : first_bits(tree_->nodes_in(0)),
                       home_ != kNoLeaf && home / kLanes == parent ? int(home % kLanes) : -1);
    });
    for (int i = 0; i < sights.count && is_within_reach(sights.items[i]); ++i) {
      const Sight& sight = sights.items[i];
      const u64 node = parent * kLanes + sight.lane, points = tree_->live_count(tier, node);
      const u64 first = node << levels_below, end = (node + 1) << levels_below;
      const bool is_inside = !k_ && sight.far <= radius_;
      if (is_inside && reach_.only_counts && !is_hiding_) continue;
      if (is_inside || tier == last_tier_) {
        runs_->values.add(first, end);
      } else if (visit_children(tier + 1, node)) {
        continue;
      } else {
        want_subtree(tier + 1, first, end);
      }
      if (k_ && points) bound_.add(likely_far(sight, points, end - first), points);
    }
    return true;
  }

  // How far the wanted number of points lie, if those in a box are spread evenly.
  double likely_far(const Sight& sight, u64 points, u64 leaves) const {
    const double share = std::max(k_ / points, 1.0 / leaves);
    if (share >= 1) return sight.far;
    const double side = sight.diagonal * std::pow(share, 1.0 / geometry_.m);
    return std::min(sight.far, std::max(sight.near, 0.0) + side);
  }

  void want_subtree(int first_tier, u64 first, u64 end) {
    const int last = first_tier + kTiersAtOnce - 1;
    if (last >= tree_->leaf_tier) return runs_->directories.add(first, end);
    tree_->want_boxes(first, end, last, list_);
  }

  const Forest& forest_;
  const Geometry& geometry_;
  const Reach& reach_;
  const QueryRows rows_;
  const int pieces_, dims_;
  const bool is_hiding_;
  FetchList& list_;
  double k_;

  std::map<u32, Found> found_;  // by segment
  bool is_complete_ = false;
  u64 visits_ = 0;

  const double* query_ = nullptr;
  double radius_ = 0;
  Bound bound_;

  const Tree* tree_ = nullptr;
  Found* runs_ = nullptr;
  int last_tier_ = 0;  // whose nodes are fetched whole
  u64 home_ = kNoLeaf;
};

}  // namespace

void prefetch_for(const Forest& forest, QueryRows rows, int pieces, Job& job) {
  if (!forest.snapshot.live_count()) return;
  FetchList list;
  Walk walk(forest, rows, pieces, list);
  bool is_complete = false;
  do {
    is_complete = is_complete || walk.run(job);
    walk.want_what_it_found();
  } while (list.fetch());
}

void prefetch_everything(const Forest& forest) {
  FetchList::fetch_all([&](FetchList& list) {
    for (u32 segment = 0; segment < forest.snapshot.size(); ++segment) {
      if (!forest.snapshot.live_count(segment)) continue;
      want_leaves(forest, segment, 0, forest.enter(segment).leaves(), Depth::kValues, list);
    }
  });
}

}  // namespace kd
