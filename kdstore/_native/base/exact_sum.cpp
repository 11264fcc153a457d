#include "base/exact_sum.hpp"

#include <cmath>
#include <utility>

namespace kd {

// Afterwards only the last digit may be negative, and each has at most 32 bits.
void ExactSum::carry() {
  for (unsigned i = first_; i < last_ || digits_[i] != std::int32_t(digits_[i]); ++i) {
    digits_[i + 1] += digits_[i] >> 32, digits_[i] &= kDigitMask;
    last_ = std::max(last_, i + 1);
  }
  uncarried_ = 0;
}

double ExactSum::take(double divisor) {
  const double unbounded = std::exchange(unbounded_, 0);
  if (first_ > last_) return unbounded;
  carry();
  // The leading digits, to well past a double's precision, and then a bit for any that follow.
  __int128 leading = 0;
  bool has_more = false;
  unsigned scale = last_ + 1;
  for (unsigned i = last_ + 1; i-- > first_;) {
    const i64 digit = std::exchange(digits_[i], 0);
    if (leading == i64(leading)) {
      leading = leading * (i64{1} << 32) + digit, scale = i;
    } else {
      has_more |= digit != 0;
    }
  }
  first_ = kDigits, last_ = 0;
  if (unbounded) return unbounded;
  const double rounded = leading | has_more, sum = std::ldexp(rounded, 32 * int(scale) - 1075);
  return std::isinf(sum) ? std::ldexp(rounded / divisor, 32 * int(scale) - 1075) : sum / divisor;
}

}  // namespace kd
