// Numbers as whole steps on a grid, and a correction to their bits that makes any number exact.
#pragma once

#include <cmath>
#include <vector>

#include "base/runs.hpp"

namespace kd {

// Adding it to a float below 2^51 rounds that to a whole number, which its last bits then hold.
constexpr double kWholeShift = 0x1.8p52;

// The bits of a number are sign-extended to 64.
struct Grid {
  // The float (steps * step + origin) / divisor, if there is a step.
  double step = 0, origin = 0, divisor = 1;
  bool is_single = false;  // then rounded to float32
  // Otherwise the integer steps * factor.
  i64 factor = 1;

  bool is_real() const { return step; }
  bool is_none() const { return !step && factor == 1; }

  KD_INLINE double real_at(u64 steps) const {
    const double whole = bit_cast<double>(steps + bit_cast<u64>(kWholeShift)) - kWholeShift;
    const double value = whole * step + origin;
    return divisor == 1 ? value : value / divisor;
  }

  KD_INLINE u64 bits_of(double value) const {
    return is_single ? u64(i64(bit_cast<std::int32_t>(float(value)))) : bit_cast<u64>(value);
  }
  KD_INLINE double value_of(u64 bits) const {
    return is_single ? bit_cast<float>(u32(bits)) : bit_cast<double>(bits);
  }

  KD_INLINE u64 bits_at(u64 steps) const {
    return is_real() ? bits_of(real_at(steps)) : steps * factor;
  }

  // Turns steps into bits, and adds the corrections unless they are null.
  void join(u64* values, const u64* corrections, size_t count) const;

  // Turns bits into steps, which rise with the numbers, and writes the corrections.
  void split(u64* values, u64* corrections, size_t count) const;
};

// The coarsest decimal grid that nearly all of a sample of floats lie on, or one that is known to
// have made them; or none.
Grid real_grid_of(const std::vector<u64>& sample, bool is_single, Grid known = {});

// The greatest factor that the differences of a sample have in common.
Grid whole_grid_of(const std::vector<u64>& sample);

}  // namespace kd
