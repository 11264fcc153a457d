// The types, limits and bit operations that every source uses.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define KD_INLINE_LAMBDA  // instrumenting every inlined copy takes many minutes
#else
#define KD_INLINE_LAMBDA __attribute__((always_inline))
#endif
#define KD_INLINE inline KD_INLINE_LAMBDA
#define KD_NOINLINE __attribute__((noinline))
#define KD_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define KD_UNROLLED(i, count) _Pragma("GCC unroll 4") for (int i = 0; i < count; ++i)

namespace kd {

using std::size_t;
// As on macOS, they are not size_t's type, so what compiles here compiles there.
using u64 = unsigned long long;
using i64 = long long;
using u32 = std::uint32_t;
using u16 = std::uint16_t;
using u8 = std::uint8_t;

constexpr int kLanes = 8;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargest = std::numeric_limits<double>::max();

template <class To, class From>
KD_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

KD_INLINE int count_bits(u64 bits) { return __builtin_popcountll(bits); }
KD_INLINE int lowest_bit(u64 bits) { return __builtin_ctzll(bits); }
KD_INLINE int highest_bit(u64 bits) { return 63 - __builtin_clzll(bits); }
KD_INLINE u64 first_bits(u64 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

}  // namespace kd
