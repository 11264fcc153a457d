#include "coordinates.hpp"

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

void unit_vectors(const double* degrees, size_t count, int latitude_axis, double* out, Job& job) {
  job.for_each_slice(count, 1 << 14, [&](size_t i, size_t end) {
    for (; i < end; ++i) {
      const Direction latitude = direction_of(degrees[2 * i + latitude_axis]);
      const Direction longitude = direction_of(degrees[2 * i + 1 - latitude_axis]);
      out[3 * i] = latitude.cosine * longitude.cosine;
      out[3 * i + 1] = latitude.cosine * longitude.sine;
      out[3 * i + 2] = latitude.sine;
    }
  });
}

}  // namespace kd
