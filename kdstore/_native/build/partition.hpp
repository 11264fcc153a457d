// Stable partitions without branches: what has its bit set in `goes_left` goes left.
#pragma once

#include "base/compress.hpp"
#include "build/keys.hpp"

namespace kd {

// Some points: their keys, column after column, and their places in the source.
template <class Place>
struct Columns {
  Key* keys;
  size_t stride;
  Place* places;

  Key* column(int number) const { return keys + number * stride; }
  Columns from(size_t first) const { return {keys + first, stride, places + first}; }
};

// Moves the places and `width` columns, which all have one stride. With `Exactly`, it touches
// nothing past the ends, where another thread may be at work; otherwise up to eight items.
template <bool Exactly, class Place>
void partition(const Columns<Place> in, int width, size_t count, size_t left_count,
               const u32* goes_left, const Columns<Place> left, const Columns<Place> right) {
  const u8* const eights = reinterpret_cast<const u8*>(goes_left);
  const size_t stride = in.stride;
  size_t at = 0, lefts = 0;
  const auto move_eight = [&](int columns, unsigned bits, const Columns<Place> side,
                              size_t slot) KD_INLINE_LAMBDA {
    const Key* from = in.keys + at;
    Key* to = side.keys + slot;
    for (int i = 0; i < columns; ++i)
      store(chosen_first(eight_at(from + i * stride), bits), to + i * stride);
    compress(in.places + at, bits, side.places + slot);
  };
  const auto move_most = [&](int columns) KD_INLINE_LAMBDA {
    while (Exactly ? lefts + kLanes <= left_count && at - lefts + kLanes <= count - left_count
                   : at < count) {
      const unsigned bits = eights[at / kLanes];
      move_eight(columns, bits, left, lefts), move_eight(columns, bits ^ 0xFF, right, at - lefts);
      lefts += count_bits(bits), at += kLanes;
    }
  };
  // A constant lets the compiler unroll the loop over columns.
  width == 0   ? move_most(0)
  : width == 2 ? move_most(2)
  : width == 3 ? move_most(3)
               : move_most(width);
  if (!Exactly) return;
  const auto move_rest = [&, first = at](const Columns<Place> side, size_t slot, size_t end,
                                         unsigned flip) {
    for (at = first; slot < end; at += kLanes) {
      unsigned bits = eights[at / kLanes] ^ flip;
      if (slot + kLanes <= end) {
        move_eight(width, bits, side, slot), slot += count_bits(bits);
        continue;
      }
      for (; bits && slot < end; bits &= bits - 1, ++slot) {
        for (int i = 0; i < width; ++i) side.column(i)[slot] = in.column(i)[at + lowest_bit(bits)];
        side.places[slot] = in.places[at + lowest_bit(bits)];
      }
    }
  };
  move_rest(right, at - lefts, count - left_count, 0xFF), move_rest(left, lefts, left_count, 0);
}

}  // namespace kd
