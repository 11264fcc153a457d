// What a query may need, as far as boxes alone can tell. It only guides fetching, so it is plain
// scalar code for every metric at once, and may round as it likes.
#pragma once

#include <queue>

#include "tree/columns.hpp"
#include "tree/snapshot.hpp"

namespace kd {

using Columns = std::vector<const Shelf<Column>*>;

// How far a call's queries reach, and what it reads there.
struct Reach {
  Reach& within(const double* own_radii, size_t stride, double norm) {
    return radii = own_radii, radius_stride = stride, p = norm, *this;
  }
  Reach& nearest(u64 count) { return k = count, *this; }
  Reach& reading(const Columns* own) { return columns = own, *this; }
  Reach& everywhere_if(bool is_so) { return is_everywhere = is_so, *this; }

  u64 k = 0;                      // 0 for all within the radius
  const double* radii = nullptr;  // null for any distance
  size_t radius_stride = 0;
  double p = 2;
  const Columns* columns = nullptr;  // that are read for what is found
  bool only_counts = false;
  bool is_everywhere = false;  // as from every stored point
};

// A box as a query sees it. A query that is itself a box sees distances of 0 or infinity.
struct Sight {
  int lane;
  double near, far, diagonal;
};

struct Sights {
  Sight items[kLanes];
  int count = 0;
};

// One query, and the distance within which its answer is so far known to lie.
class Viewpoint {
 public:
  // `pieces` is 0 for points, and for boxes as in a Region.
  Viewpoint(const Geometry& geometry, int dims, const Reach& reach, int pieces)
      : geometry_(geometry), reach_(reach), dims_(dims), pieces_(pieces) {}

  void move_to(const double* query, u64 line, double k);

  // Some lanes of a group that are within reach, nearest first but for the one that is `home`.
  template <class T>
  Sights sights_of(const T* boxes, unsigned lanes, int home = -1) const;

  bool reaches(const Sight& sight) const { return sight.near <= radius_ && sight.near < bound(); }
  bool holds(const Sight& sight) const { return !k_ && sight.far <= radius_; }

  // Counts a box's points towards k. In a box of many leaves, they are taken to be spread evenly.
  void count(const Sight& sight, double points, u64 leaves);

 private:
  double bound() const { return k_ && points_ >= k_ ? counted_.top().first : kInfinity; }
  double joined(double so_far, double gap) const;
  double root(double sum) const;

  template <class T>
  Sight sight_from_point(const T* box, int lane) const;
  template <class T>
  Sight sight_from_box(const T* box, int lane) const;

  const Geometry& geometry_;
  const Reach& reach_;
  const int dims_, pieces_;
  const double* query_ = nullptr;
  double radius_ = 0, k_ = 0, points_ = 0;
  std::priority_queue<std::pair<double, double>> counted_;  // how far, and how many points
};

}  // namespace kd
