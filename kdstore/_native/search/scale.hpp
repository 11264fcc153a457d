// A search compares keys, which rise with distance and cost less (for Euclidean distance, squares).
// A Scale turns the few that it keeps into reported distances.
#pragma once

#include <cmath>

#include "base/basics.hpp"

namespace kd {

// How one call measures distance.
struct Space {
  double p = 2;
  const double* periods = nullptr;  // one an axis; infinite where the axis is open
  double sphere_radius = 0;         // if not zero, points are unit vectors and distances arcs
  bool extreme = false;             // squares of differences could overflow or underflow

  bool uses_squares() const { return p == 2 && (!extreme || sphere_radius); }
};

class Scale {
 public:
  explicit Scale(const Space& space)
      : squares_(space.uses_squares()), diameter_(2 * space.sphere_radius) {}

  KD_INLINE double distance(double key) const {
    if (!squares_) return key;
    return diameter_ ? arc(std::sqrt(key)) : std::sqrt(key);
  }

  // The same in two steps: a square root if the keys are squares, and then this.
  KD_INLINE bool has_squares() const { return squares_; }
  KD_INLINE void from_roots(double* values, size_t count) const {
    for (size_t i = 0; diameter_ && i < count; ++i) values[i] = arc(values[i]);
  }

  // The largest key whose reported distance is at most `radius`; negative if there is none.
  KD_NOINLINE double limit(double radius) const {
    if (!(radius >= 0)) return -1;
    if (!squares_) return std::min(radius + 0.0, kLargest);
    if (radius >= (diameter_ ? arc(2) : 1e154)) return kLargest;
    const double chord = diameter_ ? 2 * std::sin(radius / diameter_) : radius;
    u64 key = bit_cast<u64>(chord * chord);  // off by a few steps at most
    while (key && distance(bit_cast<double>(key)) > radius) --key;
    while (distance(bit_cast<double>(key + 1)) <= radius) ++key;
    return bit_cast<double>(key);
  }

  // Above every key that could be reported as the same distance as `key`.
  template <class Key>
  static KD_INLINE Key past_ties(const Key& key) {
    return key * (1 + 0x1p-44);
  }

  // What a bound is multiplied by to skip boxes that cannot improve on it by 1 + eps.
  double approximation(double eps) const {
    if (diameter_) return 1;  // arcs grow faster than chords, so no one factor is safe
    return 1 / (squares_ ? (1 + eps) * (1 + eps) : 1 + eps);
  }

 private:
  double arc(double chord) const { return diameter_ * std::asin(std::min(1.0, chord / 2)); }

  bool squares_;
  double diameter_;
};

}  // namespace kd
