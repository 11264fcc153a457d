// Loops over raw coordinates, before they meet a tree.
#pragma once

#include <cmath>

#include "base/basics.hpp"
#include "base/job.hpp"

namespace kd {

// Past this, a sum of differences could overflow.
constexpr double kCoordinateLimit = 1e300;

// Covers every convention for longitude, and catches numbers that are not degrees at all.
constexpr double kMaxLongitude = 720;

// Rounding may carry a pole past itself by up to a step of float32 there, which is under a metre.
constexpr double kDegreeSlack = 8e-6;

// Ordered from best to worst.
enum Magnitude {
  kOrdinary,  // differences can be squared without overflow or underflow
  kExtreme,   // they need scaling
  kUnusable,  // NaN, infinite or past the limit
};

template <class T>
Magnitude worst_magnitude(const T* values, size_t count);

template <class T>
Magnitude worst_magnitude(const T* values, size_t count, Job& job) {
  constexpr size_t kSlice = 1 << 18;
  if (count <= kSlice) return worst_magnitude(values, count);
  std::atomic<bool> found[3] = {};
  job.for_each_slice(count, kSlice, [&](size_t begin, size_t end) {
    found[worst_magnitude(values + begin, end - begin)] = true;
  });
  return found[kUnusable] ? kUnusable : found[kExtreme] ? kExtreme : kOrdinary;
}

// Wrapping a negative coordinate rounds it to the period's precision. That is refused if the error
// is above this share of both the coordinates on that axis, and a unit or any smaller period.
constexpr double kMostWrappingError = 0x1p-26;

// An infinite period leaves the axis open.
inline double wrapped(double value, double period) {
  if (period == kInfinity || (value >= 0 && value < period)) return value;
  value = std::fmod(value, period) + 0.0;
  if (value < 0) value += period;
  return value == period ? 0 : value;  // a tiny negative value rounds up to the period itself
}

// Returns false, and leaves it, if it is past the limit by more than rounding. Infinity passes.
inline bool clamp_angle(double& degrees, double limit) {
  const double size = std::abs(degrees);
  if (size <= limit || size == kInfinity) return true;
  if (!(size <= limit + kDegreeSlack)) return false;
  degrees = std::copysign(limit, degrees);
  return true;
}

inline bool clamp_degrees(double* point, int latitude_axis) {
  return clamp_angle(point[latitude_axis], 90) &&
         clamp_angle(point[1 - latitude_axis], kMaxLongitude);
}

// A released file's vectors came from the C library, and may differ from ours by less than this.
constexpr double kReleasedVectorError = 2e-15;

// Degrees as triples on the unit sphere.
void unit_vectors(const double* degrees, size_t count, int latitude_axis, double* out, Job& job);

}  // namespace kd
