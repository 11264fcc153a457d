// Feeds a batch of queries to threads in the tree's own order, so that each query finds in the
// cache most of what it needs: the last one has just read it.
#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "search/forest.hpp"
#include "search/overlays.hpp"
#include "tree/leaf_reader.hpp"

namespace kd {

// Rows of `stride` doubles that each start with a point.
struct QueryRows {
  const double* values;
  size_t count;
  size_t stride;
  size_t first;  // its number among the call's queries
};

struct Query {
  const double* values;
  u64 index;    // in the batch
  u32 segment;  // the nearest, or kNoSegment; for a stored point, its own
  u64 leaf;     // the one there on its side of every split, or kNoLeaf
  u64 place;    // of a stored point; else kNoPlace
  OverlayLeaves overlays = {};
};

// Of its answer and its operands. A stored point's is its row.
KD_INLINE u64 line_of(const Forest& forest, const Query& query) {
  if (query.place == kNoPlace) return query.index;
  return forest.enter(segment_of(query.place)).clamped_row(position_of(query.place));
}

class Batch {
 public:
  static constexpr int kIndexBits = 20;
  static constexpr size_t kMaxQueries = size_t{1} << kIndexBits;

  // The caller's queries, to search `forest` with. Each is expected to find `hits_each`.
  Batch(const Forest& forest, QueryRows rows, u64 hits_each, Job& job);

  // The live points of `source`. An index counts the dead points before it too.
  explicit Batch(const Forest& source);

  // Whether so many queries repay being put in the order of a tree's leaves.
  static bool orders(size_t queries, const Tree& tree);

  const Forest& forest() const { return forest_; }
  size_t size() const { return size_; }
  size_t first() const { return rows_.first; }
  bool is_ordered() const { return order_.get(); }  // and then each query has its leaf
  bool is_stored() const { return !segment_starts_.empty(); }

  // Calls work(tasks) on each thread.
  void share(Job& job, Callback<void(Tasks&)> work) const;

  // Calls answer(query) on this thread's share, and prepare(index) a few queries ahead.
  template <class Prepare, class Answer>
  KD_INLINE void run(Tasks& tasks, Job& job, Prepare prepare, Answer answer) const {
    Cursor cursor;
    const size_t step = (size_ + tasks.count() - 1) / tasks.count();
    const u32 unordered_segment = forest_.snapshot.is_single() ? 0 : kNoSegment;
    for (size_t task; tasks.take(task);) {
      if (task) job.advance(step), job.poll();
      for (size_t i = task * step, end = std::min(size_, i + step); i < end; ++i) {
        Query query;
        if (order_.get()) {
          if (i + kLookahead < size_) {
            const Query coming = unpack(order_[i + kLookahead]);
            __builtin_prefetch(coming.values);
            __builtin_prefetch(coming.values + rows_.stride - 1);
            if (!(i & same_leaf_mask_)) read_ahead(coming, cursor);
            for (const Overlay& overlay : overlays_) overlay.prefetch(i + kLookahead);
            prepare(coming.index);
          }
          query = unpack(order_[i]);
          query.overlays = {&overlays_, i};
        } else if (!is_stored()) {
          query = {rows_.values + i * rows_.stride, i, unordered_segment, kNoLeaf, kNoPlace};
        } else if (!read_stored(i, cursor, query)) {
          continue;
        }
        answer(query);
      }
    }
  }

 private:
  static constexpr size_t kLookahead = 8;
  static constexpr size_t kGroupsAhead = 32;

  // Where one thread has got to.
  struct Cursor {
    u32 segment = kNoSegment;
    const Tree* tree = nullptr;
    u64 leaf = 0;
    std::uintptr_t swept = 0;  // the address up to which points have been fetched
    size_t point_bytes = 0, leaf_bytes = 0;
    std::vector<double> point;
    LeafReader reader;
  };

  void move_to(u32 segment, Cursor& cursor) const;
  bool read_stored(u64 index, Cursor& cursor, Query& query) const;
  void order(Job& job);
  void find_overlays(Job& job);

  // An entry is the segment, then the leaf as a fraction of its tree, then the index.
  KD_INLINE Query unpack(u64 entry) const {
    const u64 index = entry % kMaxQueries;
    const u32 segment = entry >> 1 >> (63 - segment_bits_);
    const u64 leaf = entry << segment_bits_ >> 1 >> (63 - depths_[segment]);
    return {rows_.values + index * rows_.stride, index, segment, leaf, kNoPlace};
  }

  // A dense batch sweeps the whole tree, so its points are fetched well ahead, where the coming
  // queries' neighbours are too. A sparse one fetches only each query's own leaf.
  KD_INLINE void read_ahead(const Query& coming, Cursor& cursor) const {
    if (KD_UNLIKELY(coming.segment != cursor.segment)) move_to(coming.segment, cursor);
    const Tree& tree = *cursor.tree;
    const Leaf leaf = tree.leaf_at(coming.leaf);
    const u8* own = tree.encoded
                        ? tree.encoded->first_byte(leaf)
                        : static_cast<const u8*>(tree.points) + leaf.begin * cursor.point_bytes;
    const auto first = reinterpret_cast<std::uintptr_t>(own);
    std::uintptr_t at = std::max(cursor.swept, first);
    const std::uintptr_t end =
        std::min(first + lead_bytes_ + cursor.leaf_bytes, at + 3 * cursor.leaf_bytes);
    for (; at < end; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    cursor.swept = at;
    tree.prefetch_rows(leaf.begin, leaf.count);
    if (lead_bytes_) {
      const u64 group = tree.first_group[tree.leaf_tier] + coming.leaf / kLanes + kGroupsAhead;
      const char* boxes =
          static_cast<const char*>(tree.boxes) + group * 2 * kLanes * cursor.point_bytes;
      __builtin_prefetch(boxes + coming.leaf % kLanes * 64, 0, 2);
    }
  }

  const Forest& forest_;
  const QueryRows rows_ = {};
  size_t size_ = 0;
  std::vector<u64> segment_starts_;  // of stored points, as indices

  Buffer<u64> order_;  // absent for a small batch
  int segment_bits_ = 0;
  std::vector<u8> depths_;  // of the segments that are some query's nearest
  size_t lead_bytes_ = 0;
  size_t same_leaf_mask_ = 0;  // one less than a run of queries that mostly share a leaf
  std::vector<Overlay> overlays_;
};

}  // namespace kd
