// Bitonic sorting of integers in vector registers, with no branch.
#pragma once

#include <utility>

#include "base/words.hpp"

namespace kd::network {

using native::kWords;
using native::Words;
using EachWord = std::make_integer_sequence<int, kWords>;

// Word i takes the place of word i ^ Flip.
template <int Flip, int... I>
KD_INLINE Words flipped(Words a, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(a, a, (I ^ Flip)...);
}
KD_INLINE Words reversed(Words a) { return flipped<kWords - 1>(a, EachWord{}); }

// Puts each word i in order with word i ^ Flip.
template <int Flip, int... I>
KD_INLINE Words exchanged(Words a, std::integer_sequence<int, I...> each) {
  const Words b = flipped<Flip>(a, each);
  return __builtin_shufflevector(native::min(a, b), native::max(a, b),
                                 (I < (I ^ Flip) ? I : I + kWords)...);
}

KD_INLINE void exchange(Words& low, Words& high) {
  const Words least = native::min(low, high);
  high = native::max(low, high), low = least;
}

// Sorts each run of Size words, which rises and then falls or is a rotation of such.
template <int Size>
KD_INLINE Words merged(Words a) {
  if constexpr (Size > 1) return merged<Size / 2>(exchanged<Size / 2>(a, EachWord{}));
  return a;
}

template <int Size>
KD_INLINE Words sorted(Words a) {
  if constexpr (Size > 1) {
    return merged<Size / 2>(exchanged<Size - 1>(sorted<Size / 2>(a), EachWord{}));
  }
  return a;
}

// Sorts Count registers that rise and then fall. Short of a power of two, it is as if the least
// possible words came before them, which no step would move.
template <int Count>
KD_INLINE void merge(Words* a) {
  if constexpr (Count == 1) {
    a[0] = merged<kWords>(a[0]);
  } else {
    constexpr int kUpper = 1 << (31 - __builtin_clz(Count - 1)), kLower = Count - kUpper;
#pragma GCC unroll 32
    for (int i = 0; i < kLower; ++i) exchange(a[i], a[i + kUpper]);
    merge<kLower>(a), merge<kUpper>(a + kLower);
  }
}

// Count is a power of two.
template <int Count>
KD_INLINE void sort(Words* a) {
  if constexpr (Count == 1) {
    a[0] = sorted<kWords>(a[0]);
  } else {
    constexpr int kHalf = Count / 2;
    sort<kHalf>(a), sort<kHalf>(a + kHalf);
    Words falling[kHalf];
#pragma GCC unroll 32
    for (int i = 0; i < kHalf; ++i) falling[i] = reversed(a[Count - 1 - i]);
#pragma GCC unroll 32
    for (int i = 0; i < kHalf; ++i) a[kHalf + i] = falling[i];
    merge<Count>(a);
  }
}

}  // namespace kd::network
