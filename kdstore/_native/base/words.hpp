// Eight 32-bit integers or floats at a time. These only order and filter: nothing that is reported
// is computed in them.
#pragma once

#include "base/simd.hpp"

namespace kd {
namespace native {

#if defined(__AVX2__)
constexpr int kWords = 8;
#else
constexpr int kWords = 4;
#endif
typedef int Words __attribute__((vector_size(4 * kWords)));
typedef float Singles __attribute__((vector_size(4 * kWords)));

KD_INLINE Words min(Words a, Words b) { return a < b ? a : b; }
KD_INLINE Words max(Words a, Words b) { return a > b ? a : b; }

// A bit for each negative one.
KD_INLINE unsigned signs(Words a) {
#if defined(__AVX2__)
  return _mm256_movemask_ps(__m256(a));
#elif defined(__x86_64__)
  return _mm_movemask_ps(__m128(a));
#elif defined(__aarch64__)
  return vaddvq_s32(a >> 31 & Words{1, 2, 4, 8});
#else
  const Words bits = a >> 31 & Words{1, 2, 4, 8};
  return (bits[0] | bits[1]) | (bits[2] | bits[3]);
#endif
}

}  // namespace native

constexpr int kWordParts = kLanes / native::kWords;

template <class T, class Part>
struct Eight {
  Part part[kWordParts];

  Eight() = default;
  KD_INLINE Eight(T x) { KD_UNROLLED(i, kWordParts) part[i] = x - Part{}; }

  static KD_INLINE Eight load(const T* values) {
    Eight result;
    KD_UNROLLED(i, kWordParts) {
      std::memcpy(&result.part[i], values + i * native::kWords, sizeof(Part));
    }
    return result;
  }
  KD_INLINE T at(int lane) const { return reinterpret_cast<const T*>(part)[lane]; }
  KD_INLINE void store(T* values) const {
    KD_UNROLLED(i, kWordParts) std::memcpy(values + i * native::kWords, &part[i], sizeof(Part));
  }
};

using Words = Eight<int, native::Words>;
using Singles = Eight<float, native::Singles>;

#define KD_WORDWISE(Type, name, expression)           \
  KD_INLINE Type name(const Type& x, const Type& y) { \
    Type result;                                      \
    KD_UNROLLED(i, kWordParts) {                      \
      const auto a = x.part[i], b = y.part[i];        \
      result.part[i] = expression;                    \
    }                                                 \
    return result;                                    \
  }
KD_WORDWISE(Words, operator+, a + b)
KD_WORDWISE(Words, operator-, a - b)
KD_WORDWISE(Words, operator&, (a & b))
KD_WORDWISE(Words, operator|, a | b)
KD_WORDWISE(Words, operator<<, a << b[0])
KD_WORDWISE(Words, operator>>, a >> b[0])
KD_WORDWISE(Words, min, native::min(a, b))
KD_WORDWISE(Words, max, native::max(a, b))
KD_WORDWISE(Singles, operator+, a + b)
KD_WORDWISE(Singles, operator-, a - b)
KD_WORDWISE(Singles, operator*, (a * b))
#undef KD_WORDWISE

KD_INLINE unsigned operator<(const Words& a, const Words& b) {
  unsigned bits = 0;
  KD_UNROLLED(i, kWordParts) bits |= native::signs(a.part[i] < b.part[i]) << (i * native::kWords);
  return bits;
}

KD_INLINE Words counting_from(int first) {
  static constexpr int kSteps[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7};
  return Words::load(kSteps) + first;
}

// The bits of floats that are not negative rise with them, up to these.
constexpr int kInfiniteBits = 0x7F800000;

KD_INLINE Words bits_of(const Singles& x) {
  Words result;
  KD_UNROLLED(i, kWordParts) result.part[i] = native::Words(x.part[i]);
  return result;
}

KD_INLINE u64 low_bytes(const Words& x) {
#if defined(__AVX2__)
  const __m256i fours = _mm256_shuffle_epi8(__m256i(x.part[0]), _mm256_set1_epi32(0x0C080400));
  return u32(_mm256_cvtsi256_si32(fours)) | u64(u32(_mm256_extract_epi32(fours, 4))) << 32;
#elif defined(__aarch64__)
  return bit_cast<u64>(vmovn_s16(vmovn_high_s32(vmovn_s32(x.part[0]), x.part[1])));
#else
  typedef u8 Bytes __attribute__((vector_size(4)));
  const auto four = [&](int i) { return bit_cast<u32>(__builtin_convertvector(x.part[i], Bytes)); };
  return four(0) | u64{four(1)} << 32;
#endif
}

// a * b + c, rounded once or twice as the CPU likes.
KD_INLINE Singles fused(const Singles& a, const Singles& b, Singles c) {
#if defined(__FMA__)
  c.part[0] = _mm256_fmadd_ps(a.part[0], b.part[0], c.part[0]);
  return c;
#elif defined(__aarch64__)
  KD_UNROLLED(i, kWordParts) c.part[i] = vfmaq_f32(c.part[i], a.part[i], b.part[i]);
  return c;
#else
  return a * b + c;
#endif
}

KD_INLINE Words truncated(const Singles& x) {
  Words result;
  KD_UNROLLED(i, kWordParts) result.part[i] = __builtin_convertvector(x.part[i], native::Words);
  return result;
}

// NaN becomes the limit.
KD_INLINE Singles clamped(Singles x, float limit) {
  const native::Singles high = limit - native::Singles{};
  KD_UNROLLED(i, kWordParts) {
    x.part[i] = x.part[i] < high ? x.part[i] : high;
    x.part[i] = x.part[i] > -high ? x.part[i] : -high;
  }
  return x;
}

// To the nearest.
KD_INLINE Singles narrowed(const Lanes& x) {
  Singles result;
#if defined(__AVX512F__)
  result.part[0] = _mm512_cvtpd_ps(x.part[0]);
#elif defined(__AVX2__)
  result.part[0] = _mm256_set_m128(_mm256_cvtpd_ps(x.part[1]), _mm256_cvtpd_ps(x.part[0]));
#elif defined(__aarch64__)
  KD_UNROLLED(i, kWordParts) {
    result.part[i] = vcvt_high_f32_f64(vcvt_f32_f64(x.part[2 * i]), x.part[2 * i + 1]);
  }
#else
  KD_UNROLLED(i, kWordParts) {
    const native::Vector low = x.part[2 * i], high = x.part[2 * i + 1];
    result.part[i] = native::Singles{float(low[0]), float(low[1]), float(high[0]), float(high[1])};
  }
#endif
  return result;
}

KD_INLINE Lanes floats_in(const Words& bits) {
  float values[kLanes];
  std::memcpy(values, &bits, sizeof values);
  return Lanes::load(values);
}

}  // namespace kd
