// Sums a column up for each group of a tree's boxes, as its values pass in leaf order.
#pragma once

#include "build/packer.hpp"
#include "tree/summary.hpp"
#include "tree/tree.hpp"

namespace kd {

class SummaryWriter {
 public:
  SummaryWriter(const Shape& shape, bool has_labels, bool compress, Packer& packer);

  // `codes` is null without labels. Slots past the last position are left out.
  void add(const i64* keys, const u8* is_gap, const u64* codes, size_t count);

 private:
  u64 groups_in(int tier) const { return shape_.first_group[tier + 1] - shape_.first_group[tier]; }
  void close_group();
  void write(int tier, u64 group, const Summary& summary);

  const Shape shape_;
  const bool has_labels_;
  IntegerWriter least_, greatest_, flags_, labels_;
  Summary open_;
  u64 position_ = 0, group_ = 0;
  i64 last_key_ = 0;
  std::vector<Summary> above_;  // of the groups in the tiers above the leaves
};

}  // namespace kd
