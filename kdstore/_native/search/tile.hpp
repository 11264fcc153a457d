// The keys from a query to a run of a leaf's points.
#pragma once

#include <type_traits>

#include "search/metrics.hpp"

namespace kd {

// Up to 64 consecutive points of a leaf.
struct Tile {
  static constexpr size_t kPoints = 64;
  alignas(64) double keys[kPoints + 1];  // exact where wanted; the spare one is infinite
  u64 wanted;  // a bit for each visible point within the bound; never none when offered
  u64 first_place;
  size_t count;

  // The last load may run past the leaf; the format pads the file for it.
  template <class M, class T>
  KD_INLINE u64 measure(const M& metric, const double* query, const T* columns, size_t stride,
                        double bound) {
    u64 within = 0;
    size_t at = 0;
    if constexpr (std::is_same_v<M, Metric<SquaredNorm, 0, false>>) {
      for (; at + (kAbreast - 1) * kLanes < count; at += kAbreast * kLanes) {
        within |= measure_abreast(metric.dims(), query, columns + at, stride, bound, at) << at;
      }
    }
    for (; at < count; at += kLanes) {
      const Lanes some = metric.point_keys(query, columns + at, stride, bound);
      some.store(keys + at);
      within |= u64{some <= bound} << at;
    }
    keys[kPoints] = kInfinity;
    return within & ~u64{0} >> (kPoints - count);
  }

 private:
  static constexpr int kAbreast = 4 / kParts;  // four registers
  static constexpr int kAxesBetweenChecks = 8;

  // In many dimensions each sum is a long chain, so four registers run side by side, and all are
  // given up once none is within the bound. The additions are SquaredNorm's, in its order.
  template <class T>
  KD_INLINE u64 measure_abreast(int dims, const double* query, const T* columns, size_t stride,
                                double bound, size_t at) {
    Lanes totals[kAbreast];
    KD_UNROLLED(i, kAbreast) totals[i] = 0.0;
    u64 within = 1;
    for (int axis = 0; axis < dims && within;) {
      for (const int end = std::min(dims, axis + kAxesBetweenChecks); axis < end; ++axis) {
        KD_UNROLLED(i, kAbreast) {
          const Lanes gap = Lanes::load(columns + axis * stride + i * kLanes) - query[axis];
          totals[i] = totals[i] + gap * gap;
        }
      }
      within = 0;
      KD_UNROLLED(i, kAbreast) within |= u64{totals[i] <= bound} << i * kLanes;
    }
    KD_UNROLLED(i, kAbreast) totals[i].store(keys + at + i * kLanes);
    return within;
  }
};

}  // namespace kd
