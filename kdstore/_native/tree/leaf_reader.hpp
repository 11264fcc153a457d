// The one way to a leaf's points. A plain leaf is read where it lies, and any other is decoded into
// a small cache. A reader belongs to one thread, within one call.
#pragma once

#include <utility>

#include "base/buffer.hpp"
#include "tree/tree.hpp"

namespace kd {

class LeafReader {
 public:
  // Holds the leaves round a sweep through the tree, well within the L2 cache.
  static constexpr size_t kSweepBytes = 448 << 10;

  // With no bytes to spare, it holds only the last leaf.
  explicit LeafReader(size_t cache_bytes = 0) : cache_bytes_(cache_bytes) {}
  LeafReader(const LeafReader&) = delete;

  // The leaf's points as [axis][point], checked. They last until the next call, and a vector load
  // may overrun them.
  template <class T>
  KD_INLINE const T* points(const Tree& tree, const Leaf& leaf) {
    if (!tree.encoded) return tree.open_leaf(leaf.number), tree.leaf_points<T>(leaf.begin);
    const size_t slot = leaf.number & last_slot_;
    const bool is_held =
        tags_[slot].points == tree.encoded.get() && tags_[slot].leaf == leaf.number;
    return static_cast<const T*>(is_held ? bytes_in(slot) : decode(tree, leaf));
  }

  // The rows of an encoded leaf whose points it has just given, which a vector load may overrun.
  KD_INLINE const u64* rows(const Tree& tree, const Leaf& leaf) {
    const size_t slot = leaf.number & last_slot_;
    u64* const out = reinterpret_cast<u64*>(static_cast<u8*>(bytes_in(slot)) + point_bytes_);
    if (!std::exchange(tags_[slot].has_rows, true))
      tree.row_numbers.read(leaf.begin, leaf.count, out);
    return out;
  }

  KD_INLINE void copy_point(const Tree& tree, const Leaf& leaf, u64 position, double* out) {
    tree.with_coordinate_type([&](auto type) KD_INLINE_LAMBDA {
      const auto* column = points<decltype(type)>(tree, leaf) + (position - leaf.begin);
      for (int axis = 0; axis < tree.dims; ++axis) out[axis] = column[axis * leaf.count];
    });
  }

  // Calls visit(position, its first coordinate, the stride to the next) for consecutive positions.
  template <class Visit>
  void for_each_point(const Tree& tree, u64 at, u64 end, Visit visit) {
    for (u64 number = tree.leaf_holding(at); at < end; ++number) {
      const Leaf leaf = tree.leaf_at(number);
      const u64 stop = std::min<u64>(end, leaf.begin + leaf.count);
      tree.with_coordinate_type([&](auto type) {
        const auto* columns = points<decltype(type)>(tree, leaf);
        for (u64 i = at; i < stop; ++i) visit(i, columns + (i - leaf.begin), leaf.count);
      });
      at = stop;
    }
  }

 private:
  struct Tag {
    const EncodedPoints* points;
    u64 leaf;
    bool has_rows;
  };

  void* bytes_in(size_t slot) const { return bytes_.get() + slot * slot_bytes_; }
  const void* decode(const Tree& tree, const Leaf& leaf);

  const size_t cache_bytes_;
  size_t most_points_ = 0, point_bytes_ = 0, slot_bytes_ = 0, last_slot_ = 0, decoded_ = 0;
  Tag only_tag_ = {}, *tags_ = &only_tag_;
  Buffer<Tag> many_tags_;
  Buffer<u8> bytes_;
};

// Calls found(its number, point) for each position that the tree has. They may lie anywhere.
void read_points(const Tree& tree, const u64* positions, size_t count,
                 Callback<void(size_t, const double*)> found);

}  // namespace kd
