// An updated index has a few segments that lie over all the rest, and that most queries must enter
// too. A large batch finds its queries' leaves in those together, and fetches them ahead.
#pragma once

#include <vector>

#include "base/buffer.hpp"
#include "search/forest.hpp"

namespace kd {

struct Overlay {
  u32 segment;
  const Tree* tree;
  Buffer<u64> leaves;  // in the batch's order, each as a fraction of the tree in its leading bits

  KD_INLINE u64 leaf_of(size_t i) const { return leaves[i] >> 1 >> (63 - tree->depth); }

  KD_INLINE void prefetch(size_t i) const {
    const u64 leaf = leaf_of(i);
    if (leaf == leaf_of(i - 1)) return;
    if (tree->encoded) return tree->encoded->prefetch(tree->leaf_at(leaf));
    const size_t point_bytes = tree->dims * tree->coordinate_bytes();
    const char* points = static_cast<const char*>(tree->points);
    const u64 begin = tree->leaf_start(leaf) * point_bytes;
    const u64 end = std::min(tree->leaf_start(leaf + 1) * point_bytes, begin + 1024);
    for (u64 at = begin; at < end; at += 64) __builtin_prefetch(points + at);
  }
};

// Those of one query.
struct OverlayLeaves {
  const std::vector<Overlay>* overlays = nullptr;
  size_t query = 0;

  // kNoLeaf if it is not known.
  KD_INLINE u64 leaf_in(u32 segment) const {
    if (!overlays) return kNoLeaf;
    for (const Overlay& overlay : *overlays) {
      if (overlay.segment == segment) return overlay.leaf_of(query);
    }
    return kNoLeaf;
  }
};

}  // namespace kd
