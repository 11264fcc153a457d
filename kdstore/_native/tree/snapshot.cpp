#include "tree/snapshot.hpp"

#include <numeric>

#include "tree/coordinates.hpp"

namespace kd {

Snapshot::Snapshot(Geometry geometry, u64 n, const Segment& only)
    : geometry(std::move(geometry)),
      n(n),
      live_counts_{only.live_count},
      live_count_(only.live_count),
      segments_(only),
      extreme_(only.extreme) {}

Snapshot::Snapshot(Geometry space, u64 n, std::vector<u64> live_counts,
                   const double* searched_boxes, const double* own_boxes, Opener open)
    : geometry(std::move(space)),
      n(n),
      live_counts_(std::move(live_counts)),
      live_count_(std::accumulate(live_counts_.begin(), live_counts_.end(), u64{0})),
      segments_(live_counts_.size(), [this, open = std::move(open)](u32 number) {
        const Segment* segment = open(number);
        if (segment->extreme) extreme_ = true;
        return segment;
      }) {
  if (is_single()) return;
  searched_ = Directory(geometry.dims(), searched_boxes, live_counts_);
  if (geometry.sphere_radius) own_ = Directory(geometry.m, own_boxes, live_counts_);
  const size_t values = 2 * geometry.dims();
  for (u32 i = 0; i < size(); ++i) {
    if (live_count(i) && worst_magnitude(searched_boxes + i * values, values)) extreme_ = true;
  }
}

double Snapshot::flag_bytes() const {
  double bytes = n / 8;
  for (u32 i = 0; i < size(); ++i) bytes += kd::flag_bytes(open(i));
  return bytes;
}

std::unique_ptr<Snapshot> Snapshot::with_only(KeptRows kept,
                                              Callback<void(u32, u64, u64, u64*)> hide,
                                              Footprint& footprint, Job& job) const {
  const size_t searched_values = 2 * geometry.dims(), own_values = 2 * geometry.m;
  std::vector<double> searched_boxes(size() * searched_values), own_boxes(size() * own_values);
  std::vector<u64> live_counts;
  const auto parts = std::make_shared<std::vector<Segment>>();
  parts->reserve(size());
  for (u32 i = 0; i < size(); ++i) {
    job.poll();
    const Segment& whole = open(i);
    footprint.add(whole.body);
    FetchList::fetch_all([&](FetchList& list) {
      for (const Tree* tree : {&whole.searched, &whole.own}) tree->want_all(list);
    });
    footprint.read_in_bulk(whole.body);
    const auto hide_own = [&](u64 first, u64 end, u64* dead) { hide(i, first, end, dead); };
    const Segment& part = parts->emplace_back(kd::with_only(whole, kept, hide_own, job));
    live_counts.push_back(part.live_count);
    part.searched.read_extent(&searched_boxes[i * searched_values]);
    part.own.read_extent(&own_boxes[i * own_values]);
  }
  auto snapshot =
      std::make_unique<Snapshot>(geometry, n, std::move(live_counts), searched_boxes.data(),
                                 own_boxes.data(), [parts](u32 i) { return &(*parts)[i]; });
  for (u32 i = 0; i < size(); ++i) snapshot->open(i);
  return snapshot;
}

}  // namespace kd
