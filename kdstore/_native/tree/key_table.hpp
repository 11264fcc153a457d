// Leads from the value of a key column to its slot. formats/keys.md is the specification.
#pragma once

#include "tree/columns.hpp"
#include "tree/snapshot.hpp"

namespace kd {

// Each bit of a word decides about half of the result's. This is SplitMix64's last step.
KD_INLINE u64 mixed(u64 word) {
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

// Values of a key column: texts, or else the sort keys of integers.
struct KeyValues {
  const i64* numbers;
  Texts texts;
  size_t count;

  u64 hash(size_t i) const;
};

// How hashes are spread over the buckets of a table.
struct KeyBuckets {
  static constexpr u64 kSlotsInEach = 6;
  static constexpr int kMarkBits = 16, kStoredMarkBits = 8;

  explicit KeyBuckets(u64 slots) : count(slots / kSlotsInEach + 1) {}

  u64 bucket_of(u64 hash) const { return static_cast<unsigned __int128>(hash) * count >> 64; }
  static u64 mark_of(u64 hash) { return hash & first_bits(kMarkBits); }

  // The bits that a mark sets in its bucket's word of the filter.
  static u64 pattern_of(u64 mark) {
    u64 pattern = 0, choices = mixed(mark + 1);
    KD_UNROLLED(i, 4) pattern |= u64{1} << (choices >> 6 * i & 63);
    return pattern;
  }

  const u64 count;
};

// Seeks some keys in one segment after another.
class KeySearch {
 public:
  // Each of `places` is to be kNoPlace at first. A key that is found live gets its place and row.
  KeySearch(KeyValues keys, const u8* missing, u64* places, i64* rows);

  size_t left() const { return sought_.size(); }
  void find_in(const Segment& segment, u32 number, const Column& column, Job& job);

  // Lists the next blocks that a copy lacks for that.
  void want(const Segment& segment, const Column& column, FetchList& list) const;

 private:
  static constexpr size_t kStep = Picks::kMost;

  struct Candidates {
    size_t count = 0;
    u64 slots[kStep];
    size_t keys[kStep];
  };

  void confirm(const Segment& segment, u32 number, const Column& column, Candidates& candidates,
               Job& job);

  struct Sought {
    u64 hash, pattern;
    size_t key;
  };

  const KeyValues keys_;
  u64* const places_;
  i64* const rows_;
  std::vector<Sought> sought_;
  bool has_found_ = false;
};

}  // namespace kd
