// Degrees as unit vectors, by arithmetic that gives the same bits on every machine.
// formats/spheres.md specifies each step, since a packed sphere stores only the degrees.
#pragma once

#include "base/grid.hpp"
#include "base/longs.hpp"

namespace kd {

namespace sphere {

// Taylor's coefficient of x^power, in the sine or the cosine.
constexpr double coefficient(int power) {
  double factorial = 1;
  for (int i = 2; i <= power; ++i) factorial *= i;
  return (power / 2 % 2 ? -1 : 1) / factorial;
}

template <int First, int Last, class Real>
KD_INLINE Real series(Real square) {
  constexpr double kOwn = coefficient(First);
  if constexpr (First == Last) {
    return kOwn - Real{};
  } else {
    return kOwn + square * series<First + 2, Last>(square);
  }
}

// Quarter turns come off exactly, so the poles and both names of the date line coincide.
template <class Bits, class Real>
KD_INLINE void direction(Real degrees, Real& cosine, Real& sine) {
  const Real shifted = degrees * (1. / 90) + kWholeShift;
  const Real x = (degrees - (shifted - kWholeShift) * 90) * (M_PI / 180), square = x * x;
  const Bits along = Bits(1 + square * series<2, 16>(square));
  const Bits across = Bits(x + x * square * series<3, 15>(square));
  const Bits quarters = Bits(shifted), swapped = (along ^ across) & -(quarters & 1);
  cosine = Real(along ^ swapped ^ (quarters + 1) >> 1 << 63);
  sine = Real(across ^ swapped ^ quarters >> 1 << 63);
}

}  // namespace sphere

KD_INLINE void unit_vector(double latitude, double longitude, double* out) {
  typedef double Pair __attribute__((vector_size(16)));
  typedef u64 PairBits __attribute__((vector_size(16)));
  Pair cosines, sines;
  sphere::direction<PairBits>(Pair{latitude, longitude}, cosines, sines);
  out[0] = cosines[0] * cosines[1], out[1] = cosines[0] * sines[1], out[2] = sines[0];
}

KD_INLINE void unit_vectors(const Lanes& latitudes, const Lanes& longitudes, Lanes (&out)[3]) {
  KD_EACH_PART(i) {
    native::Vector level, cosine, sine;
    sphere::direction<native::Longs>(latitudes.part[i], level, out[2].part[i]);
    sphere::direction<native::Longs>(longitudes.part[i], cosine, sine);
    out[0].part[i] = level * cosine, out[1].part[i] = level * sine;
  }
}

}  // namespace kd
