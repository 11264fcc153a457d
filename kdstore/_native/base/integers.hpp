// An array of 64-bit integers in a file: constant, plain or packed, as formats/packing.md
// specifies.
#pragma once

#include "base/fetch_list.hpp"
#include "base/runs.hpp"

namespace kd {

// A few indices, which may be read as one run if they lie close together.
struct Picks {
  static constexpr size_t kMost = 128, kMostSpanForEach = 8;

  Picks(const u64* indices, size_t count);

  const u64* const indices;
  const size_t count;
  u64 first = 0, span = 0;  // no span if they are scattered
};

// A packed one's bytes are followed by 64 more that can be read.
class Integers {
 public:
  static constexpr size_t kBlock = 128;  // values that are packed together

  // An entry of the directory has a block's width, its base's and slope's bytes, and its offset.
  static constexpr int kBaseShift = 6, kSlopeShift = 9, kOffsetShift = 11;
  static size_t entry_bytes(u64 count) {
    return (kOffsetShift + highest_bit(9 * count | 1) + 8) / 8;
  }
  static u64 directory_bytes(u64 count) {
    return (count + kBlock - 1) / kBlock * entry_bytes(count);
  }

  Integers() = default;
  static Integers constant(u64 count, u64 value);
  // `blocks` is null if the bytes need no checking.
  static Integers plain(const Blocks* blocks, const void* first, u64 count, size_t width);
  static Integers packed(const Blocks& blocks, const u8* first, size_t size, u64 count);

  u64 count() const { return count_; }
  size_t bytes() const { return size_; }
  bool is_zero() const { return form_ == kConstant && !constant_; }

  // The bytes of some values, checked, if the array is plain and of that width; or null.
  const u8* plain_bytes(size_t width, u64 begin, u64 end) const {
    if (form_ != kPlain || width_ != width) return nullptr;
    return check(begin, end), data_ + begin * width;
  }

  // These check what they read. An index is below the count.
  u64 operator[](u64 i) const;
  void read(u64 begin, size_t count, u64* out) const;
  void gather(const Picks& picks, u64 shift, u64* out) const;  // at each index plus `shift`

  // Where a value is among those of its block, or -1.
  i64 find_in_block(u64 block, u64 value) const;

  void request(u64 begin, u64 end) const;
  void check(u64 begin, u64 end) const;

  // Returns whether some values are present in a copy, and lists the next that they need if not.
  bool want(u64 begin, u64 end, Depth depth, FetchList& list) const;

  // For a small array that others wait for: lists its whole directory if that is absent, and with
  // it the bytes where these values would lie if all runs were of one size.
  void want_early(u64 begin, u64 end, FetchList& list) const;

  // Stays within the bytes whatever they hold, but is right only after `check`.
  KD_INLINE u64 unchecked(u64 i) const {
    if (form_ != kPacked) return form_ == kPlain ? plain_value(i) : constant_;
    const u64 entry = entry_of(i / kBlock), bit = i % kBlock * width_in(entry);
    const Block block = block_at(entry);
    const u64 at = std::min<u64>(block.run.bits - data_ + bit / 8, size_);
    const u64 offset = load_word(data_ + at) >> bit % 8 & first_bits(block.run.width);
    return block.run.base + i % kBlock * block.slope + offset;
  }

  KD_INLINE void prefetch(u64 i) const {
    if (form_ != kPacked) return __builtin_prefetch(data_ + i * width_);
    const u64 entry = entry_of(i / kBlock);
    const u8* block = data_ + std::min<u64>(entry >> kOffsetShift, size_);
    __builtin_prefetch(block);
    __builtin_prefetch(block + 4 + i % kBlock * (entry & 63) / 8);
  }

  KD_INLINE void prefetch_block(u64 block) const {
    KD_UNROLLED(quarter, 4) prefetch(block * kBlock + quarter * kBlock / 4);
  }

 private:
  enum Form { kConstant, kPlain, kPacked };

  struct Block {
    Run run;
    u64 slope;
  };

  KD_INLINE u64 plain_value(u64 i) const {
    u64 value;
    widen<false>(data_ + i * width_, width_, 1, &value);
    asm("" : "+r"(value));  // as in load_word
    return value;
  }
  KD_INLINE u64 entry_of(u64 block) const { return load_word(directory_ + block * width_) & mask_; }

  KD_INLINE Block block_at(u64 entry) const {
    const u8* first = data_ + std::min<u64>(entry >> kOffsetShift, size_);
    const unsigned base_bytes = (entry >> kBaseShift & 7) + 1,
                   slope_bytes = entry >> kSlopeShift & 3;
    const u64 base = i64(load_word(first) << (64 - 8 * base_bytes)) >> (64 - 8 * base_bytes);
    return {{first + base_bytes + slope_bytes, width_in(entry), base},
            load_word(first + base_bytes) & ((1u << 8 * slope_bytes) - 1)};
  }

  size_t count_in(u64 block) const { return std::min<u64>(kBlock, count_ - block * kBlock); }
  Block checked_block(u64 block) const;
  void read_block(u64 block, u64* out, bool more_follow) const;

  Form form_ = kConstant;
  u64 count_ = 0, constant_ = 0;
  const Blocks* blocks_ = nullptr;
  const u8 *directory_ = nullptr, *data_ = nullptr;
  size_t size_ = 0;   // of the data
  size_t width_ = 0;  // the bytes of a plain value, or of an entry
  u64 mask_ = 0;
};

}  // namespace kd
