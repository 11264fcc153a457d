// The keys that one source gives to slots, read a block at a time. It belongs to one thread.
#pragma once

#include <optional>
#include <unordered_map>

#include "base/block_cache.hpp"
#include "search/filter.hpp"
#include "tree/leaf_reader.hpp"
#include "tree/snapshot.hpp"

namespace kd {

// A segment, or without a tree a released column part.
struct Holder {
  u32 number;
  u64 slots;
  const Tree* tree;  // in the caller's coordinates

  static Holder of(u32 number, const Segment& segment) {
    return {number, segment.slots(), &segment.own};
  }
};

constexpr size_t kBlockSlots = Integers::kBlock;

// A bit for each slot of a block.
using BlockBits = unsigned __int128;

class SlotKeys {
 public:
  struct Block {
    alignas(64) i64 keys[kBlockSlots + kLanes];
    BlockBits gaps;
  };

  // It keeps `blocks` of them, which is a power of two.
  SlotKeys(const KeySource& source, size_t blocks) : source_(source), blocks_(blocks) {}
  SlotKeys(SlotKeys&&) = default;

  KD_INLINE const Block& block(const Holder& holder, u64 number) {
    return blocks_.get(holder.number, number, [&](Block& out) { read(holder, number, out); });
  }

  // What lies below the children of `parent`, which lie in `tier`; with no labels.
  Summary summary(const Holder& holder, int tier, u64 parent) const;

  // The column, if its summaries have masks for the labels that are looked up.
  const Column* labelled(const Holder& holder) const;

  // The bits, as a summary has them, of the labels whose keys lie in a range.
  Summary::Labels labels_in(const Holder& holder, const KeyRange& range);

 private:
  void read(const Holder& holder, u64 number, Block& out);
  void read_column(const Holder& holder, u64 first, size_t count, Block& out);
  void read_axis(const Tree& tree, u64 first, size_t count, Block& out);
  void replace_codes(const Holder& holder, i64* codes, size_t count);

  const KeySource& source_;
  BlockCache<Block> blocks_;
  std::unique_ptr<LeafReader> leaves_;
  std::unordered_map<u32, Buffer<u32>>
      label_keys_;  // by holder: each plus 1, or 0 until it is known
};

}  // namespace kd
