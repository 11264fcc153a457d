// What a column holds below a group of boxes. formats/columns.md is the specification.
#pragma once

#include "tree/sort_keys.hpp"

namespace kd {

struct Summary {
  static constexpr int kLabelWords = 4;
  using Labels = std::array<u64, kLabelWords>;  // a bit for each code's remainder by 256
  enum Flags { kHasGaps = 1, kHasValues = 2 };  // NaN counts as a gap

  i64 least = kGreatestKey, greatest = kLeastKey;
  u64 flags = 0;
  Labels labels = {};

  void add(const Summary& other) {
    least = std::min(least, other.least), greatest = std::max(greatest, other.greatest);
    flags |= other.flags;
    for (int i = 0; i < kLabelWords; ++i) labels[i] |= other.labels[i];
  }
};

}  // namespace kd
