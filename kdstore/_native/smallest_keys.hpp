// The k smallest keys seen, for k up to 16, as a sorted array held in vector registers. Only each
// key's leading bits are kept: enough for a bound, and an insertion needs no branch.
#pragma once

#include "simd.hpp"

namespace kd {

class SmallestKeys {
 public:
  static constexpr size_t kCapacity = 16;

  // Unused slots start below every key, so the k-th smallest is always in the last.
  explicit SmallestKeys(size_t k) {
    int slots[kCapacity];
    for (size_t i = 0; i < kCapacity; ++i) slots[i] = i + k < kCapacity ? 0 : shorten(1e308);
    std::memcpy(parts_, slots, sizeof slots);
  }

  // Each slot takes the key clamped between the slot before it and itself.
  KD_INLINE void insert(double key) {
    const Part value = Part{} + shorten(key);
#pragma GCC unroll 4
    for (int i = kCount - 1; i >= 0; --i) {
      const Part before = shifted(i ? parts_[i - 1] : Part{}, parts_[i]);
      const Part raised = before > value ? before : value;
      parts_[i] = raised < parts_[i] ? raised : parts_[i];
    }
  }

  // Above the k-th smallest key, and any key that could tie with it.
  KD_INLINE double bound() const {
    return bit_cast<double>(u64(parts_[kCount - 1][kWidth - 1] + 2) << 32);
  }

 private:
  static constexpr int kWidth = 2 * native::kWidth;
  static constexpr int kCount = kCapacity / kWidth;
  typedef int Part __attribute__((vector_size(4 * kWidth)));

  static KD_INLINE int shorten(double key) { return bit_cast<u64>(key) >> 32 & 0x7FFFFFFF; }

  // The last slot of `low`, then all but the last of `high`.
  static KD_INLINE Part shifted(Part low, Part high) {
#if defined(__AVX512F__)
    return Part(_mm512_alignr_epi32(__m512i(high), __m512i(low), 15));
#elif defined(__AVX2__)
    const __m256i middle = _mm256_permute2x128_si256(__m256i(low), __m256i(high), 0x21);
    return Part(_mm256_alignr_epi8(__m256i(high), middle, 12));
#elif defined(__SSE4_2__)
    return Part(_mm_alignr_epi8(__m128i(high), __m128i(low), 12));
#else
    return Part{low[3], high[0], high[1], high[2]};
#endif
  }

  Part parts_[kCount];
};

}  // namespace kd
