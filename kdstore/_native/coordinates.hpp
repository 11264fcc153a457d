// Loops over raw coordinates, before they meet a tree.
#pragma once

#include "job.hpp"
#include "simd.hpp"

namespace kd {

// Past this, a sum of differences could overflow.
constexpr double kCoordinateLimit = 1e300;

// Ordered from best to worst.
enum Magnitude {
  kOrdinary,  // differences can be squared without overflow or underflow
  kExtreme,   // they need scaling
  kUnusable,  // NaN, infinite or past the limit
};

template <class T>
Magnitude worst_magnitude(const T* values, size_t count) {
  unsigned unusable = 0, extreme = 0;
  for_each_lanes(values, count, [&](const Lanes& x, unsigned, size_t) KD_INLINE_LAMBDA {
    const Lanes size = abs(x);
    unusable |= (size <= kCoordinateLimit) ^ 0xFF;
    extreme |= (1e150 < size) | ((size < 1e-135) & (0.0 < size));
  });
  return unusable ? kUnusable : extreme ? kExtreme : kOrdinary;
}

// Degrees as triples on the unit sphere.
void unit_vector(double latitude, double longitude, double* out);
void unit_vectors(const double* degrees, size_t count, int latitude_axis, double* out, Job& job);

}  // namespace kd
