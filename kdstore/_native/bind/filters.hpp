// A filter as Python holds it.
#pragma once

#include "bind/interpreter.hpp"
#include "search/filter.hpp"
#include "tree/snapshot.hpp"

namespace kd {

// It is made from nested tuples. A junction is (whether any part will do, its parts), and a test is
// (source, lookup or None, the outcomes that pass, key, tie). The key and the tie may be arrays,
// for each query. A source is a Field, the number of an axis, an array of rising places, or None
// for each slot's own place.
class GivenFilter : public Filter {
 public:
  explicit GivenFilter(nb::tuple tree) : tree_(std::move(tree)) { add(tree_, 0); }

  // Guards memory against one that was made for another index.
  void require_fit(size_t segments, int m) const;

 private:
  void add(nb::handle node, int depth);
  u32 add_source(nb::handle given, nb::handle lookup, unsigned passes);

  const nb::tuple tree_;  // which keeps all that it points to alive
};

}  // namespace kd
