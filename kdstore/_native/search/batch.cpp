#include "search/batch.hpp"

#include <utility>

#include "base/counting_sort.hpp"

namespace kd {
namespace {

// Fewer queries share too little to repay ordering, and on a cold file it would read the splits.
constexpr size_t kOrderedBatch = 256;

// How far a sweep reads ahead: enough to cover most neighbouring leaves, well within the L2 cache.
constexpr size_t kLeadBytes = 128 << 10;

// With more, a query seldom stays within one group of leaves.
constexpr int kMostOverlaidDims = 3;

constexpr size_t kOrderingSlice = 1 << 14;
constexpr size_t kTasksPerThread = 16, kMostQueriesPerTask = 2048;

// Completes entries that have a segment and an index with the leaf. Many queries descend in step,
// so that their loads overlap and no branch is taken.
template <class T>
void find_leaves(const Tree& tree, QueryRows rows, int segment_bits, u64* entries, size_t count) {
  constexpr size_t kAbreast = 16;
  for (size_t first = 0; first < count; first += kAbreast) {
    const double* points[kAbreast];
    u64 nodes[kAbreast];
    for (size_t i = 0; i < kAbreast; ++i) {
      const u64 index = entries[std::min(first + i, count - 1)] % Batch::kMaxQueries;
      points[i] = rows.values + index * rows.stride;
      nodes[i] = 1;
    }
    for (int level = 0; level < tree.depth; ++level) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kAbreast; ++i) nodes[i] = tree.child_towards<T>(points[i], nodes[i]);
    }
    for (size_t i = 0; i < kAbreast && first + i < count; ++i) {
      entries[first + i] |= nodes[i] << 1 << (63 - tree.depth) >> segment_bits;
    }
  }
}

// Returns how many entries have each value of their leading bits.
std::vector<u32> sort_by_leading_bits(Buffer<u64>& entries, size_t count, int bits, Job& job) {
  Buffer<u64> sorted(count);
  const u64* from = entries.get();
  std::vector<u32> sizes = counting_sort(
      count, size_t{1} << bits, [from, bits](size_t i) { return from[i] >> (64 - bits); },
      [from, to = sorted.get()](size_t i, size_t slot) { to[slot] = from[i]; }, job);
  entries = std::move(sorted);
  return sizes;
}

}  // namespace

bool Batch::orders(size_t queries, const Tree& tree) {
  // A copy must first fetch all its splits, which for so many leaves take 40 kilobytes.
  constexpr u64 kMostLeavesForEach = 4096;
  return queries >= kOrderedBatch &&
         (!tree.blocks.origin || queries >= tree.leaves() / kMostLeavesForEach);
}

Batch::Batch(const Forest& forest, QueryRows rows, u64 hits_each, Job& job)
    : forest_(forest), rows_(rows), size_(rows.count) {
  const Snapshot& snapshot = forest.snapshot;
  if (size_ < kOrderedBatch || !snapshot.live_count()) {
    if (snapshot.is_single()) forest.expect(0, size_, size_ * hits_each);
    return;
  }
  order_ = Buffer<u64>(size_);
  std::vector<u32> shares = {u32(size_)};
  if (!snapshot.is_single()) segment_bits_ = 32 - __builtin_clz(snapshot.size() - 1);
  job.for_each_slice(size_, 4 * kOrderingSlice / (segment_bits_ + 1), [&](size_t i, size_t end) {
    for (; i < end; ++i) {
      const double* point = rows.values + i * rows.stride;
      const u64 segment = segment_bits_ ? forest.directory().nearest_segment(point) : 0;
      order_[i] = segment << 1 << (63 - segment_bits_) | i;
    }
  });
  if (segment_bits_) shares = sort_by_leading_bits(order_, size_, segment_bits_, job);
  depths_.resize(shares.size());
  u64 leaves = 0;
  for (u32 segment = 0; segment < shares.size(); ++segment) {
    if (!shares[segment]) continue;
    job.poll();
    if (!orders(size_, forest.enter(segment))) {
      order_ = Buffer<u64>();
      return;
    }
    forest.enter(segment).check_copied_splits();
    forest.expect(segment, shares[segment], shares[segment] * hits_each);
    depths_[segment] = forest.enter(segment).depth;
    leaves += forest.enter(segment).leaves();
  }
  lead_bytes_ = size_ >= leaves / 2 ? kLeadBytes : 0;
  same_leaf_mask_ = first_bits(std::min(3, highest_bit(size_ / leaves | 1)));
  order(job);
  if (hits_each && segment_bits_ && order_.get() && forest.dims() <= kMostOverlaidDims)
    find_overlays(job);
}

void Batch::find_overlays(Job& job) {
  constexpr size_t kSampled = 16, kMostOverlays = 6;
  std::vector<u32> entered;
  for (size_t i = 0; i < kSampled; ++i) {
    const Query query = unpack(order_[size_ * i / kSampled]);
    forest_.directory().for_each_holding(query.values, [&](u32 segment) {
      if (segment != query.segment) entered.push_back(segment);
    });
  }
  std::sort(entered.begin(), entered.end());
  for (auto first = entered.begin(); first != entered.end() && overlays_.size() < kMostOverlays;) {
    const u32 segment = *first;
    const auto last = std::upper_bound(first, entered.end(), segment);
    if (2 * size_t(last - std::exchange(first, last)) < kSampled) continue;
    const Tree& tree = forest_.enter(segment);
    if (tree.depth + kIndexBits > 64 || !orders(size_, tree)) continue;
    tree.check_copied_splits();
    overlays_.push_back({segment, &tree, Buffer<u64>(size_)});
    u64* entries = overlays_.back().leaves.get();
    job.for_each_slice(size_, kOrderingSlice, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) entries[i] = order_[i] % kMaxQueries;
      tree.with_coordinate_type([&](auto type) {
        find_leaves<decltype(type)>(tree, rows_, 0, entries + begin, end - begin);
      });
    });
  }
}

void Batch::order(Job& job) {
  const int deepest = segment_bits_ + *std::max_element(depths_.begin(), depths_.end());
  if (deepest + kIndexBits > 64) {
    order_ = Buffer<u64>();
    return;
  }
  job.for_each_slice(size_, kOrderingSlice, [&](size_t begin, size_t end) {
    for (u64 *first = &order_[begin], *last = &order_[0] + end; first < last;) {
      const u32 segment = unpack(*first).segment;
      u64* next =
          std::partition_point(first, last, [&](u64 x) { return unpack(x).segment == segment; });
      const Tree& tree = forest_.enter(segment);
      tree.with_coordinate_type([&](auto type) {
        find_leaves<decltype(type)>(tree, rows_, segment_bits_, first, next - first);
      });
      first = next;
    }
  });
  // The leading bits order the batch well enough, and keep the counts in cache.
  const int bits = std::min({deepest, 15, 64 - __builtin_clzll(size_)});
  if (bits > segment_bits_) sort_by_leading_bits(order_, size_, bits, job);
}

Batch::Batch(const Forest& source) : forest_(source), segment_starts_{0} {
  source.expect_to_read_all();
  for (u32 segment = 0; segment < source.snapshot.size(); ++segment) {
    if (source.snapshot.live_count(segment)) size_ += source.enter(segment).count;
    segment_starts_.push_back(size_);
  }
}

void Batch::share(Job& job, Callback<void(Tasks&)> work) const {
  const size_t least = job.workers() == 1 ? 1 : std::min(size_, kTasksPerThread * job.workers());
  job.run_alone_at_first(std::max(least, size_ / kMostQueriesPerTask), work);
}

void Batch::move_to(u32 segment, Cursor& cursor) const {
  const Tree& tree = forest_.enter(segment);
  cursor.segment = segment, cursor.tree = &tree, cursor.leaf = cursor.swept = 0;
  cursor.point_bytes = tree.dims * tree.coordinate_bytes();
  cursor.leaf_bytes = std::min<size_t>(1024, ((tree.count >> tree.depth) + 1) * cursor.point_bytes);
  if (tree.encoded) cursor.leaf_bytes /= 2;
}

// A thread's indices rise.
bool Batch::read_stored(u64 index, Cursor& cursor, Query& query) const {
  if (!cursor.tree || index >= segment_starts_[cursor.segment + 1]) {
    const auto after = std::upper_bound(segment_starts_.begin(), segment_starts_.end(), index);
    move_to(after - segment_starts_.begin() - 1, cursor);
    cursor.point.resize(cursor.tree->dims);
  }
  const Tree& tree = *cursor.tree;
  const u64 position = index - segment_starts_[cursor.segment];
  if (!tree.is_live(position)) return false;
  if (tree.leaf_start(cursor.leaf + 1) <= position) cursor.leaf = tree.leaf_holding(position);
  cursor.reader.copy_point(tree, tree.leaf_at(cursor.leaf), position, cursor.point.data());
  const u64 place = first_place_in(cursor.segment) + position;
  query = {cursor.point.data(), index, cursor.segment, cursor.leaf, place};
  return true;
}

}  // namespace kd
