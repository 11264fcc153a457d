#include "base/grid.hpp"

#include <numeric>

namespace kd {
namespace {

// One value in so many may be off a grid, which then costs its block the corrections.
constexpr size_t kValuesForEachMiss = 256;

size_t inexact_among(std::vector<u64> sample, const Grid& grid) {
  std::vector<u64> corrections(sample.size());
  grid.split(sample.data(), corrections.data(), sample.size());
  return sample.size() - std::count(corrections.begin(), corrections.end(), 0);
}

// Each value times `power` as a whole number, unless too many are not one but for rounding.
bool scale_to_whole(const std::vector<double>& values, double power, double typical, double epsilon,
                    std::vector<i64>& wholes) {
  // On a finer grid, any number would pass.
  constexpr double kMostError = 1. / 8;
  size_t misses = 0;
  wholes.clear();
  for (const double value : values) {
    const double scaled = value * power, whole = std::nearbyint(scaled);
    const double error = 2 * epsilon * std::max(std::abs(scaled), typical * power);
    if (error <= kMostError && std::abs(scaled - whole) <= error) {
      wholes.push_back(whole);
    } else if (++misses * kValuesForEachMiss > values.size()) {
      return false;
    }
  }
  return true;
}

Grid decimal_grid_of(const std::vector<u64>& sample, const Grid& none) {
  std::vector<double> values;
  for (const u64 bits : sample) values.push_back(std::abs(none.value_of(bits)));
  const auto high = values.begin() + values.size() * 9 / 10;
  std::nth_element(values.begin(), high, values.end());
  const double typical = *high;
  for (size_t i = 0; i < sample.size(); ++i) values[i] = none.value_of(sample[i]);
  std::vector<i64> wholes;
  // Higher powers of ten are not exact.
  for (double power = 1; power <= 1e22; power *= 10) {
    if (!scale_to_whole(values, power, typical, none.is_single ? 0x1p-23 : 0x1p-52, wholes))
      continue;
    const i64 common = whole_grid_of({wholes.begin(), wholes.end()}).factor;
    // Decimals that were read from text are quotients, and most that were scaled are products.
    const Grid quotient = {double(common), double((wholes[0] % common + common) % common), power,
                           none.is_single};
    const Grid product = {common / power, quotient.origin / power, 1, none.is_single};
    return inexact_among(sample, product) <= inexact_among(sample, quotient) ? product : quotient;
  }
  return none;
}

}  // namespace

void Grid::join(u64* values, const u64* corrections, size_t count) const {
  const Grid grid = *this;  // a copy, which no store below can be taken to change
  for (size_t i = 0; !is_none() && i < count; ++i) values[i] = grid.bits_at(values[i]);
  for (size_t i = 0; corrections && i < count; ++i) values[i] += corrections[i];
}

void Grid::split(u64* values, u64* corrections, size_t count) const {
  const Grid grid = *this;
  if (is_none()) return void(std::fill_n(corrections, count, 0));
  for (size_t i = 0; !grid.is_real() && i < count; ++i) {
    const i64 value = values[i], rest = value % grid.factor;
    values[i] = value / grid.factor - (rest < 0), corrections[i] = rest + (rest < 0) * grid.factor;
  }
  const double inverse = grid.is_real() ? 1 / grid.step : 0;
  for (size_t i = 0; grid.is_real() && i < count; ++i) {
    const double steps = (grid.value_of(values[i]) * grid.divisor - grid.origin) * inverse;
    const double shifted = (steps > -0x1p50 ? std::min(steps, 0x1p50) : -0x1p50) + kWholeShift;
    const u64 whole = bit_cast<u64>(shifted) - bit_cast<u64>(kWholeShift);
    corrections[i] = values[i] - grid.bits_of(grid.real_at(whole)), values[i] = whole;
  }
}

Grid real_grid_of(const std::vector<u64>& given, bool is_single, Grid known) {
  Grid none;
  none.is_single = known.is_single = is_single;
  std::vector<u64> sample;
  std::copy_if(given.begin(), given.end(), std::back_inserter(sample),
               [&](u64 bits) { return std::isfinite(none.value_of(bits)); });
  if (sample.empty()) return none;
  const Grid decimal = decimal_grid_of(sample, none);
  const bool is_known = known.is_real() && decimal.step / decimal.divisor < 1.5 * known.step &&
                        inexact_among(sample, known) * kValuesForEachMiss <= sample.size();
  return is_known ? known : decimal;
}

Grid whole_grid_of(const std::vector<u64>& sample) {
  u64 common = 0;
  for (size_t i = 1; i < sample.size() && common != 1; ++i) {
    const auto [low, high] = std::minmax({i64(sample[0]), i64(sample[i])});
    common = std::gcd(common, u64(high) - u64(low));
  }
  // A few values have a large factor by chance, which would save nothing.
  constexpr size_t kLeastSample = 16;
  Grid grid;
  if (i64(common) > 0 && sample.size() >= kLeastSample) grid.factor = common;
  return grid;
}

}  // namespace kd
