#include "tree/coordinates.hpp"

#include "tree/sphere.hpp"

namespace kd {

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
