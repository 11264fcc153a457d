// Unites all points that chains of short steps link, by walking node against node. Two subtrees
// that are known to be in one set are passed over, so a wider radius costs no more.
#pragma once

#include "base/disjoint_sets.hpp"
#include "search/forest.hpp"
#include "search/scale.hpp"

namespace kd {

// Numbers the positions of all segments, each from a multiple of 64.
class Numbering {
 public:
  explicit Numbering(const Forest& forest) {
    for (u32 i = 0; i < forest.snapshot.size(); ++i) {
      starts_.push_back(starts_.back() + (forest.enter(i).count + 63) / 64 * 64);
    }
  }

  u64 size() const { return starts_.back(); }
  u64 start_of(u32 segment) const { return starts_[segment]; }
  u64 of(u64 place) const { return starts_[segment_of(place)] + position_of(place); }

 private:
  std::vector<u64> starts_{0};
};

// Puts each live point into a set, with all those within `radius` of it.
void link_points(const Forest& forest, const Space& space, double radius,
                 const Numbering& numbering, DisjointSets& sets, Job& job);

// Sets a bit for each point that has at least `least` within `radius` in its own leaf.
void flag_crowded(const Forest& forest, const Space& space, double radius, u64 least,
                  const Numbering& numbering, u64* bits, Job& job);

}  // namespace kd
