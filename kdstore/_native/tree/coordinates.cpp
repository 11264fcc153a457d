#include "tree/coordinates.hpp"

#include <cmath>

namespace kd {
namespace {

struct Direction {
  double cosine, sine;
};

// Quarter turns come off exactly, so the poles and both names of the date line coincide.
Direction direction_of(double degrees) {
  int quarters = 0;
  const double radians = std::remquo(degrees, 90.0, &quarters) * (M_PI / 180);
  const double cosine = std::cos(radians), sine = std::sin(radians);
  const Direction turned[4] = {{cosine, sine}, {-sine, cosine}, {-cosine, -sine}, {sine, -cosine}};
  return turned[quarters & 3];
}

}  // namespace

void unit_vector(double latitude, double longitude, double* out) {
  const Direction up = direction_of(latitude), around = direction_of(longitude);
  out[0] = up.cosine * around.cosine;
  out[1] = up.cosine * around.sine;
  out[2] = up.sine;
}

void unit_vectors(const double* degrees, size_t count, int latitude_axis, double* out, Job& job) {
  job.for_each_slice(count, 1 << 14, [&](size_t i, size_t end) {
    for (; i < end; ++i) {
      unit_vector(degrees[2 * i + latitude_axis], degrees[2 * i + 1 - latitude_axis], out + 3 * i);
    }
  });
}

}  // namespace kd
