// DBSCAN, with no list of neighbours: core points are counted, linked, and then given their
// borders.
#pragma once

#include <optional>

#include "search/linking.hpp"

namespace kd {

// Its steps come in this order, and each may be a job of its own.
class Clustering {
 public:
  Clustering(const Forest& forest, const Space& space, double radius, Footprint& footprint);

  // A core point has at least so many within the radius, itself included.
  void find_cores(u64 least_samples, Job& job);
  void link_cores(Job& job);
  void attach_borders(Job& job);

  // Writes each row's cluster, numbered by their lowest core rows; -1 for any other row.
  void write_labels(u64 least_size, i64* labels, Job& job);

  u64 cores() const { return (cores_ ? *cores_ : forest_.snapshot).live_count(); }

 private:
  bool is_core(u64 number) const { return !cores_ || is_core_[number / 64] >> number % 64 & 1; }
  std::unique_ptr<Snapshot> flagged(bool as_core, Job& job) const;
  template <class Visit>
  void for_each_point(const i64* labels, Job& job, Visit visit) const;
  Forest forest_of(const Snapshot& part) const {
    return Forest(part, Coordinates::kSearched, footprint_, forest_.effort);
  }

  const Forest& forest_;
  const Space space_;
  const double radius_;
  Footprint& footprint_;
  const Numbering numbering_;
  DisjointSets sets_;
  Buffer<u64> is_core_;
  std::unique_ptr<Snapshot> cores_;  // null if all are
};

}  // namespace kd
