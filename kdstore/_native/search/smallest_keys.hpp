// The k smallest keys seen, for k up to 16, as a sorted array held in vector registers. Only each
// key's leading bits are kept: enough for a bound, and an insertion needs no branch.
#pragma once

#include "base/simd.hpp"

namespace kd {

class SmallestKeys {
 public:
  static constexpr size_t kCapacity = 16;
  static constexpr int kAtOnce = 4;

  // Unused slots start below every key, so the k-th smallest is always in the last.
  explicit SmallestKeys(size_t k) {
    int slots[kCapacity];
    for (size_t i = 0; i < kCapacity; ++i) slots[i] = i + k < kCapacity ? 0 : shorten(1e308);
    std::memcpy(parts_, slots, sizeof slots);
  }

  // Merges four keys at once, because each merge must wait for the one before. Slot i takes the
  // least, over j, of the larger of the j-th new key and the slot j places before it.
  KD_INLINE void insert(const double (&keys)[kAtOnce]) {
    Part a = splat(keys[0]), b = splat(keys[1]), c = splat(keys[2]), d = splat(keys[3]);
    order(a, b), order(c, d), order(a, c), order(b, d), order(b, c);
#pragma GCC unroll 4
    for (int i = kCount - 1; i >= 0; --i) {
      const Part low = i ? parts_[i - 1] : Part{}, high = parts_[i];
      const Part near = min(max(shifted<1>(low, high), a), max(shifted<2>(low, high), b));
      const Part far = min(max(shifted<3>(low, high), c), max(shifted<4>(low, high), d));
      parts_[i] = min(min(near, high), far);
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

  static KD_INLINE Part splat(double key) { return Part{} + shorten(key); }
  static KD_INLINE Part min(Part a, Part b) { return a < b ? a : b; }
  static KD_INLINE Part max(Part a, Part b) { return a > b ? a : b; }
  static KD_INLINE void order(Part& a, Part& b) {
    const Part smaller = min(a, b);
    b = max(a, b);
    a = smaller;
  }

  // The last N slots of `low`, then the first of `high`.
  template <int N>
  static KD_INLINE Part shifted(Part low, Part high) {
#if defined(__AVX512F__)
    return Part(_mm512_alignr_epi32(__m512i(high), __m512i(low), 16 - N));
#elif defined(__AVX2__)
    const __m256i middle = _mm256_permute2x128_si256(__m256i(low), __m256i(high), 0x21);
    return Part(_mm256_alignr_epi8(__m256i(high), middle, 16 - 4 * N));
#elif defined(__SSE4_2__)
    return Part(_mm_alignr_epi8(__m128i(high), __m128i(low), 16 - 4 * N));
#else
    const auto slot = [&](int i) { return i < N ? low[4 - N + i] : high[i - N]; };
    return Part{slot(0), slot(1), slot(2), slot(3)};
#endif
  }

  Part parts_[kCount];
};

}  // namespace kd
