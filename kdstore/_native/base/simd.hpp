// Eight doubles at a time on any instruction set. Each lane gets the same IEEE
// operations everywhere, so results do not depend on the CPU.
#pragma once

// Its types differ between the kernels, so code that all of them share must not see it.
#if defined(KD_SHARED_BY_KERNELS)
#error "this source has vector code: move it to kernel_sources in CMakeLists.txt"
#endif

#include "base/basics.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define KD_EACH_PART(i) KD_UNROLLED(i, kParts)

namespace kd {

// One hardware register.
namespace native {

#if defined(__AVX512F__)
constexpr int kWidth = 8;
using Vector = __m512d;
KD_INLINE Vector splat(double x) { return _mm512_set1_pd(x); }
KD_INLINE Vector load(const double* p) { return _mm512_loadu_pd(p); }
KD_INLINE Vector load(const float* p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
KD_INLINE Vector min(Vector a, Vector b) { return _mm512_min_pd(a, b); }
KD_INLINE Vector max(Vector a, Vector b) { return _mm512_max_pd(a, b); }
KD_INLINE Vector sqrt(Vector a) { return _mm512_sqrt_pd(a); }
// If GCC 12 may fuse a comparison with the widening of its mask, it can spill only the narrow bits
// and load them back with litter above. The empty instruction keeps the two apart.
template <class Mask>
KD_INLINE unsigned bits_of_mask(Mask mask) {
  asm("" : "+k"(mask));
  return mask;
}
KD_INLINE unsigned less(Vector a, Vector b) {
  return bits_of_mask(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ));
}
KD_INLINE unsigned at_most(Vector a, Vector b) {
  return bits_of_mask(_mm512_cmp_pd_mask(a, b, _CMP_LE_OQ));
}
KD_INLINE double least(Vector a) { return _mm512_reduce_min_pd(a); }
KD_INLINE Vector choose(unsigned bits, Vector a, Vector b) {
  return _mm512_mask_blend_pd(bits, b, a);
}
#elif defined(__AVX2__)
constexpr int kWidth = 4;
using Vector = __m256d;
KD_INLINE Vector splat(double x) { return _mm256_set1_pd(x); }
KD_INLINE Vector load(const double* p) { return _mm256_loadu_pd(p); }
KD_INLINE Vector load(const float* p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
KD_INLINE Vector min(Vector a, Vector b) { return _mm256_min_pd(a, b); }
KD_INLINE Vector max(Vector a, Vector b) { return _mm256_max_pd(a, b); }
KD_INLINE Vector sqrt(Vector a) { return _mm256_sqrt_pd(a); }
KD_INLINE unsigned less(Vector a, Vector b) {
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ));
}
KD_INLINE unsigned at_most(Vector a, Vector b) {
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LE_OQ));
}
KD_INLINE double least(Vector a) {
  const __m128d pair = _mm_min_pd(_mm256_castpd256_pd128(a), _mm256_extractf128_pd(a, 1));
  return _mm_cvtsd_f64(_mm_min_sd(pair, _mm_unpackhi_pd(pair, pair)));
}
KD_INLINE Vector choose(unsigned bits, Vector a, Vector b) {
  const __m256i signs =
      _mm256_sllv_epi64(_mm256_set1_epi64x(bits), _mm256_setr_epi64x(63, 62, 61, 60));
  return _mm256_blendv_pd(b, a, _mm256_castsi256_pd(signs));
}
#else
constexpr int kWidth = 2;
typedef double Vector __attribute__((vector_size(16)));
typedef long long Flags __attribute__((vector_size(16)));
KD_INLINE Vector splat(double x) { return Vector{x, x}; }
KD_INLINE Vector load(const double* p) { return Vector{p[0], p[1]}; }
#if defined(__x86_64__)
KD_INLINE Vector min(Vector a, Vector b) { return _mm_min_pd(a, b); }
KD_INLINE Vector max(Vector a, Vector b) { return _mm_max_pd(a, b); }
KD_INLINE unsigned to_bits(Flags flags) { return _mm_movemask_pd(Vector(flags)); }
#else
// Not Arm's own minimum, which would treat NaN and the sign of zero otherwise than x86 does.
KD_INLINE Vector min(Vector a, Vector b) { return a < b ? a : b; }
KD_INLINE Vector max(Vector a, Vector b) { return a > b ? a : b; }
KD_INLINE unsigned to_bits(Flags flags) {
#if defined(__aarch64__)
  return vaddvq_u64(uint64x2_t(flags & Flags{1, 2}));
#else
  return (flags[0] & 1) | (flags[1] & 2);
#endif
}
#endif
#if defined(__aarch64__)
KD_INLINE Vector load(const float* p) { return vcvt_f64_f32(vld1_f32(p)); }
KD_INLINE Vector sqrt(Vector a) { return vsqrtq_f64(a); }
#else
KD_INLINE Vector load(const float* p) { return Vector{p[0], p[1]}; }
KD_INLINE Vector sqrt(Vector a) { return Vector{__builtin_sqrt(a[0]), __builtin_sqrt(a[1])}; }
#endif
KD_INLINE unsigned less(Vector a, Vector b) { return to_bits(Flags(a < b)); }
KD_INLINE unsigned at_most(Vector a, Vector b) { return to_bits(Flags(a <= b)); }
KD_INLINE double least(Vector a) { return std::min(a[0], a[1]); }
KD_INLINE Vector choose(unsigned bits, Vector a, Vector b) {
  static constexpr Flags kFlags[4] = {{0, 0}, {-1, 0}, {0, -1}, {-1, -1}};
  const Flags flags = kFlags[bits & 3];
  return Vector((Flags(a) & flags) | (Flags(b) & ~flags));
}
#endif

}  // namespace native

constexpr int kParts = kLanes / native::kWidth;

// Comparisons give one bit a lane.
struct Lanes {
  native::Vector part[kParts];

  Lanes() = default;
  KD_INLINE Lanes(double x) { KD_EACH_PART(i) part[i] = native::splat(x); }

  template <class T>
  static KD_INLINE Lanes load(const T* values) {
    Lanes result;
    KD_EACH_PART(i) result.part[i] = native::load(values + i * native::kWidth);
    return result;
  }

  // Reads only `count` values, from 1 to 7. The other lanes are zero or repeat the last value.
  template <class T>
  static KD_INLINE Lanes load_first(const T* values, size_t count) {
    Lanes result;
#if defined(__AVX512F__)
    const __mmask8 wanted = (1u << count) - 1;
    if constexpr (sizeof(T) == 8) {
      result.part[0] = _mm512_maskz_loadu_pd(wanted, values);
    } else {
      result.part[0] = _mm512_cvtps_pd(_mm256_maskz_loadu_ps(wanted, values));
    }
#elif defined(__AVX2__)
    const __m256i wanted =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    const __m128i halves[] = {_mm256_castsi256_si128(wanted), _mm256_extracti128_si256(wanted, 1)};
    KD_EACH_PART(i) {
      if constexpr (sizeof(T) == 8) {
        result.part[i] = _mm256_maskload_pd(values + 4 * i, _mm256_cvtepi32_epi64(halves[i]));
      } else {
        result.part[i] = _mm256_cvtps_pd(_mm_maskload_ps(values + 4 * i, halves[i]));
      }
    }
#else
    const auto value = [&](size_t i) { return values[std::min(i, count - 1)]; };
    KD_EACH_PART(i) result.part[i] = native::Vector{value(2 * i), value(2 * i + 1)};
#endif
    return result;
  }

  template <class ValueOf>
  static KD_INLINE Lanes of(ValueOf value_of) {
    Lanes result;
    KD_EACH_PART(i) {
      native::Vector some = {};
#pragma GCC unroll 8
      for (int j = 0; j < native::kWidth; ++j) some[j] = value_of(i * native::kWidth + j);
      result.part[i] = some;
    }
    return result;
  }

  static KD_INLINE Lanes gather(const double* values, const int* places) {
    return of([=](int lane) KD_INLINE_LAMBDA { return values[places[lane]]; });
  }

  KD_INLINE void store(double* values) const {
    KD_EACH_PART(i) std::memcpy(values + i * native::kWidth, &part[i], sizeof part[i]);
  }
};

#define KD_LANEWISE(name, expression)                    \
  KD_INLINE Lanes name(const Lanes& x, const Lanes& y) { \
    Lanes result;                                        \
    KD_EACH_PART(i) {                                    \
      const native::Vector a = x.part[i], b = y.part[i]; \
      result.part[i] = expression;                       \
    }                                                    \
    return result;                                       \
  }
KD_LANEWISE(operator+, a + b)
KD_LANEWISE(operator-, a - b)
KD_LANEWISE(operator*, (a * b))
KD_LANEWISE(operator/, a / b)
KD_LANEWISE(min, native::min(a, b))
KD_LANEWISE(max, native::max(a, b))
#undef KD_LANEWISE

KD_INLINE Lanes abs(const Lanes& a) { return max(a, 0.0 - a); }

KD_INLINE Lanes sqrt(Lanes a) {
  KD_EACH_PART(i) a.part[i] = native::sqrt(a.part[i]);
  return a;
}

KD_INLINE unsigned operator<(const Lanes& a, const Lanes& b) {
  unsigned bits = 0;
  KD_EACH_PART(i) bits |= native::less(a.part[i], b.part[i]) << (i * native::kWidth);
  return bits;
}

KD_INLINE unsigned operator<=(const Lanes& a, const Lanes& b) {
  unsigned bits = 0;
  KD_EACH_PART(i) bits |= native::at_most(a.part[i], b.part[i]) << (i * native::kWidth);
  return bits;
}

// Lanes of `a` where the bit is set, else of `b`.
KD_INLINE Lanes choose(unsigned bits, Lanes a, const Lanes& b) {
  KD_EACH_PART(i) a.part[i] = native::choose(bits >> (i * native::kWidth), a.part[i], b.part[i]);
  return a;
}

KD_INLINE double least(const Lanes& a) {
  native::Vector smallest = a.part[0];
  KD_EACH_PART(i) if (i) smallest = native::min(smallest, a.part[i]);
  return native::least(smallest);
}

KD_INLINE double greatest(const Lanes& a) { return -least(-1.0 * a); }

// Of the lanes that have a bit.
KD_INLINE int nearest_lane(unsigned lanes, const Lanes& keys) {
  return lowest_bit((keys <= least(choose(lanes, keys, kInfinity))) & lanes);
}

// Adds in a fixed order, whatever the register width.
template <class T>
KD_INLINE T sum(const T (&x)[kLanes]) {
  return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

KD_INLINE double sum(const Lanes& a) {
  double x[kLanes];
  a.store(x);
  return sum(x);
}

// Calls visit(lanes, bits of the lanes in use, offset) and never reads past the end.
template <class T, class Visit>
KD_INLINE void for_each_lanes(const T* values, size_t count, Visit visit) {
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) visit(Lanes::load(values + at), 0xFFu, at);
  if (at < count) visit(Lanes::load_first(values + at, count - at), (1u << (count - at)) - 1, at);
}

}  // namespace kd
