#include "search/forest.hpp"

#include <cmath>

namespace kd {
namespace {

// About what readahead fetches around one query. A batch that would so cover a file gets it.
constexpr u64 kReadaheadBytes = 128 << 10;

// With fewer, the two system calls for each of many segments would show.
constexpr u64 kLeastBulkQueries = 64;

}  // namespace

Forest::Forest(const Snapshot& snapshot, Coordinates coordinates, Footprint& footprint,
               Effort& effort, const Hiding& hiding, const Outlook* outlook)
    : snapshot(snapshot),
      effort(effort),
      hiding(hiding),
      outlook(outlook),
      own_(coordinates == Coordinates::kOwn),
      footprint_(footprint) {
  if (snapshot.size() > 64) {
    many_entered_ = std::make_unique<std::atomic<u64>[]>(snapshot.size() / 64 + 1);
    entered_ = many_entered_.get();
  }
  // Even a call that searches nothing should notice that its one file is gone.
  if (snapshot.is_single()) enter_first(0);
  extreme_ = snapshot.is_extreme();
}

void Forest::enter_first(u32 number) const {
  const Segment& segment = snapshot.open(number);
  if (segment.extreme && !extreme_) throw NewlyExtreme{};
  const u64 bit = u64{1} << number % 64;
  if (!(entered_[number / 64].fetch_or(bit) & bit)) footprint_.add(segment.body);
}

void Forest::read_own_point(u64 place, double* out) const {
  if (place == kNoPlace) {
    std::fill_n(out, snapshot.geometry.m, std::nan(""));
  } else {
    snapshot.opened(segment_of(place)).own.read_point(position_of(place), out);
  }
}

void Forest::expect(u32 segment, u64 queries, u64 hits) const {
  if (!snapshot.is_single() && queries + hits / kLanes < kLeastBulkQueries) return;
  enter(segment);
  const Body& body = snapshot.opened(segment).body;
  const double hit_bytes =
      dims() * sizeof(double) * kLanes;  // each comes with its leaf's relatives
  if (queries * kReadaheadBytes + hits * hit_bytes >= body.size()) footprint_.read_in_bulk(body);
}

void Forest::expect_hits(u64 queries, u64 hits) const {
  if (hits < kLeastBulkQueries * kLanes) return;
  u64 points = 0;
  for (u32 i = 0; i < snapshot.size(); ++i) points += has_entered(i) ? snapshot.live_count(i) : 0;
  for (u32 i = 0; points && i < snapshot.size(); ++i) {
    const double share = double(snapshot.live_count(i)) / points;
    if (has_entered(i)) expect(i, queries * share, hits * share);
  }
}

void Forest::expect_to_read_all() const {
  FetchList::fetch_all([&](FetchList& list) {
    for (u32 segment = 0; segment < snapshot.size(); ++segment) {
      if (snapshot.live_count(segment)) enter(segment).want_all(list);
    }
  });
  for (u32 segment = 0; segment < snapshot.size(); ++segment) {
    if (!snapshot.live_count(segment)) continue;
    enter(segment);
    footprint_.read_in_bulk(snapshot.opened(segment).body);
  }
}

}  // namespace kd
