// Finds the value of a given rank without moving the input.
#pragma once

#include <cmath>

#include "base/compress.hpp"

namespace kd {

// A repeatable scatter over [0, range), so that no regular pattern in the data fools a sample.
KD_INLINE size_t scatter(u64 seed, size_t range) {
  seed = (seed + 1) * 0x9E3779B97F4A7C15;
  seed = (seed ^ seed >> 32) * 0xD6E8FEB86659FD93;
  return static_cast<unsigned __int128>(seed) * range >> 64;
}

struct Ranked {
  double value;
  size_t smaller;  // how many values are strictly below it
};

// At or below this many values, comparing all pairs beats another round of quickselect.
constexpr size_t kFewValues = 16;

template <class T>
KD_INLINE Ranked select_among_few(const T* values, size_t count, size_t rank) {
  const unsigned used = first_bits(count);
  Lanes low = count >= kLanes ? Lanes::load(values) : Lanes::load_first(values, count);
  Lanes high = kInfinity;
  if (count > kLanes) {
    high = count == 16 ? Lanes::load(values + 8) : Lanes::load_first(values + 8, count - 8);
  }
  low = choose(used, low, kInfinity);
  high = choose(used >> 8, high, kInfinity);
  // The answer has the most smaller values among those that have at most `rank`.
  size_t best = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t smaller = count_bits((low < values[i]) | (high < values[i]) << 8);
    best = std::max(best, (smaller * kFewValues + i) & -size_t{smaller <= rank});
  }
  return {double(values[best % kFewValues]), best / kFewValues};
}

// Quickselect: count around a pivot, then keep the side that holds the rank.
template <class T>
Ranked quickselect(const T* values, size_t count, size_t rank, double* work) {
  if (count <= kFewValues) return select_among_few(values, count, rank);
  const double a = values[scatter(count, count)], b = values[scatter(count + rank + 1, count)],
               c = values[count / 2];
  const double pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
  size_t below = 0, through = 0;
  for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
    below += count_bits((x < pivot) & used);
    through += count_bits((x <= pivot) & used);
  });
  if (rank - below < through - below) return {pivot, below};
  const bool upper = rank >= through;
  const size_t dropped = upper ? through : 0;
  const Lanes sign = upper ? -1.0 : 1.0, edge = sign * pivot;
  double* end = work;
  for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
    end = compress(x, (x * sign < edge) & used, end);
  });
  const Ranked found = quickselect<double>(work, end - work, rank - dropped, work);
  return {found.value, found.smaller + dropped};
}

// `work` needs room for count + kLanes values and must not overlap the input, which holds no NaN.
template <class T>
Ranked select(const T* values, size_t count, size_t rank, double* work) {
  // In a long input, two pivots from a sample cut all but a sliver in one pass (Floyd-Rivest).
  if (count >= 2048) {
    const size_t samples = std::min<size_t>(count / 32, 8192), stride = count / samples;
    for (size_t i = 0; i < samples; ++i) work[i] = values[i * stride + scatter(i, stride)];
    const size_t centre = std::min(rank / stride, samples - 1);
    const size_t margin = 1.25 * std::sqrt(samples);
    const auto sampled = [&](size_t at) { return quickselect(work, samples, at, work + samples); };
    const double low = sampled(centre - std::min(centre, margin)).value;
    const double high = sampled(std::min(centre + margin, samples - 1)).value;
    size_t below = 0;
    double* end = work;
    if (low < high) {
      for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
        const unsigned under = x < low;
        below += count_bits(under & used);
        end = compress(x, (x <= high) & ~under & used, end);
      });
    }
    if (rank - below < size_t(end - work)) {
      const Ranked found = quickselect(work, end - work, rank - below, work);
      return {found.value, found.smaller + below};
    }
  }
  return quickselect(values, count, rank, work);
}

}  // namespace kd
