// The parts of one segment that a call is expected to read, as runs of its leaves.
#pragma once

#include "search/forest.hpp"
#include "search/reach.hpp"

namespace kd {

class Needs {
 public:
  enum Part {
    kSubtrees,   // boxes, and the directories of all that lies below them
    kSummaries,  // of the columns that the filter tests
    kTested,     // those columns' values
    kLeaves,     // points, rows, and the values of every column that the call reads
    kParts
  };

  Needs(const Forest& forest, u32 segment)
      : forest_(forest), tree_(forest.enter(segment)), segment_(segment) {}

  void add(Part part, u64 first_leaf, u64 end_leaf);
  void add_everything() { add(kLeaves, 0, tree_.leaves()), add(kSummaries, 0, tree_.leaves()); }
  bool are_everything() { return merge(kLeaves), runs_[kLeaves] == Runs{{0, tree_.leaves()}}; }

  // Lists the next blocks that they lack.
  void want(FetchList& list);

  // Returns whether the filter's summaries of one group are present, and lists them if not.
  bool want_summaries(int tier, u64 parent, FetchList& list) const;

 private:
  using Runs = std::vector<std::pair<u64, u64>>;

  void merge(Part part);
  void want_run(Part part, u64 first, u64 end, FetchList& list) const;
  void for_each_tested(Callback<void(const Column&)> visit) const;

  const Forest& forest_;
  const Tree& tree_;
  const u32 segment_;
  Runs runs_[kParts];
};

}  // namespace kd
