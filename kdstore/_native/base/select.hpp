// Finds the value of a given rank without moving the input.
#pragma once

#include <climits>
#include <cmath>

#include "base/compress.hpp"
#include "base/sorting_network.hpp"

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

// Up to this many values, sorting their leading bits beats more rounds of quickselect.
constexpr size_t kFewValues = 64;

// The value of that rank, unless others agree with it in 17 bits of their height above the least.
template <int Most, class T>
KD_NOINLINE double likely_at_rank(const T* values, size_t count, size_t rank) {
  Lanes low = kInfinity;
  for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
    low = min(low, used == 0xFF ? x : choose(used, x, low));
  });
  low = least(low);
  Words entries[Most / kLanes];
  std::fill_n(entries, Most / kLanes, INT_MAX);
  for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t at) KD_INLINE_LAMBDA {
    const Lanes heights = used == 0xFF ? x - low : choose(used, x - low, kInfinity);
    entries[at / kLanes] = (bits_of(narrowed(heights)) & (INT_MAX - 63)) | counting_from(at);
  });
  network::sort<Most / native::kWords>(entries[0].part);
  return values[std::min<size_t>(entries[rank / kLanes].at(rank % kLanes) & 63, count - 1)];
}

template <class T>
KD_INLINE double pivot_for(const T* values, size_t count, size_t rank) {
  if (count <= kFewValues) {
    if (count <= 16) return likely_at_rank<16>(values, count, rank);
    return count <= 32 ? likely_at_rank<32>(values, count, rank)
                       : likely_at_rank<64>(values, count, rank);
  }
  const double a = values[scatter(count, count)], b = values[scatter(count + rank + 1, count)],
               c = values[count / 2];
  return std::max(std::min(a, b), std::min(std::max(a, b), c));
}

// Quickselect: count around a pivot, then keep the side that holds the rank.
template <class T>
Ranked quickselect(const T* values, size_t count, size_t rank, double* work) {
  if (KD_UNLIKELY(rank >= count)) return {0, rank};  // they lay in a map that has turned to zeros
  const double pivot = pivot_for(values, count, rank);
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
  double low = 0, high = 0;
  if (count >= 2048) {
    // In a long input, two pivots from a sample cut all but a sliver in one pass (Floyd-Rivest).
    const size_t samples = std::min<size_t>(count / 32, 8192), stride = count / samples;
    for (size_t i = 0; i < samples; ++i) work[i] = values[i * stride + scatter(i, stride)];
    const size_t centre = std::min(rank / stride, samples - 1);
    const size_t margin = 1.25 * std::sqrt(samples);
    const auto sampled = [&](size_t at) {
      return select<double>(work, samples, at, work + samples);
    };
    low = sampled(centre - std::min(centre, margin)).value;
    high = sampled(std::min(centre + margin, samples - 1)).value;
  }
  if (low < high) {
    size_t below = 0;
    double* end = work;
    for_each_lanes(values, count, [&](const Lanes& x, unsigned used, size_t) KD_INLINE_LAMBDA {
      const unsigned under = x < low;
      below += count_bits(under & used);
      end = compress(x, (x <= high) & ~under & used, end);
    });
    if (const size_t kept = end - work; rank - below < kept) {
      const Ranked found = 2 * kept < count && kept > kFewValues
                               ? select<double>(work, kept, rank - below, end)
                               : quickselect(work, kept, rank - below, work);
      return {found.value, found.smaller + below};
    }
  }
  return quickselect(values, count, rank, work);
}

}  // namespace kd
