// Runs of integers that are stored as a base, and an offset of a few bits for each.
#pragma once

#include "base/basics.hpp"

namespace kd {

// A mapped file may change at any moment, so the compiler must not read these bytes again.
KD_INLINE u64 load_word(const u8* bytes) {
  u64 word;
  std::memcpy(&word, bytes, sizeof word);
  asm("" : "+r"(word));
  return word;
}

// Calls work(Item{}) with the unsigned type of 1, 2, 4 or 8 bytes.
template <class Work>
KD_INLINE void with_unsigned(size_t width, Work work) {
  width == 1 ? work(u8{}) : width == 2 ? work(u16{}) : width == 4 ? work(u32{}) : work(u64{});
}

// Reads integers of `width` bytes, which need not be aligned.
template <bool Signed>
KD_INLINE void widen(const u8* items, size_t width, size_t count, u64* out) {
  with_unsigned(width, [&](auto type) KD_INLINE_LAMBDA {
    for (size_t i = 0; i < count; ++i) {
      std::conditional_t<Signed, std::make_signed_t<decltype(type)>, decltype(type)> item;
      std::memcpy(&item, items + i * sizeof item, sizeof item);
      out[i] = item;
    }
  });
}

// The widths from 57 to 63 are not used, so that one load of eight bytes gets any offset.
constexpr unsigned kMostNarrowWidth = 56;
KD_INLINE unsigned width_to_hold(u64 offset) {
  const unsigned width = offset ? highest_bit(offset) + 1 : 0;
  return width > kMostNarrowWidth ? 64 : width;
}

// A width is stored in six bits.
KD_INLINE unsigned code_of_width(unsigned width) { return std::min(width, 63u); }
KD_INLINE unsigned width_in(u64 word) { return (word & 63) + ((word & 63) == 63); }

KD_INLINE size_t run_bytes(size_t count, unsigned width) { return (count * width + 7) / 8; }

// Reading one may touch up to 64 bytes past its end.
struct Run {
  const u8* bits;
  unsigned width;
  u64 base;

  KD_INLINE u64 operator[](size_t i) const {
    return base + (load_word(bits + i * width / 8) >> i * width % 8 & first_bits(width));
  }
};

// The least of some signed values, and the width that their offsets from it need.
struct Frame {
  u64 base;
  unsigned width;
};

KD_INLINE Frame frame_of(const u64* values, size_t count) {
  i64 least = count ? values[0] : 0, greatest = least;
  for (size_t i = 0; i < count; ++i) {
    least = std::min(least, i64(values[i])), greatest = std::max(greatest, i64(values[i]));
  }
  return {u64(least), width_to_hold(u64(greatest) - u64(least))};
}

// Writes the offsets of some values from `base`, and returns their end. `out` has 8 bytes to spare.
inline u8* write_run(const u64* values, size_t count, u64 base, unsigned width, u8* out) {
  u8* const end = out + run_bytes(count, width);
  u64 held = 0;
  for (size_t i = 0, used = 0; width && i < count; ++i) {
    held |= (values[i] - base) << used, used += width;
    std::memcpy(out, &held, sizeof held);
    held = used < 64 ? held >> (used & ~size_t{7}) : 0;
    out += used / 8, used %= 8;
  }
  return end;
}

}  // namespace kd
