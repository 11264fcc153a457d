#include "build/summaries.hpp"

#include <utility>

namespace kd {

SummaryWriter::SummaryWriter(const Shape& shape, bool has_labels, bool compress, Packer& packer)
    : shape_(shape),
      has_labels_(has_labels),
      least_(shape.groups(), compress ? 0 : 8),
      greatest_(shape.groups(), compress ? 0 : 8),
      flags_(shape.groups(), compress ? 0 : 8),
      labels_(has_labels ? Summary::kLabelWords * shape.groups() : 0, compress ? 0 : 8),
      above_(shape.first_group[shape.leaf_tier]) {
  packer.arrays.insert(
      packer.arrays.end(),
      {{"least", &least_}, {"greatest", &greatest_}, {"flags", &flags_}, {"masks", &labels_}});
  if (!shape.count) close_group();
}

void SummaryWriter::add(const i64* keys, const u8* is_gap, const u64* codes, size_t count) {
  for (size_t at = 0; at < count && position_ < shape_.count;) {
    const u64 group_end = shape_.leaf_start(std::min(shape_.leaves(), (group_ + 1) * kLanes));
    const size_t size = std::min<u64>(count - at, group_end - position_);
    const Summary none;
    i64 least = open_.least, greatest = open_.greatest;
    size_t gaps = 0;
    for (size_t i = at; i < at + size; ++i) {
      const i64 kept = i64(is_gap[i]) - 1;  // a mask, with which the compiler makes vectors of it
      least = std::min(least, (keys[i] & kept) | (none.least & ~kept));
      greatest = std::max(greatest, (keys[i] & kept) | (none.greatest & ~kept));
      gaps += is_gap[i];
    }
    for (size_t i = at; codes && i < at + size; ++i) {
      open_.labels[codes[i] / 64 % Summary::kLabelWords] |= u64(!is_gap[i]) << codes[i] % 64;
    }
    open_.least = least, open_.greatest = greatest;
    open_.flags |= (gaps ? Summary::kHasGaps : 0) | (gaps < size ? Summary::kHasValues : 0);
    at += size, position_ += size;
    if (position_ == group_end) close_group();
  }
}

void SummaryWriter::close_group() {
  write(shape_.leaf_tier, group_++, std::exchange(open_, {}));
  for (int tier = shape_.leaf_tier; position_ == shape_.count && tier--;) {
    for (u64 group = 0; group < groups_in(tier); ++group) {
      write(tier, group, above_[shape_.first_group[tier] + group]);
    }
  }
}

void SummaryWriter::write(int tier, u64 group, const Summary& summary) {
  if (tier) above_[shape_.first_group[tier - 1] + group / kLanes].add(summary);
  // Without values its keys mean nothing, and a neighbour's packs best.
  const bool has_values = summary.flags & Summary::kHasValues;
  if (has_values) last_key_ = summary.least;
  least_.add(last_key_), greatest_.add(has_values ? summary.greatest : last_key_);
  flags_.add(summary.flags);
  if (has_labels_) labels_.add(summary.labels.data(), Summary::kLabelWords);
}

}  // namespace kd
