#include "search/batch.hpp"

#include "base/counting_sort.hpp"

namespace kd {
namespace {

// Fewer queries share too little to repay ordering, and on a cold file it would read the splits.
constexpr size_t kOrderedBatch = 256;

// How far a sweep reads ahead: enough to cover most neighbouring leaves, well within the L2 cache.
constexpr size_t kLeadBytes = 128 << 10;

// Descends many queries in step, so that their loads overlap and no branch is taken.
template <class T>
void find_homes(const Tree& tree, Queries queries, size_t begin, size_t end, u64* entries) {
  constexpr size_t kAbreast = 16;
  for (size_t first = begin; first < end; first += kAbreast) {
    const double* points[kAbreast];
    u64 nodes[kAbreast];
    for (size_t i = 0; i < kAbreast; ++i) {
      points[i] = queries.values + std::min(first + i, end - 1) * queries.stride;
      nodes[i] = 1;
    }
    for (int level = 0; level < tree.depth; ++level) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kAbreast; ++i) nodes[i] = tree.child_towards<T>(points[i], nodes[i]);
    }
    for (size_t i = 0; i < kAbreast && first + i < end; ++i) {
      entries[first + i] = (nodes[i] - tree.leaves()) << Batch::kIndexBits | (first + i);
    }
  }
}

}  // namespace

Batch::Batch(const Tree& tree, Queries queries, Job& job)
    : tree_(tree), queries_(queries), units_(queries.values ? queries.count : tree.count) {
  units_per_task_ = std::clamp<size_t>(units_ / (16 * size_t(job.workers())), 1, 2048);
  point_bytes_ = tree.dims * tree.coordinate_bytes();
  leaf_bytes_ = std::min<size_t>(1024, ((tree.count >> tree.depth) + 1) * point_bytes_);
  lead_bytes_ = units_ >= tree.leaves() / 2 ? kLeadBytes : 0;
  if (!queries.values || units_ < kOrderedBatch || tree.depth + kIndexBits > 64) return;

  const Buffer<u64> entries(units_);
  job.for_each_slice(units_, 4096, [&](size_t begin, size_t end) {
    tree.with_coordinate_type(
        [&](auto type) { find_homes<decltype(type)>(tree, queries, begin, end, entries.get()); });
  });
  order_ = Buffer<u64>(units_);
  // The leading bits of the home leaf order the batch well enough, and keep the counts in cache.
  const int bits = std::min({tree.depth, 15, 64 - __builtin_clzll(units_)});
  const u64* unordered = entries.get();
  counting_sort(
      units_, size_t{1} << bits,
      [unordered, shift = kIndexBits + tree.depth - bits](size_t i) {
        return unordered[i] >> shift;
      },
      [unordered, ordered = order_.get()](size_t i, size_t slot) { ordered[slot] = unordered[i]; },
      job);
}

}  // namespace kd
