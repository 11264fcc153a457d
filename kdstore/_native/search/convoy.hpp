// In many dimensions a query may have to read much of the tree, and then waits on memory. Such
// queries cross the tree together, each searching a subtree while that is in the cache.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "search/batch.hpp"
#include "search/best.hpp"

namespace kd {

template <class Metric, class Collector>
class Convoy {
 public:
  Convoy(const Goal& goal, const Metric& metric, size_t queries, Job& job)
      : goal_(goal), forest_(goal.forest), metric_(metric), job_(job) {
    if (forest_.snapshot.live_count() * metric.dims() * sizeof(float) < 2 * kCachedBytes) return;
    // An approximate answer depends on the order of search, so it would depend on its company.
    if (goal.approximation != 1) return;
    capacity_ = std::min({kMostMembers, kMostNeighbours / goal.k, queries / job.workers() / 2});
  }

  // A convoy gives up nearest-first order, so it forms only after several lone queries in a row
  // have gained little from that.
  KD_INLINE void note_lone_query(const Query& query, u64 leaves_scanned) {
    if (capacity_ < 2) return;
    const Tree& tree = forest_.enter(home_segment(query));
    const bool thorough = leaves_scanned * kLeavesPerScan * (tree.count >> tree.depth) >
                          std::max(tree.count, forest_.snapshot.live_count());
    thorough_in_a_row_ = thorough ? thorough_in_a_row_ + 1 : 0;
    forming_ = thorough_in_a_row_ >= 3;
  }
  bool forming() const { return forming_; }

  u64 queries_taken = 0;

  // Returns whether it is now full.
  KD_NOINLINE bool add(const Query& query) {
    if (size_ == members_.size()) members_.push_back(std::make_unique<Member>(*this));
    Member& member = *members_[size_++];
    ++queries_taken;
    member.point.assign(query.values, query.values + metric_.dims());
    member.query = query;
    // Its own subtree comes first, for a good bound.
    member.query.segment = home_segment(query);
    const Tree& tree = forest_.enter(member.query.segment);
    const int tier = cached_tier(tree);
    member.home = tree.with_coordinate_type([&](auto type) {
      return tree.node_on_side_of<decltype(type)>(query.values, tier ? tree.level_of(tier - 1) : 0);
    });
    member.best.reset();
    search(member, member.query.segment, tier, member.home);
    return size_ == capacity_;
  }

  // Calls deliver(query, found) for each member, and disbands.
  template <class Deliver>
  KD_NOINLINE void travel(Deliver deliver) {
    if (!size_) return;
    // Members are mostly neighbours, so this order goes outwards from them all.
    const Member& centre = *members_[size_ / 2];
    const u32 segments = forest_.snapshot.size();
    for (u32 step = 0; step < 2 * segments; ++step) {
      const u32 segment = centre.query.segment ^ step;
      if (segment < segments && is_in_reach(segment)) cross(segment, step ? 0 : centre.home);
    }
    for (size_t i = 0; i < size_; ++i) deliver(members_[i]->query, members_[i]->best.finish());
    size_ = 0, forming_ = false;
  }

 private:
  static constexpr u64 kCachedBytes = 512 << 10;
  // For queries that scan fewer leaves, testing every subtree would cost more than it saves.
  static constexpr u64 kLeavesPerScan = 16;
  static constexpr size_t kMostMembers = 64;
  static constexpr size_t kMostNeighbours = 1 << 13;  // of all members, whose state must be cached

  struct Member {
    explicit Member(const Convoy& convoy)
        : best(convoy.goal_, convoy.job_),
          search(convoy.forest_, convoy.metric_, best, convoy.job_) {}
    Collector best;
    Search<Metric, Collector> search;
    std::vector<double> point;
    Query query;
    u64 home = 0;
  };

  // A subtree is a group of this tier.
  static int cached_tier(const Tree& tree) {
    u64 bytes = tree.count * tree.dims * tree.coordinate_bytes();
    int tier = 0;
    while (tier < tree.leaf_tier && bytes / subtrees(tree, tier) > kCachedBytes) ++tier;
    return tier;
  }
  static u64 subtrees(const Tree& tree, int tier) { return tier ? tree.nodes_in(tier - 1) : 1; }

  u32 home_segment(const Query& query) const {
    if (query.segment != kNoSegment) return query.segment;
    return forest_.directory().nearest_segment(query.values);
  }

  bool is_in_reach(u32 segment) const {
    if (forest_.snapshot.is_single()) return true;
    if (!forest_.snapshot.live_count(segment)) return false;
    const Directory::Slot slot = forest_.directory().slot_of(segment);
    const double* boxes = forest_.directory().boxes(slot.group);
    return std::any_of(members_.begin(), members_.begin() + size_, [&](const auto& member) {
      const double *point = member->point.data(), bound = member->best.bound();
      return (metric_.near_keys(point, point, boxes, bound) <= bound) >> slot.lane & 1;
    });
  }

  void cross(u32 segment, u64 first_subtree) {
    const Tree& tree = forest_.enter(segment);
    const int tier = cached_tier(tree);
    for (u64 step = 0; step < subtrees(tree, tier); ++step) {
      job_.poll();
      const u64 subtree = first_subtree ^ step;
      for (size_t i = 0; i < size_; ++i) {
        Member& member = *members_[i];
        if (segment == member.query.segment && subtree == member.home) continue;
        search(member, segment, tier, subtree);
      }
    }
  }

  // Each member paces only its own work, and all of theirs together could be long.
  KD_INLINE void search(Member& member, u32 segment, int tier, u64 subtree) {
    member.search.below(member.point.data(), segment, tier, subtree);
    if (std::exchange(member.search.leaves_scanned, 0)) job_.poll();
  }

  const Goal& goal_;
  const Forest& forest_;
  const Metric& metric_;
  Job& job_;
  std::vector<std::unique_ptr<Member>> members_;
  size_t capacity_ = 0, size_ = 0;
  u64 thorough_in_a_row_ = 0;
  bool forming_ = false;
};

}  // namespace kd
