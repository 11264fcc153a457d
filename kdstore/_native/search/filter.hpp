// A condition on the rows' values, as Python has compiled it: tests of ranges of keys, joined by
// "all" and "any". Each "not" has been moved into the tests, so what is unknown simply fails.
#pragma once

#include "base/shelf.hpp"
#include "tree/columns.hpp"
#include "tree/lookup.hpp"

namespace kd {

// What gives each slot a key or a gap.
struct KeySource {
  enum Kind {
    kValues,  // a column's keys, or their places in a lookup
    kGaps,    // a column's gaps; the keys are 0
    kAxis,    // the keys of a coordinate, or their places in a lookup
    kListed,  // 1 for some slots, and 0 for the others
    kPlace,   // each slot's own place
  } kind;
  const Shelf<Column>* columns = nullptr;
  const Lookup* lookup = nullptr;
  int axis = 0;
  std::vector<u64> places = {};  // of those listed, rising
};

// What a key is compared with. A value that no key stands for is given by a key next to it.
struct Operand {
  // How a slot that has just that key compares.
  enum Tie : std::int8_t { kBelow = -1, kEqual, kAbove, kUnknown };

  i64 key;
  std::int8_t tie;
};

struct Test {
  enum Outcome { kBelow = 1, kEqual = 2, kAbove = 4, kValue = 7, kGap = 8 };

  u32 source;
  unsigned passes;  // the outcomes that do
  Operand only;
  const i64* keys = nullptr;  // or an operand for each query
  const std::int8_t* ties = nullptr;

  KD_INLINE KeyRange range_for(u64 query) const {
    const auto [key, tie] = keys ? Operand{keys[query], ties[query]} : only;
    if (tie == Operand::kUnknown) return KeyRange::none();
    const bool below = passes & kBelow, above = passes & kAbove;
    const bool at = tie ? tie < 0 ? below : above : passes & kEqual;
    if (below == above && at == below) return {kLeastKey, kGreatestKey, !at};
    return {at == below ? kLeastKey : key, at == above ? kGreatestKey : key, !at};
  }
};

struct Filter {
  struct Node {
    enum Kind { kTest, kAll, kAny } kind;
    u32 end;  // its parts follow it, up to here
    Test test;
  };

  std::vector<Node> nodes;
  std::vector<KeySource> sources;
  u64 queries = ~u64{0};  // that it has operands for
  bool varies = false;    // between queries
};

}  // namespace kd
