// Points that must be decoded before they are searched: packed leaves, or degrees as unit vectors.
#pragma once

#include <vector>

#include "base/grid.hpp"
#include "base/integers.hpp"

namespace kd {

constexpr size_t kMostPackedLeafsize = 256;

// How one axis of packed leaves is stored.
struct PackedAxis {
  static constexpr u8 kHasCorrections = 0x80;  // in the byte that has the width

  Grid grid;
  u64 least;  // of the steps; each leaf's base counts from it
  size_t base_bytes;
};

// Corrections of that width lie round zero.
KD_INLINE u64 corrections_base(unsigned width) { return width ? -(u64{1} << (width - 1)) : 0; }

// A leaf, and the positions that it holds.
struct Leaf {
  u64 number, begin;
  size_t count;
};

class EncodedPoints {
 public:
  // `starts` says where each leaf's record starts among the bytes, and where the last ends.
  EncodedPoints(const Blocks& blocks, const u8* records, size_t size, Integers starts,
                std::vector<PackedAxis> axes)
      : blocks_(blocks), bytes_(records), size_(size), starts_(starts), axes_(std::move(axes)) {}

  // Plain degrees, which are to be made vectors.
  EncodedPoints(const Blocks& blocks, const void* degrees)
      : blocks_(blocks), bytes_(static_cast<const u8*>(degrees)) {}

  // The same degrees as unit vectors.
  EncodedPoints as_vectors(int latitude_axis) const {
    EncodedPoints vectors = *this;
    vectors.latitude_axis_ = latitude_axis;
    return vectors;
  }

  // Where a leaf lies, so that it can be checked.
  std::pair<const u8*, size_t> bytes_of(const Leaf& leaf) const;

  // Lists what a copy lacks of the leaves from one up to another.
  void want(const Leaf& first, const Leaf& end, bool are_all, Depth depth, FetchList& list) const;

  // Unchecked, and so only fit for prefetching.
  KD_INLINE const u8* first_byte(const Leaf& leaf) const {
    if (axes_.empty()) return reinterpret_cast<const u8*>(plain_degrees(leaf));
    return bytes_ + std::min<u64>(starts_.unchecked(leaf.number), size_);
  }

  KD_INLINE void prefetch(const Leaf& leaf) const {
    const u8* record = first_byte(leaf);
    KD_UNROLLED(line, 4) __builtin_prefetch(record + 64 * line);
  }

  // What `decode` needs for a leaf of so many points.
  size_t room_for(size_t count) const {
    return ((latitude_axis_ < 0 ? axes_.size() : 5) * count + 2 * kLanes) * sizeof(double);
  }

  // Writes a checked leaf as a plain one is laid out, in the tree's type.
  void decode(const Leaf& leaf, void* out) const;

  // Writes one of its points.
  void decode_point(const Leaf& leaf, size_t index, double* out) const;

 private:
  struct AxisRuns {
    Run steps, corrections;
  };

  AxisRuns next_axis(const PackedAxis& axis, size_t count, u64& at) const;
  template <class T>
  void unpack(const Leaf& leaf, T* out) const;

  const double* plain_degrees(const Leaf& leaf) const {
    return reinterpret_cast<const double*>(bytes_) + 2 * leaf.begin;
  }

  const Blocks& blocks_;
  const u8* bytes_;
  size_t size_ = 0;
  Integers starts_;
  std::vector<PackedAxis> axes_;  // none if the degrees are plain
  int latitude_axis_ = -1;        // if they are made vectors
};

}  // namespace kd
