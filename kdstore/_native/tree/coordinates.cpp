#include "tree/coordinates.hpp"

#include "tree/sphere.hpp"

namespace kd {

template <class T>
Magnitude worst_magnitude(const T* values, size_t count) {
  // A maximum would lose a NaN, but a sum of zeros keeps it.
  Lanes zeros = 0.0, largest = 0.0, tiny = 0.0;
  for_each_lanes(values, count, [&](const Lanes& x, unsigned, size_t) KD_INLINE_LAMBDA {
    const Lanes size = abs(x);
    zeros = zeros + x * 0.0;
    largest = max(largest, size);
    tiny = max(tiny, min(size, 1e-135 - size));
  });
  if (sum(zeros) != 0 || kCoordinateLimit < largest) return kUnusable;
  return 1e150 < largest || 0.0 < tiny ? kExtreme : kOrdinary;
}

template Magnitude worst_magnitude(const float*, size_t);
template Magnitude worst_magnitude(const double*, size_t);

void unit_vectors(const double* degrees, size_t count, int latitude_axis, double* out, Job& job) {
  job.for_each_slice(count, 1 << 14, [&](size_t i, size_t end) {
    constexpr int kEverySecond[kLanes] = {0, 2, 4, 6, 8, 10, 12, 14};
    for (; i + kLanes <= end; i += kLanes) {
      Lanes vectors[3];
      unit_vectors(Lanes::gather(degrees + 2 * i + latitude_axis, kEverySecond),
                   Lanes::gather(degrees + 2 * i + 1 - latitude_axis, kEverySecond), vectors);
      KD_UNROLLED(axis, 3) {
        double values[kLanes];
        vectors[axis].store(values);
        for (int lane = 0; lane < kLanes; ++lane) out[3 * (i + lane) + axis] = values[lane];
      }
    }
    for (; i < end; ++i) {
      unit_vector(degrees[2 * i + latitude_axis], degrees[2 * i + 1 - latitude_axis], out + 3 * i);
    }
  });
}

}  // namespace kd
