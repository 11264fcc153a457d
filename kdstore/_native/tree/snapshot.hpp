// A tree, as programs know it: an unchanging list of segments.
#pragma once

#include <memory>
#include <vector>

#include "base/shelf.hpp"
#include "tree/directory.hpp"
#include "tree/segment.hpp"

namespace kd {

struct Geometry {
  int m;                        // of the caller's coordinates
  double sphere_radius;         // 0 if the space is flat
  int latitude_axis;            // on a sphere
  std::vector<double> periods;  // none, or one an axis; infinite where the axis is open

  int dims() const { return sphere_radius ? 3 : m; }  // as searched
};

// A stored point is known by its place: its segment's number above its position there.
// More points than this would not fit in a process's addresses, nor more segments in a manifest.
constexpr int kPositionBits = 44;
constexpr size_t kMaxSegments = (size_t{1} << (64 - kPositionBits)) - 1;
constexpr u32 kNoSegment = kMaxSegments;
constexpr u64 kNoPlace = ~u64{0};
KD_INLINE u64 first_place_in(u32 segment) { return u64{segment} << kPositionBits; }
KD_INLINE u32 segment_of(u64 place) { return place >> kPositionBits; }
KD_INLINE u64 position_of(u64 place) { return place & first_bits(kPositionBits); }

// Segments outlive the snapshots that list them, except those that `with_only` makes.
class Snapshot {
 public:
  using Opener = Shelf<Segment>::Opener;

  Snapshot(Geometry geometry, u64 n, const Segment& only);

  // Each of the boxes is [segment][low, high][axis].
  Snapshot(Geometry geometry, u64 n, std::vector<u64> live_counts, const double* searched_boxes,
           const double* own_boxes, Opener open);

  // It borrows from this one. `hide` gets a segment's number too.
  std::unique_ptr<Snapshot> with_only(KeptRows kept, Callback<void(u32, u64, u64, u64*)> hide,
                                      Footprint& footprint, Job& job) const;

  // The most memory that that takes. It opens every segment.
  double flag_bytes() const;

  u32 size() const { return live_counts_.size(); }
  bool is_single() const { return size() == 1; }  // and then has no directory
  u64 live_count() const { return live_count_; }
  u64 live_count(u32 segment) const { return live_counts_[segment]; }

  const Segment& open(u32 number) const { return segments_.open(number); }
  KD_INLINE const Segment& opened(u32 number) const { return segments_.opened(number); }

  // As far as is known: a segment that has yet to be opened may turn out to be.
  bool is_extreme() const { return extreme_.load(std::memory_order_relaxed); }

  const Directory& searched_directory() const { return searched_; }
  const Directory& own_directory() const { return geometry.sphere_radius ? own_ : searched_; }

  const Geometry geometry;
  const u64 n;  // above every row number; stands for a missing neighbour

 private:
  std::vector<u64> live_counts_;
  u64 live_count_;
  const Shelf<Segment> segments_;
  mutable std::atomic<bool> extreme_{false};
  Directory searched_, own_;
};

}  // namespace kd
