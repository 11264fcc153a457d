#include "search/reach.hpp"

#include "search/scale.hpp"

namespace kd {

void Viewpoint::move_to(const double* query, u64 line, double k) {
  query_ = query, k_ = k, points_ = 0;
  while (!counted_.empty()) counted_.pop();
  radius_ = reach_.radii ? reach_.radii[line * reach_.radius_stride] : kInfinity;
  if (geometry_.sphere_radius && radius_ >= 0 && radius_ < kInfinity) {
    radius_ = std::sqrt(Scale({2, nullptr, geometry_.sphere_radius}).limit(radius_));
  }
  radius_ = std::min(Scale::past_ties(radius_), kLargest);
}

void Viewpoint::count(const Sight& sight, double points, u64 leaves) {
  if (!k_ || !points) return;
  const double share = std::max(k_ / points, 1.0 / leaves);
  const double side = share < 1 ? sight.diagonal * std::pow(share, 1.0 / geometry_.m) : kInfinity;
  const double far = std::min(sight.far, std::max(sight.near, 0.0) + side);
  if (!(far >= 0)) return;  // as from boxes that are unchecked
  counted_.emplace(far, points), points_ += points;
  while (counted_.size() > 1 && points_ - counted_.top().second >= k_) {
    points_ -= counted_.top().second, counted_.pop();
  }
}

double Viewpoint::joined(double so_far, double gap) const {
  if (reach_.p == 2) return so_far + gap * gap;
  return reach_.p == kInfinity ? std::max(so_far, gap) : so_far + std::pow(gap, reach_.p);
}

double Viewpoint::root(double sum) const {
  if (reach_.p == 2) return std::sqrt(sum);
  return reach_.p == kInfinity ? sum : std::pow(sum, 1 / reach_.p);
}

template <class T>
Sight Viewpoint::sight_from_point(const T* box, int lane) const {
  double near = 0, far = 0, diagonal = 0;
  for (int axis = 0; axis < dims_; ++axis, box += 2 * kLanes) {
    const double below = box[lane] - query_[axis], above = query_[axis] - box[kLanes + lane];
    double least = std::max({below, above, 0.0}), most = -std::min(below, above);
    if (!geometry_.periods.empty()) {
      const double period = geometry_.periods[axis];
      least = std::min(least, period - most), most = std::min(most, period / 2);
    }
    near = joined(near, least), far = joined(far, most);
    diagonal = joined(diagonal, double(box[kLanes + lane]) - box[lane]);
  }
  return {lane, root(near), root(far), root(diagonal)};
}

template <class T>
Sight Viewpoint::sight_from_box(const T* box, int lane) const {
  bool meets = true, holds = true;
  for (int axis = 0; axis < dims_; ++axis, box += 2 * kLanes) {
    bool meets_here = false, holds_here = false;
    for (int piece = 0; piece < pieces_; ++piece) {
      const double low = query_[2 * piece * dims_ + axis];
      const double high = query_[(2 * piece + 1) * dims_ + axis];
      meets_here |= low <= box[kLanes + lane] && box[lane] <= high;
      holds_here |= low <= box[lane] && box[kLanes + lane] <= high;
    }
    meets &= meets_here, holds &= holds_here;
  }
  return {lane, meets ? 0 : kInfinity, holds ? 0 : kInfinity, 0};
}

template <class T>
Sights Viewpoint::sights_of(const T* boxes, unsigned lanes, int home) const {
  Sights sights;
  for (; lanes; lanes &= lanes - 1) {
    const int lane = lowest_bit(lanes);
    Sight sight = pieces_ ? sight_from_box(boxes, lane) : sight_from_point(boxes, lane);
    if (lane == home) sight.near = -1;
    if (!reaches(sight)) continue;
    int at = sights.count++;
    for (; at && sight.near < sights.items[at - 1].near; --at) {
      sights.items[at] = sights.items[at - 1];
    }
    sights.items[at] = sight;
  }
  return sights;
}

template Sights Viewpoint::sights_of(const float*, unsigned, int) const;
template Sights Viewpoint::sights_of(const double*, unsigned, int) const;

}  // namespace kd
