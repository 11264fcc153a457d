// Weights for pair counts, summed in twice a double's precision. The order of summing follows the
// trees' shapes, and this keeps it from showing in the result.
#pragma once

#include <cmath>
#include <vector>

#include "search/given.hpp"

namespace kd {

struct Sum {
  double high = 0, low = 0;  // as plain addition would have it, and all that that lost

  KD_INLINE void operator+=(const Sum& other) {
    const double sum = high + other.high, arrived = sum - high;
    low += ((high - (sum - arrived)) + (other.high - arrived)) + other.low;
    high = sum;
  }

  KD_INLINE Sum operator*(const Sum& other) const {
    const double product = high * other.high;
    return {product, std::fma(high, other.high, -product) + (high * other.low + low * other.high)};
  }

  double rounded() const { return std::isfinite(high) ? high + low : high; }
};

// One tree's.
struct Weights {
  Buffer<double> points;   // by position
  std::vector<Sum> nodes;  // [group][lane]
};

// For each segment. Throws BadRow for the lowest live row whose weight is not finite.
std::vector<Weights> weights_by_place(const Forest& forest, const double* by_row, Job& job);

}  // namespace kd
