// Eight 64-bit integers at a time, and the unpacking of runs into them.
#pragma once

#include "base/runs.hpp"
#include "base/simd.hpp"

namespace kd {

namespace native {
typedef u64 Longs __attribute__((vector_size(sizeof(Vector))));
}

// Eight 64-bit integers.
struct Longs {
  native::Longs part[kParts];

  static KD_INLINE Longs bits_of(const Lanes& x) {
    Longs bits;
    KD_EACH_PART(i) bits.part[i] = native::Longs(x.part[i]);
    return bits;
  }
  static KD_INLINE Longs load(const void* values) {
    Longs x;
    KD_EACH_PART(i)
    std::memcpy(&x.part[i], static_cast<const u64*>(values) + i * native::kWidth, sizeof x.part[i]);
    return x;
  }
  static KD_INLINE Longs counting_from(u64 first) {
    static constexpr u64 kSteps[kLanes] = {0, 1, 2, 3, 4, 5, 6, 7};
    Longs x = load(kSteps);
    KD_EACH_PART(i) x.part[i] += first;
    return x;
  }

  // A bit for each that is at most `span` above `first`.
  KD_INLINE unsigned within(u64 first, u64 span) const {
#if defined(__AVX512F__)
    return native::bits_of_mask(
        _mm512_cmple_epu64_mask(__m512i(part[0] - first), _mm512_set1_epi64(span)));
#else
    // As a float, a comparison's "true" is NaN, which is not at most anything.
    Lanes outside;
    KD_EACH_PART(i) outside.part[i] = native::Vector(part[i] - first > span);
    return outside <= 0.0;
#endif
  }
  KD_INLINE Lanes as_floats() const {
    Lanes x;
    KD_EACH_PART(i) x.part[i] = native::Vector(part[i]);
    return x;
  }
  KD_INLINE void store(u64* values) const {
    KD_EACH_PART(i) std::memcpy(values + i * native::kWidth, &part[i], sizeof part[i]);
  }
};

// Calls visit(values, offset of the first) for each eight, of which the last may be too many.
template <class Visit>
KD_INLINE void for_each_eight(const Run run, size_t count, Visit visit) {
  const u64 mask = first_bits(run.width), own_base = run.base;
  const size_t step = run.width;
  const u8* from = run.bits;
  Longs values;
#if defined(__AVX512F__)
  const __m512i lanes = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
  const auto starts = native::Longs(_mm512_mul_epu32(lanes, _mm512_set1_epi64(step)));
  const __m512i low = __m512i(starts >> 6), high = __m512i((starts >> 6) + 1);
  const __m512i down = __m512i(starts & 63), up = __m512i(64 - (starts & 63));
  for (size_t at = 0; at < count; at += kLanes, from += step) {
    const __m512i words = _mm512_loadu_si512(from);
    const __m512i joined = _mm512_srlv_epi64(_mm512_permutexvar_epi64(low, words), down) |
                           _mm512_sllv_epi64(_mm512_permutexvar_epi64(high, words), up);
    values.part[0] = (native::Longs(joined) & mask) + own_base;
    visit(values, at);
  }
#elif defined(__AVX2__)
  // Each half of a register loads the sixteen bytes that hold two offsets.
  __m256i picks[kParts], shifts[kParts];
  KD_EACH_PART(i) {
    const __m256i lanes = _mm256_setr_epi64x(4 * i, 4 * i + 1, 4 * i + 2, 4 * i + 3);
    const __m256i starts = _mm256_mul_epu32(lanes, _mm256_set1_epi64x(step));
    const __m256i bytes = _mm256_srli_epi64(starts, 3);
    const __m256i within = bytes - _mm256_unpacklo_epi64(bytes, bytes);
    const __m256i spread = _mm256_setr_epi64x(0, 0x0808080808080808, 0, 0x0808080808080808);
    picks[i] = _mm256_shuffle_epi8(within, spread) + 0x0706050403020100, shifts[i] = starts & 7;
  }
  for (size_t at = 0; at < count; at += kLanes, from += step) {
    KD_EACH_PART(i) {
      const auto half = [&](int lane) {
        return reinterpret_cast<const __m128i*>(from + lane * step / 8);
      };
      const __m256i words = _mm256_loadu2_m128i(half(4 * i + 2), half(4 * i));
      const __m256i own = _mm256_srlv_epi64(_mm256_shuffle_epi8(words, picks[i]), shifts[i]);
      values.part[i] = (native::Longs(own) & mask) + own_base;
    }
    visit(values, at);
  }
#else
  for (size_t at = 0; at < count; at += kLanes, from += step) {
    const auto offset = [&](int lane) {
      return load_word(from + lane * step / 8) >> lane * step % 8;
    };
    KD_EACH_PART(i) {
      values.part[i] = (native::Longs{offset(2 * i), offset(2 * i + 1)} & mask) + own_base;
    }
    visit(values, at);
  }
#endif
}

}  // namespace kd
