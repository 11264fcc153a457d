// Stable partitions without branches: what has its bit set in `goes_left` goes left.
#pragma once

#include "base/compress.hpp"

namespace kd {

// Points, column after column, and their row numbers.
template <class T, class Row>
struct Columns {
  T* values;
  Row* rows;
  size_t count;
};

// With no `dims`, moves only the row numbers, and `left.rows` may be `in.rows`.
template <class T, class Row>
KD_INLINE void partition(const Columns<T, Row> in, int dims, const u8* goes_left,
                         const Columns<T, Row> left, const Columns<T, Row> right) {
  size_t at = 0, lefts = 0;
  const auto move_eight = [&](unsigned used, auto filter) KD_INLINE_LAMBDA {
    const unsigned bits = goes_left[at / kLanes];
    for (int axis = 0; axis < dims; ++axis) {
      const T* values = in.values + axis * in.count + at;
      filter(values, bits ^ used, right.values + axis * right.count + at - lefts);
      filter(values, bits, left.values + axis * left.count + lefts);
    }
    filter(in.rows + at, bits ^ used, right.rows + at - lefts);
    filter(in.rows + at, bits, left.rows + lefts);
    lefts += count_bits(bits);
  };
  for (; lefts + kLanes <= left.count && at - lefts + kLanes <= right.count; at += kLanes) {
    move_eight(0xFF, [](auto... arguments) KD_INLINE_LAMBDA { compress(arguments...); });
  }
  // One side is nearly full, so nothing may be written past the values that it takes.
#if defined(__AVX512F__)
  for (; at < in.count; at += kLanes) {
    move_eight(first_bits(std::min<size_t>(kLanes, in.count - at)),
               [](auto... arguments) KD_INLINE_LAMBDA { compress_exactly(arguments...); });
  }
#else
  const auto move_rest = [&](Columns<T, Row> side, size_t slot, unsigned flip) KD_INLINE_LAMBDA {
    // A point for the other side is overwritten by the next.
    for (size_t i = at; slot < side.count; ++i) {
      for (int axis = 0; axis < dims; ++axis) {
        side.values[axis * side.count + slot] = in.values[axis * in.count + i];
      }
      side.rows[slot] = in.rows[i];
      slot += (goes_left[i / kLanes] >> i % kLanes ^ flip) & 1;
    }
  };
  move_rest(right, at - lefts, 1);
  move_rest(left, lefts, 0);
#endif
}

}  // namespace kd
