#include "tree/places.hpp"

#include <numeric>

#include "tree/snapshot.hpp"

namespace kd {
namespace {

constexpr size_t kSlice = 1 << 14;

// Those that lie in none come last.
size_t bucket_of(u64 place, size_t segments) {
  return std::min<size_t>(segment_of(place), segments);
}

std::vector<u64> starts_of(const i64* counts, size_t segments) {
  std::vector<u64> starts(segments + 1);
  std::partial_sum(counts, counts + segments, starts.begin() + 1);
  return starts;
}

}  // namespace

std::vector<size_t> counts_by_segment(const u64* places, size_t count, size_t segments) {
  if (segments == 1) return {count};
  std::vector<size_t> counts(segments + 1);
  for (size_t i = 0; i < count; ++i) ++counts[bucket_of(places[i], segments)];
  counts.pop_back();
  return counts;
}

BySegment::BySegment(const u64* places, size_t count, size_t segments) {
  if (segments == 1) {
    only_ = {0, places, nullptr, count};
    return;
  }
  slots_.resize(count), origins_.resize(count);
  std::vector<size_t> cursors = counts_by_segment(places, count, segments);
  size_t start = 0;
  for (u32 segment = 0; segment < segments; ++segment) {
    const size_t size = std::exchange(cursors[segment], start);
    if (size) parts_.push_back({segment, &slots_[start], &origins_[start], size});
    start += size;
  }
  for (size_t i = 0; i < count; ++i) {
    const size_t segment = bucket_of(places[i], segments);
    if (segment == segments) continue;
    const size_t at = cursors[segment]++;
    slots_[at] = position_of(places[i]), origins_[at] = i;
  }
}

void BySegment::for_each(Callback<void(const SegmentSlots&)> visit) const {
  if (only_.count) visit(only_);
  for (const SegmentSlots& part : parts_) visit(part);
}

PlaceSet::PlaceSet(const i64* slot_counts, size_t segments)
    : starts_(starts_of(slot_counts, segments)), bits_(starts_.back()) {}

void PlaceSet::rank(const u64* places, size_t count, i64* ranks, Job& job) {
  job.for_each_slice(count, kSlice, [&](size_t i, size_t end) {
    for (const bool is_shared = job.workers() > 1; i < end; ++i) {
      const u64 start = starts_[bucket_of(places[i], starts_.size() - 1)];
      bits_.add(ranks[i] = std::min(start + position_of(places[i]), starts_.back()), is_shared);
    }
  });
  bits_.count();
  job.for_each_slice(count, kSlice, [&](size_t i, size_t end) {
    for (; i < end; ++i) ranks[i] = bits_.rank(ranks[i]);
  });
}

void PlaceSet::list(i64* places, Job& job) const {
  const size_t segments = starts_.size() - 1;
  job.for_each_slice(bits_.words().size(), kSlice / 8, [&](size_t word, size_t end) {
    for (size_t segment = 0, at = bits_.rank(64 * word); word < end; ++word) {
      for (u64 rest = bits_.words()[word]; rest; rest &= rest - 1) {
        const u64 number = 64 * word + lowest_bit(rest);
        while (segment < segments && number >= starts_[segment + 1]) ++segment;
        places[at++] =
            segment < segments ? first_place_in(segment) + number - starts_[segment] : kNoPlace;
      }
    }
  });
}

}  // namespace kd
