// Branch-free filtering: copy the values whose bit is set, keeping their order.
#pragma once

#include "simd.hpp"

namespace kd {

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each bit pattern, the 32-bit words to gather so that the chosen values come first.
template <int WordsPerValue>
struct CompressTable {
  static constexpr int kValues = 8 / WordsPerValue;
  alignas(32) u32 words[1 << kValues][8] = {};
  constexpr CompressTable() {
    for (int bits = 0; bits < 1 << kValues; ++bits) {
      for (int word = 0, kept = 0; word < 8; ++word) {
        if (bits >> (word / WordsPerValue) & 1) words[bits][kept++] = word;
      }
    }
  }
};

template <class T>
KD_INLINE T* compress_register(__m256i values, unsigned bits, T* out) {
  static constexpr CompressTable<sizeof(T) / 4> kTable;
  const __m256i order = _mm256_load_si256(reinterpret_cast<const __m256i*>(kTable.words[bits]));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permutevar8x32_epi32(values, order));
  return out + count_bits(bits);
}
#endif

// Filters eight values of 4 or 8 bytes. May write eight; `out` may trail `in` in one array.
template <class T>
KD_INLINE T* compress(const T* in, unsigned bits, T* out) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 8) {
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi64(bits, _mm512_loadu_si512(in)));
  } else {
    _mm256_storeu_epi32(out, _mm256_maskz_compress_epi32(bits, _mm256_loadu_epi32(in)));
  }
  return out + count_bits(bits);
#elif defined(__AVX2__)
  const auto* registers = reinterpret_cast<const __m256i*>(in);
  if constexpr (sizeof(T) == 4) return compress_register(_mm256_loadu_si256(registers), bits, out);
  out = compress_register(_mm256_loadu_si256(registers), bits & 15, out);
  return compress_register(_mm256_loadu_si256(registers + 1), bits >> 4, out);
#else
#pragma GCC unroll 8
  for (int i = 0; i < kLanes; ++i) {
    *out = in[i];
    out += bits >> i & 1;
  }
  return out;
#endif
}

KD_INLINE double* compress(const Lanes& lanes, unsigned bits, double* out) {
  double values[kLanes];
  lanes.store(values);
  return compress(values, bits, out);
}

// As compress, but touches only the chosen values and their destinations.
template <class T>
KD_INLINE T* compress_exactly(const T* in, unsigned bits, T* out) {
#if defined(__AVX512F__)
  const __mmask8 filled = (1u << count_bits(bits)) - 1;
  if constexpr (sizeof(T) == 8) {
    const __m512i values = _mm512_maskz_loadu_epi64(bits, in);
    _mm512_mask_storeu_epi64(out, filled, _mm512_maskz_compress_epi64(bits, values));
  } else {
    const __m256i values = _mm256_maskz_loadu_epi32(bits, in);
    _mm256_mask_storeu_epi32(out, filled, _mm256_maskz_compress_epi32(bits, values));
  }
  return out + count_bits(bits);
#else
  for (; bits; bits &= bits - 1) *out++ = in[lowest_bit(bits)];
  return out;
#endif
}

// A stable partition: values whose bit is set go to `left`, the others to `right`.
template <class T>
KD_INLINE void partition(const T* in, size_t count, const u8* goes_left, T* left, size_t left_count,
                         T* right) {
  size_t at = 0;
  const T* const left_end = left + left_count;
  const T* const right_end = right + (count - left_count);
  for (; at + kLanes <= count; at += kLanes) {
    const unsigned bits = goes_left[at / kLanes];
    __builtin_prefetch(in + at + 256);
    __builtin_prefetch(left + 64, 1);
    __builtin_prefetch(right + 64, 1);
    if (left_end - left >= kLanes && right_end - right >= kLanes) {
      left = compress(in + at, bits, left);
      right = compress(in + at, bits ^ 0xFF, right);
    } else {
      left = compress_exactly(in + at, bits, left);
      right = compress_exactly(in + at, bits ^ 0xFF, right);
    }
  }
  if (at < count) {
    const unsigned bits = goes_left[at / kLanes];
    compress_exactly(in + at, bits, left);
    compress_exactly(in + at, bits ^ first_bits(count - at), right);
  }
}

}  // namespace kd
