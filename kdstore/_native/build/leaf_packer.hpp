// Packs a tree's points, in the caller's coordinates, a run of leaves at a time.
#pragma once

#include "build/packer.hpp"
#include "tree/tree.hpp"

namespace kd {

class LeafPacker : public Packer {
 public:
  // There is a grid for each axis. The tree's leaves are no larger than packed ones may be.
  LeafPacker(const Tree& tree, const std::vector<Grid>& grids);

  const std::vector<PackedAxis>& axes() const { return axes_; }

  bool has_leaves_up_to(u64 end) const { return next_leaf_ <= end && end <= tree_.leaves(); }

  // Packs the leaves from the next up to `end`.
  void add(u64 end, Job& job);

 private:
  template <class T>
  void write_axis(const PackedAxis& axis, const T* values, size_t count, std::string& out) const;

  const Tree& tree_;
  std::vector<PackedAxis> axes_;
  IntegerWriter records_ = IntegerWriter::of_bytes(), starts_;
  u64 next_leaf_ = 0, bytes_ = 0;
};

}  // namespace kd
