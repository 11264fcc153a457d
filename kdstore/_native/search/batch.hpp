// Feeds a batch of queries to threads in the tree's own order, so that each query finds in the
// cache most of what it needs: the last one has just read it.
#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "tree/tree.hpp"

namespace kd {

// Rows of `stride` doubles that each start with a point, or with no array the tree's own points.
struct Queries {
  const double* values = nullptr;
  size_t count = 0;
  size_t stride = 0;
};

struct Query {
  const double* values;
  u64 index;  // in the batch; for a stored point, its position
  u64 home;   // the leaf on its side of every split, or kNoLeaf
};

class Batch {
 public:
  static constexpr int kIndexBits = 20;
  static constexpr size_t kMaxQueries = size_t{1} << kIndexBits;

  Batch(const Tree& tree, Queries queries, Job& job);

  size_t size() const { return units_; }
  size_t task_count() const { return (units_ + units_per_task_ - 1) / units_per_task_; }

  // Calls answer(query) on this thread's share, and prepare(index) a few queries ahead.
  template <class Prepare, class Answer>
  KD_INLINE void run(Tasks& tasks, Prepare prepare, Answer answer) const {
    std::vector<double> stored(queries_.values ? 0 : tree_.dims);
    u64 swept = 0;
    for (size_t task; tasks.take(task);) {
      const size_t end = std::min(units_, (task + 1) * units_per_task_);
      u64 leaf = queries_.values ? 0 : tree_.leaf_holding(task * units_per_task_);
      for (size_t i = task * units_per_task_; i < end; ++i) {
        Query query;
        if (!queries_.values) {
          while (tree_.leaf_start(leaf + 1) <= i) ++leaf;
          tree_.open_leaf(leaf);
          tree_.copy_point(leaf, i, stored.data());
          query = {stored.data(), i, leaf};
        } else if (order_.get()) {
          if (i + kLookahead < units_) {
            const Query coming = unpack(order_[i + kLookahead]);
            __builtin_prefetch(coming.values);
            __builtin_prefetch(coming.values + tree_.dims - 1);
            read_ahead(coming.home, swept);
            prepare(coming.index);
          }
          query = unpack(order_[i]);
        } else {
          query = {queries_.values + i * queries_.stride, i, kNoLeaf};
        }
        answer(query);
      }
    }
  }

 private:
  static constexpr size_t kLookahead = 8;
  static constexpr size_t kGroupsAhead = 32;

  KD_INLINE Query unpack(u64 entry) const {
    const u64 index = entry % kMaxQueries;
    return {queries_.values + index * queries_.stride, index, entry >> kIndexBits};
  }

  // A dense batch sweeps the whole tree, so its points are fetched well ahead, where the coming
  // queries' neighbours are too. A sparse one fetches only each query's own leaf.
  KD_INLINE void read_ahead(u64 home, u64& swept) const {
    const u64 target = tree_.leaf_start(home) * point_bytes_ + lead_bytes_;
    u64 at = std::max(swept, target - lead_bytes_);
    const u64 end = std::min(target + leaf_bytes_, at + 2 * leaf_bytes_);
    for (; at < end; at += 64)
      __builtin_prefetch(static_cast<const char*>(tree_.points) + at, 0, 2);
    swept = at;
    tree_.prefetch_rows(tree_.leaf_start(home), tree_.count >> tree_.depth);
    if (lead_bytes_) {
      const u64 group = tree_.first_group[tree_.leaf_tier] + home / kLanes + kGroupsAhead;
      const char* boxes = static_cast<const char*>(tree_.boxes) + group * 2 * kLanes * point_bytes_;
      __builtin_prefetch(boxes + home % kLanes * 64, 0, 2);
    }
  }

  const Tree& tree_;
  const Queries queries_;
  size_t units_, units_per_task_;
  size_t point_bytes_, leaf_bytes_, lead_bytes_;
  Buffer<u64> order_;  // home leaf above index; absent for a small batch
};

}  // namespace kd
