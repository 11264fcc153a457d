// A stable counting sort, shared between threads.
#pragma once

#include <utility>
#include <vector>

#include "base/basics.hpp"
#include "base/job.hpp"

namespace kd {

// Calls place(i, slot) for each i below `count`, with slots that group the items by bucket_of(i).
// Returns the size of each bucket. `count` fits 32 bits.
template <class BucketOf, class Place>
std::vector<u32> counting_sort(size_t count, size_t buckets, BucketOf bucket_of, Place place,
                               Job& job) {
  const size_t slice =
      std::max<size_t>(count / job.workers() + 1, std::max<size_t>(buckets, 1 << 14));
  const size_t slices = (count + slice - 1) / slice;
  std::vector<u32> cursors(slices * buckets), sizes(buckets);
  job.for_each_slice(count, slice, [&](size_t i, size_t end) {
    for (u32* counts = &cursors[i / slice * buckets]; i < end; ++i) ++counts[bucket_of(i)];
  });
  u32 total = 0;
  for (size_t bucket = 0; bucket < buckets; ++bucket) {
    for (size_t at = bucket; at < cursors.size(); at += buckets) {
      const u32 size = std::exchange(cursors[at], total);
      sizes[bucket] += size;
      total += size;
    }
  }
  job.for_each_slice(count, slice, [&](size_t i, size_t end) {
    for (u32* next = &cursors[i / slice * buckets]; i < end; ++i) place(i, next[bucket_of(i)]++);
  });
  return sizes;
}

}  // namespace kd
