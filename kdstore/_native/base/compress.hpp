// Branch-free filtering: copy the values whose bit is set, keeping their order.
#pragma once

#include "base/simd.hpp"

namespace kd {

#if (defined(__SSE4_2__) && !defined(__AVX512F__)) || defined(__aarch64__)
// A register's smallest movable unit: AVX2 permutes 32-bit words, and the others bytes.
#if defined(__AVX2__)
using Register = __m256i;
using Unit = u32;
KD_INLINE Register permute(Register a, Register order) {
  return _mm256_permutevar8x32_epi32(a, order);
}
#elif defined(__aarch64__)
using Register = uint8x16_t;
using Unit = u8;
KD_INLINE Register permute(Register a, Register order) { return vqtbl1q_u8(a, order); }
#else
using Register = __m128i;
using Unit = u8;
KD_INLINE Register permute(Register a, Register order) { return _mm_shuffle_epi8(a, order); }
#endif

// For each bit pattern, the units to gather so that the chosen values come first.
template <int ValueBytes>
struct CompressTable {
  static constexpr int kValues = sizeof(Register) / ValueBytes;
  static constexpr int kUnits = sizeof(Register) / sizeof(Unit);
  alignas(Register) Unit orders[1 << kValues][kUnits] = {};
  constexpr CompressTable() {
    for (int bits = 0; bits < 1 << kValues; ++bits) {
      for (int unit = 0, kept = 0; unit < kUnits; ++unit) {
        if (bits >> (unit * kValues / kUnits) & 1) orders[bits][kept++] = unit;
      }
    }
  }
};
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
#elif defined(__SSE4_2__) || defined(__aarch64__)
  static constexpr CompressTable<sizeof(T)> kTable;
#pragma GCC unroll 4
  for (int at = 0; at < kLanes; at += kTable.kValues) {
    const unsigned chosen = bits >> at & first_bits(kTable.kValues);
    Register values;
    std::memcpy(&values, in + at, sizeof values);
    values = permute(values, bit_cast<Register>(kTable.orders[chosen]));
    std::memcpy(out, &values, sizeof values);
    out += count_bits(chosen);
  }
  return out;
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

}  // namespace kd
