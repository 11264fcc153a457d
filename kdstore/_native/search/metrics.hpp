// The keys of points and boxes, eight at a time.
//
// Rounding is monotonic and boxes take the same steps as points, so a box's near key is never
// above, nor its far key below, the key of a point inside it.
#pragma once

#include <cmath>

#include "base/simd.hpp"
#include "search/scale.hpp"

namespace kd {

KD_INLINE Lanes roots_of(const Lanes& keys, const Scale& scale) {
  return scale.has_squares() ? sqrt(keys) : keys;
}

// In place; `keys` has room for whole lanes.
KD_INLINE void to_distances(double* keys, size_t count, const Scale& scale) {
  for (size_t i = 0; i < count; i += kLanes) roots_of(Lanes::load(keys + i), scale).store(keys + i);
  scale.from_roots(keys, count);
}

// A norm combines the gaps along each axis into keys. Keys above `bound` need only stay above it.
struct SquaredNorm {
  static constexpr bool kNeedsSlack = false;
  explicit SquaredNorm(const Space&) {}

  template <class Gap>
  KD_INLINE Lanes operator()(int dims, double, Gap gap_along) const {
    Lanes gap = gap_along(0), total = gap * gap;
    for (int axis = 1; axis < dims; ++axis) {
      gap = gap_along(axis);
      total = total + gap * gap;
    }
    return total;
  }
};

// Any p. Its keys are the distances themselves.
class MinkowskiNorm {
 public:
  static constexpr bool kNeedsSlack = true;
  explicit MinkowskiNorm(const Space& space) : p_(space.p) {}

  // Scaling and powers do not round monotonically, so bounds on boxes are widened by this much.
  double slack() const { return p_ == 1 || p_ == kInfinity ? 0 : 1e-11; }

  template <class Gap>
  KD_INLINE Lanes operator()(int dims, double bound, Gap gap_along) const {
    Lanes total = 0.0, largest = 0.0;
    for (int axis = 0; axis < dims; ++axis) {
      const Lanes gap = abs(gap_along(axis));
      total = total + (p_ == 2 ? gap * gap : gap);
      largest = max(largest, gap);
    }
    if (p_ == 1) return total;
    if (p_ == kInfinity) return largest;
    unsigned pending = (largest <= bound) & (0.0 < largest);
    Lanes keys = largest;
    if (p_ == 2) {
      const unsigned ordinary = (1e-120 < largest) & (largest < 1e151);
      keys = choose(ordinary, sqrt(total), keys);
      pending &= ~ordinary;
    }
    return pending ? scaled(dims, gap_along, keys, pending) : keys;
  }

 private:
  // Divides by the largest gap, which `keys` holds on entry, so that no power overflows.
  template <class Gap>
  KD_NOINLINE Lanes scaled(int dims, Gap gap_along, Lanes keys, unsigned pending) const {
    double units[kLanes], gaps[kLanes], totals[kLanes] = {};
    keys.store(units);
    const auto for_each_pending = [&](auto step) {
      for (unsigned rest = pending; rest; rest &= rest - 1) step(lowest_bit(rest));
    };
    // A power of two scales exactly, so p = 2 gives the same bits as it does unscaled.
    if (p_ == 2) for_each_pending([&](int i) { units[i] = std::ldexp(1, std::ilogb(units[i])); });
    for (int axis = 0; axis < dims; ++axis) {
      abs(gap_along(axis)).store(gaps);
      for_each_pending([&](int i) { totals[i] += power(gaps[i] / units[i]); });
    }
    for_each_pending(
        [&](int i) { units[i] *= p_ == 2 ? std::sqrt(totals[i]) : std::pow(totals[i], 1 / p_); });
    return Lanes::load(units);
  }

  double power(double x) const {
    if (p_ == 2) return x * x;
    if (p_ == 3) return x * x * x;
    return x == 1 ? 1 : std::pow(x, p_);
  }

  double p_;
};

// The low and the high ends of eight boxes, whose axes are `stride` apart.
template <class T>
struct Ends {
  const T *low, *high;
  size_t stride;

  static KD_INLINE Ends of_group(const T* boxes) { return {boxes, boxes + kLanes, 2 * kLanes}; }
  KD_INLINE Lanes lows(int axis) const { return Lanes::load(low + axis * stride); }
  KD_INLINE Lanes highs(int axis) const { return Lanes::load(high + axis * stride); }
};

// Dims is 0 where the dimension is known only at run time.
template <class Norm, int Dims, bool Periodic>
class Metric {
 public:
  static constexpr int kDims = Dims;
  static constexpr bool kIsEuclidean = !Periodic && !Norm::kNeedsSlack;
  static constexpr bool kIsFewFlatAxes = Dims && kIsEuclidean;
  Metric(const Space& space, int dims) : norm_(space), periods_(space.periods), dims_(dims) {}

  KD_INLINE int dims() const { return Dims ? Dims : dims_; }

  // From a point to eight points whose columns are `stride` apart.
  template <class T>
  KD_INLINE Lanes point_keys(const double* point, const T* columns, size_t stride,
                             double bound) const {
    return norm_(dims(), bound, [=](int axis) KD_INLINE_LAMBDA {
      const Lanes gap = Lanes::load(columns + axis * stride) - point[axis];
      return wraps() ? min(abs(gap), periods_[axis] - abs(gap)) : gap;
    });
  }

  // The least keys between the box from `low` to `high` (or a point, twice) and a group's boxes.
  template <class T>
  KD_INLINE Lanes near_keys(const double* low, const double* high, const T* group,
                            double bound) const {
    return near_keys(low, high, Ends<T>::of_group(group), bound);
  }
  template <class T>
  KD_INLINE Lanes near_keys(const double* low, const double* high, Ends<T> boxes,
                            double bound) const {
    const double generous = Norm::kNeedsSlack ? bound * (1 + 1e-10) : bound;
    const Lanes keys = norm_(dims(), generous, [=](int axis) KD_INLINE_LAMBDA {
      const Lanes gap = nearest_gap(low, high, boxes, axis);
      return wraps() ? min(gap, periods_[axis] - farthest_gap(low, high, boxes, axis)) : gap;
    });
    return widened(keys, -1, low, high, boxes);
  }

  template <class T>
  KD_INLINE Lanes far_keys(const double* low, const double* high, const T* group,
                           double bound) const {
    const auto boxes = Ends<T>::of_group(group);
    const Lanes keys = norm_(dims(), bound, [=](int axis) KD_INLINE_LAMBDA {
      const Lanes gap = farthest_gap(low, high, boxes, axis);
      if (!wraps()) return gap;
      const Lanes other_way = periods_[axis] - nearest_gap(low, high, boxes, axis);
      return min(min(gap, other_way), periods_[axis] / 2);
    });
    return widened(keys, +1, low, high, boxes);
  }

 private:
  KD_INLINE bool wraps() const { return Periodic && (!Norm::kNeedsSlack || periods_); }

  template <class T>
  static KD_INLINE Lanes nearest_gap(const double* low, const double* high, Ends<T> boxes,
                                     int axis) {
    return max(max(boxes.lows(axis) - high[axis], low[axis] - boxes.highs(axis)), 0.0);
  }
  template <class T>
  static KD_INLINE Lanes farthest_gap(const double* low, const double* high, Ends<T> boxes,
                                      int axis) {
    return max(boxes.highs(axis) - low[axis], high[axis] - boxes.lows(axis));
  }

  // Between two single points the key is exact, which lets a search skip heaps of duplicates.
  template <class T>
  KD_INLINE Lanes widened(const Lanes& keys, int sign, const double* low, const double* high,
                          Ends<T> boxes) const {
    if constexpr (Norm::kNeedsSlack) {
      if (!norm_.slack()) return keys;
      unsigned exact = 0xFF;
      for (int axis = 0; axis < dims() && exact; ++axis) {
        exact &= low[axis] == high[axis] ? boxes.highs(axis) <= boxes.lows(axis) : 0;
      }
      return choose(exact, keys, keys * (1 + sign * norm_.slack()));
    }
    return keys;
  }

  Norm norm_;
  const double* periods_;
  int dims_;
};

// Whether every face of a box in a group is at a squared distance above `bound` from the box that
// runs from `low` to `high`, which lies inside it. The faces count as `inset` farther in.
template <class T>
KD_INLINE bool is_well_inside(const double* low, const double* high, const T* box, int dims,
                              double inset, double bound) {
  double gap = kInfinity;
  for (int axis = 0; axis < dims; ++axis, box += 2 * kLanes) {
    gap = std::min(gap, std::min(low[axis] - box[0], box[kLanes] - high[axis]));
  }
  return (gap - inset) * std::abs(gap - inset) > bound;
}

// Calls work(metric) with the most specialised metric that fits.
template <class Work>
void with_metric(const Space& space, int dims, Work work) {
  if (!space.uses_squares()) return work(Metric<MinkowskiNorm, 0, true>(space, dims));
  if (space.periods) return work(Metric<SquaredNorm, 0, true>(space, dims));
  if (dims == 2) return work(Metric<SquaredNorm, 2, false>(space, dims));
  if (dims == 3) return work(Metric<SquaredNorm, 3, false>(space, dims));
  work(Metric<SquaredNorm, 0, false>(space, dims));
}

}  // namespace kd
