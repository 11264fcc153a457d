// The blocks that one thread has decoded, each in the one place that its number gives.
#pragma once

#include <memory>
#include <vector>

#include "base/basics.hpp"

namespace kd {

template <class Block>
class BlockCache {
 public:
  // It keeps `size` of them, which is a power of two.
  explicit BlockCache(size_t size) : tags_(size, kNone), blocks_(new Block[size]) {}

  // Calls fill(block) unless it has that one already. The block lasts until the next call.
  template <class Fill>
  KD_INLINE const Block& get(u32 segment, u64 number, Fill fill) {
    const u64 tag = u64{segment} << 44 | number;
    const size_t at = (number + 11 * segment) & (tags_.size() - 1);
    if (KD_UNLIKELY(tags_[at] != tag)) tags_[at] = kNone, fill(blocks_[at]), tags_[at] = tag;
    return blocks_[at];
  }

 private:
  static constexpr u64 kNone = ~u64{0};

  std::vector<u64> tags_;
  std::unique_ptr<Block[]> blocks_;
};

// A size that holds those round a sweep of so many queries, but costs a small call little.
inline size_t blocks_for(size_t queries, size_t most) {
  return std::min(most, size_t{2} << highest_bit(queries | 4));
}

}  // namespace kd
