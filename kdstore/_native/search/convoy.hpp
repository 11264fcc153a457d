// In many dimensions a query may have to read much of the tree, and then waits on memory. Such
// queries cross the tree together, each searching a subtree while that is in the cache.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "search/batch.hpp"
#include "search/best.hpp"

namespace kd {

template <class T, class Metric, class Collector>
class Convoy {
 public:
  Convoy(const Goal& goal, const Metric& metric, const bool* hidden, size_t queries, Job& job)
      : goal_(goal), metric_(metric), hidden_(hidden), job_(job) {
    const Tree& tree = goal.tree;
    const u64 bytes = tree.count * tree.dims * sizeof(T);
    if (bytes < 4 * kCachedBytes || tree.leaf_tier == 0) return;
    // An approximate answer depends on the order of search, so it would depend on its company.
    if (goal.approximation != 1) return;
    while (tier_ < tree.leaf_tier && bytes / tree.nodes_in(tier_ - 1) > kCachedBytes) ++tier_;
    capacity_ = std::min({kMostMembers, kMostNeighbours / goal.k, queries / job.workers() / 2});
  }

  // A convoy gives up nearest-first order, so it forms only after several lone queries in a row
  // have gained little from that.
  KD_INLINE void note_lone_query(u64 leaves_scanned) {
    const bool thorough = leaves_scanned > goal_.tree.leaves() / kLeavesPerScan;
    thorough_in_a_row_ = thorough ? thorough_in_a_row_ + 1 : 0;
    forming_ = thorough_in_a_row_ >= 3 && capacity_ > 1;
  }
  bool forming() const { return forming_; }

  u64 queries_taken = 0;

  // Returns whether it is now full.
  KD_NOINLINE bool add(const Query& query) {
    if (size_ == members_.size()) members_.push_back(std::make_unique<Member>(*this));
    Member& member = *members_[size_++];
    ++queries_taken;
    member.point.assign(query.values, query.values + metric_.dims());
    member.index = query.index;
    // Its own subtree comes first, for a good bound.
    member.home =
        goal_.tree.template node_on_side_of<T>(query.values, goal_.tree.level_of(tier_ - 1));
    member.best.reset();
    search(member, member.home);
    return size_ == capacity_;
  }

  // Calls deliver(index, found) for each member, and disbands.
  template <class Deliver>
  KD_NOINLINE void travel(Deliver deliver) {
    if (!size_) return;
    // Members are mostly neighbours, so this order goes outwards from them all.
    const u64 centre = members_[size_ / 2]->home;
    for (u64 step = 0; step < goal_.tree.nodes_in(tier_ - 1); ++step) {
      job_.poll();
      for (size_t i = 0; i < size_; ++i) {
        Member& member = *members_[i];
        const u64 subtree = centre ^ step;
        if (subtree != member.home) search(member, subtree);
      }
    }
    for (size_t i = 0; i < size_; ++i) deliver(members_[i]->index, members_[i]->best.finish());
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
          search(convoy.goal_.tree, convoy.metric_, convoy.hidden_, best, convoy.job_) {}
    Collector best;
    Search<T, Metric, Collector> search;
    std::vector<double> point;
    u64 index = 0, home = 0;
  };

  // Each member paces only its own work, and all of theirs together could be long.
  KD_INLINE void search(Member& member, u64 subtree) {
    member.search.below(member.point.data(), tier_, subtree);
    if (std::exchange(member.search.leaves_scanned, 0)) job_.poll();
  }

  const Goal& goal_;
  const Metric& metric_;
  const bool* const hidden_;
  Job& job_;
  int tier_ = 1;  // a subtree is a group of this tier
  std::vector<std::unique_ptr<Member>> members_;
  size_t capacity_ = 0, size_ = 0;
  u64 thorough_in_a_row_ = 0;
  bool forming_ = false;
};

}  // namespace kd
