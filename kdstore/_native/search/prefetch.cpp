#include "search/prefetch.hpp"

#include <cmath>
#include <map>

#include "search/needs.hpp"

namespace kd {
namespace {

// One round trip gets so many tiers below a node, which for a few axes take tens of kilobytes.
constexpr int kTiersAtOnce = 3;

// From so many queries, such a subtree is fetched whole: their gaps would hardly repay requests.
constexpr size_t kManyQueries = 2048;

// Each miss multiplies the neighbours planned for. Only what hides rows can need any number.
constexpr double kWidening = 4;
constexpr unsigned kMostWidenings = 4;

// The share of rows that is taken to pass a filter before any has been tested. While it seems to
// be at least half of that, leaves are fetched without waiting for their tests.
constexpr double kFirstShare = 1.0 / 8;

class Walk {
 public:
  Walk(const Forest& forest, QueryRows rows, int pieces, FetchList& list)
      : forest_(forest),
        reach_(*forest.outlook->reach),
        rows_(rows),
        is_coarse_(rows.count >= kManyQueries),
        is_hiding_(forest.hiding.filter || forest.hiding.mask),
        list_(list),
        view_(forest.snapshot.geometry, forest.dims(), reach_, pieces),
        screen_(reach_.k && !is_coarse_ ? forest.new_screen(rows.first) : nullptr) {
    const bool is_blind = forest.hiding.mask || (is_hiding_ && !screen_);
    const unsigned widenings = forest.outlook->misses - 1;
    k_ = reach_.k *
         std::pow(kWidening, is_blind ? widenings + 1 : std::min(widenings, kMostWidenings));
  }

  // Returns whether it had all that it looked at, so that another walk would find no more.
  bool run(Job& job) {
    // In many dimensions each query comes near most leaves, and the walk would be the longest part.
    const u64 most_visits = kManyQueries * kLanes + forest_.snapshot.live_count() / 16;
    needs_.clear(), has_splits_.clear(), is_complete_ = true, visits_ = 0;
    Pacer pacer(job);
    for (size_t i = 0; i < rows_.count; ++i, pacer.step(16)) {
      share_ = kFirstShare, walk_from(i);
      if (screen_ && has_guessed_) share_ = (passed_ + 1) / (seen_ + 1 / kFirstShare), walk_from(i);
      if (visits_ > most_visits) {
        for (auto& [segment, needs] : needs_) needs.add_everything();
        return true;
      }
      if (is_coarse_ && i >= kManyQueries && !(i & (i - 1)) && needs_everything()) return true;
    }
    return is_complete_;
  }

  void want_what_it_found() {
    for (auto& [segment, needs] : needs_) needs.want(list_);
  }

 private:
  enum class Visit { kDone, kLacksBoxes, kLacksSummaries };

  bool needs_everything() {
    u64 points = 0;
    for (auto& [segment, needs] : needs_) {
      if (needs.are_everything()) points += forest_.snapshot.live_count(segment);
    }
    return points == forest_.snapshot.live_count();
  }

  void walk_from(size_t index) {
    index_ = index, query_ = rows_.values + index * rows_.stride;
    view_.move_to(query_, rows_.first + index, k_);
    seen_ = passed_ = wasted_ = 0, has_guessed_ = false;
    forest_.snapshot.is_single() ? visit_segment(0) : visit_entries(0);
  }

  void visit_entries(u32 number) {
    const Directory& directory = forest_.directory();
    const Directory::Group& group = directory.group(number);
    const Sights sights = view_.sights_of(directory.boxes(number), group.lanes);
    for (int i = 0; i < sights.count && view_.reaches(sights.items[i]); ++i) {
      const Directory::Entry entry = group.entries[sights.items[i].lane];
      entry.is_segment ? visit_segment(entry.number, &sights.items[i])
                       : visit_entries(entry.number);
    }
  }

  void visit_segment(u32 segment, const Sight* sight = nullptr) {
    segment_ = segment, tree_ = &forest_.enter(segment), home_ = kNoLeaf;
    own_ = &needs_.try_emplace(segment, forest_, segment).first->second;
    last_tier_ =
        std::min(is_coarse_ ? std::max(tree_->leaf_tier - kTiersAtOnce, 0) : tree_->leaf_tier,
                 tree_->last_stored_tier());
    if (Batch::orders(rows_.count, *tree_)) find_home();
    if (last_tier_ < 0) return own_->add_everything();
    if (visit_children(0, 0) == Visit::kDone) return;
    want_subtree(0, 0, tree_->leaves());
    if (sight) guess(*sight, forest_.snapshot.live_count(segment), tree_->leaves());
  }

  // An ordered batch starts each nearest query in the leaf on its side of the splits.
  void find_home() {
    const auto [known, is_new] = has_splits_.try_emplace(segment_);
    if (is_new) known->second = tree_->want_splits(list_);
    if (!k_ || is_coarse_) return;
    is_complete_ &= known->second;
    if (known->second) home_ = tree_->leaf_on_side_of(query_);
  }

  Visit visit_children(int tier, u64 parent) {
    const int levels_below = tree_->depth - tree_->level_of(tier);
    if (forest_.hiding.filter) {
      if (const std::optional<Visit> settled = consult_summaries(tier, parent)) return *settled;
    }
    const void* boxes = tree_->peek_boxes(tree_->first_group[tier] + parent, list_);
    if (!boxes) return is_complete_ = false, Visit::kLacksBoxes;
    visits_ += tier >= tree_->leaf_tier - 1;
    const u64 home = home_ >> levels_below;
    const Sights sights = tree_->with_coordinate_type([&](auto type) {
      return view_.sights_of(static_cast<const decltype(type)*>(boxes),
                             tier ? 0xFF : first_bits(tree_->nodes_in(0)),
                             home_ != kNoLeaf && home / kLanes == parent ? int(home % kLanes) : -1);
    });
    for (int i = 0; i < sights.count && view_.reaches(sights.items[i]); ++i) {
      const u64 node = parent * kLanes + sights.items[i].lane;
      visit(sights.items[i], tier, node, node << levels_below, (node + 1) << levels_below);
    }
    return Visit::kDone;
  }

  void visit(const Sight& sight, int tier, u64 node, u64 first, u64 end) {
    const u64 points = tree_->live_count(tier, node);
    if (view_.holds(sight) && reach_.only_counts && !is_hiding_) return;
    if (screen_ && tier == tree_->leaf_tier) return test_leaf(sight, tree_->leaf_at(node));
    if (view_.holds(sight) || tier == last_tier_) {
      own_->add(Needs::kLeaves, first, end);
      if (is_hiding_ && end - first > 1) own_->add(Needs::kSummaries, first, end);
      return view_.count(sight, points, end - first);
    }
    const Visit outcome = visit_children(tier + 1, node);
    if (outcome == Visit::kLacksBoxes) want_subtree(tier + 1, first, end);
    if (outcome != Visit::kDone) guess(sight, points, end - first);
  }

  void want_subtree(int first_tier, u64 first, u64 end) {
    const int last_tier = first_tier + kTiersAtOnce - 1;
    if (last_tier < tree_->leaf_tier) return tree_->want_boxes(first, end, last_tier, list_);
    own_->add(Needs::kSubtrees, first, end);
    if (screen_ && is_rare()) own_->add(Needs::kSummaries, first, end);
  }

  bool is_rare() const { return share_ < kFirstShare / 2; }

  // Counts points that have yet to be fetched.
  void guess(const Sight& sight, u64 points, u64 leaves) {
    has_guessed_ = true, is_complete_ = false, wasted_ += points;
    view_.count(sight, screen_ ? points * share_ : points, leaves);
  }

  // As the search does, it heeds all but the root's only once some tests have been in vain.
  std::optional<Visit> consult_summaries(int tier, u64 parent) {
    const u64 begin = tree_->group_start(tier, parent), end = tree_->group_start(tier, parent + 1);
    const bool is_heeded = !tier || (screen_ && wasted_ >= 2 * Screen::kWasteBeforeSummaries);
    const bool is_near = screen_ && tier && wasted_ >= Screen::kWasteBeforeSummaries / 2;
    if (!is_heeded && !is_near) return {};
    Verdict verdict = Verdict::kSome;
    const bool is_known =
        own_->want_summaries(tier, parent, list_) && screen_ && list_.attempt([&] {
          verdict = screen_->verdict(forest_.holder(segment_), index_, tier, parent, wasted_);
        });
    is_complete_ &= is_known || !screen_;
    if (is_heeded && verdict == Verdict::kNone) return seen_ += end - begin, Visit::kDone;
    if (!is_known && tier && is_rare() && end - begin > Screen::kMostTestedInOrder) {
      return Visit::kLacksSummaries;
    }
    if (screen_ && begin < end && end - begin <= Screen::kMostTestedInOrder) {
      own_->add(Needs::kTested, tree_->leaf_holding(begin), tree_->leaf_holding(end - 1) + 1);
    }
    return {};
  }

  void test_leaf(const Sight& sight, const Leaf& leaf) {
    u64 passing = 0;
    const bool is_known = list_.attempt([&] {
      for (u64 at = leaf.begin, end = at + leaf.count; at < end; at += 64) {
        const u64 bits =
            screen_->passing(forest_.holder(segment_), index_, at, std::min<u64>(64, end - at));
        passing += count_bits(tree_->live ? bits & tree_->live.from(at) : bits);
        if (bits) own_->add(Needs::kLeaves, leaf.number, leaf.number + 1);
      }
    });
    if (is_known) {
      seen_ += leaf.count, passed_ += passing, wasted_ += passing ? 0 : leaf.count;
      return view_.count(sight, passing, 1);
    }
    own_->add(is_rare() ? Needs::kTested : Needs::kLeaves, leaf.number, leaf.number + 1);
    guess(sight, leaf.count, 1);
  }

  const Forest& forest_;
  const Reach& reach_;
  const QueryRows rows_;
  const bool is_coarse_, is_hiding_;
  FetchList& list_;
  Viewpoint view_;
  const std::unique_ptr<Screen> screen_;  // for a few nearest queries under a filter
  double k_;

  std::map<u32, Needs> needs_;  // by segment
  std::map<u32, bool> has_splits_;
  bool is_complete_ = false;
  u64 visits_ = 0;

  // Of the present query.
  size_t index_ = 0;
  const double* query_ = nullptr;
  double share_ = 1, seen_ = 0, passed_ = 0;
  u64 wasted_ = 0;
  bool has_guessed_ = false;

  // Of the present segment.
  u32 segment_ = 0;
  const Tree* tree_ = nullptr;
  Needs* own_ = nullptr;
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

void prefetch_for(const Forest& forest, const Forest& source, Job& job) {
  if (source.snapshot.live_count() > Batch::kMaxQueries) return prefetch_everything(forest);
  const Batch stored(source);
  std::vector<double> points;
  Tasks all(1);
  stored.run(
      all, job, [](u64) {},
      [&](const Query& query) {
        points.insert(points.end(), query.values, query.values + source.dims());
      });
  const size_t dims = source.dims();
  prefetch_for(forest, {points.data(), points.size() / dims, dims, 0}, 0, job);
}

void prefetch_everything(const Forest& forest) {
  FetchList::fetch_all([&](FetchList& list) {
    for (u32 segment = 0; segment < forest.snapshot.size(); ++segment) {
      if (!forest.snapshot.live_count(segment)) continue;
      Needs needs(forest, segment);
      needs.add_everything(), needs.want(list);
    }
  });
}

}  // namespace kd
