// A sum of doubles that is rounded only once, and so does not depend on their order.
#pragma once

#include "base/basics.hpp"

namespace kd {

class ExactSum {
 public:
  // The sum is one long integer, in digits of 32 bits that have room for many carries.
  KD_INLINE void add(double value) {
    const u64 bits = bit_cast<u64>(value), biased = bits >> 52 & 0x7FF;
    if (KD_UNLIKELY(biased == 0x7FF || !(bits << 1))) return void(unbounded_ += value);
    const u64 mantissa = (bits & first_bits(52)) | u64{biased > 0} << 52;
    const unsigned exponent = biased + !biased, digit = exponent / 32, shift = exponent % 32;
    const i64 sign = i64(bits) >> 63;
    digits_[digit] += (i64(mantissa << shift & kDigitMask) ^ sign) - sign;
    digits_[digit + 1] += (i64(mantissa >> (32 - shift)) ^ sign) - sign;
    first_ = std::min(first_, digit), last_ = std::max(last_, digit + 1);
    if (KD_UNLIKELY(++uncarried_ == kMostUncarried)) carry();
  }

  // Returns the nearest double over a divisor, and starts again from zero.
  double take(double divisor);

 private:
  static constexpr unsigned kDigits = 72, kMostUncarried = 1024;
  static constexpr i64 kDigitMask = 0xFFFFFFFF;

  void carry();

  i64 digits_[kDigits] = {};
  unsigned first_ = kDigits, last_ = 0, uncarried_ = 0;
  double unbounded_ = 0;  // of the infinities
};

}  // namespace kd
