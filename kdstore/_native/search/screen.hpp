// One thread's use of a filter: which slots pass, and what the summaries say of a group of boxes.
#pragma once

#include "search/slot_keys.hpp"

namespace kd {

// The filter has failed so many slots that the call should start again in another way.
struct CostlyFilter {};

enum class Verdict { kNone, kSome, kAll };

class Screen {
 public:
  static constexpr u64 kNoLimit = ~u64{0};

  // Summaries lie apart, so all but the root's wait until so many points have been tested in vain.
  static constexpr u64 kWasteBeforeSummaries = 256;
  static constexpr u64 kMostTestedInOrder = 4096;

  // Its queries are numbered from `first_query` of the filter's. It may waste `allowance` tests,
  // and `for_each` more for each query.
  explicit Screen(const Filter& filter, u64 first_query = 0, u64 allowance = kNoLimit,
                  u64 for_each = 0);

  bool varies() const { return filter_.varies; }

  // A bit for each of up to 64 slots that passes for a query.
  u64 passing(const Holder& holder, u64 query, u64 first, size_t count);

  // The same for each of up to eight queries.
  void passing(const Holder& holder, const u64* queries, size_t size, u64 first, size_t count,
               u64* out);

  bool any_pass(const Holder& holder, u64 query, u64 first, u64 end);

  // Of the slots below the children of `parent`, which lie in `tier`. It may work for about as
  // long as testing `effort` slots takes.
  Verdict verdict(const Holder& holder, u64 query, int tier, u64 parent, u64 effort);

  void count_query() { allowance_ += for_each_; }

  // Counts tests that found nothing.
  void waste(u64 tests) {
    if (allowance_ < tests) throw CostlyFilter{};
    allowance_ -= tests;
  }

  // Writes a bit for each slot that passes for every query, from the start of a block to `end`.
  // Returns a slot from `end` on, before which no more pass.
  u64 flag(const Holder& holder, u64 first, u64 end, u64* bits, Job& job);

 private:
  struct Outcome {
    u64 tag = kNoPlace;
    u64 words[2];
  };
  struct PassingLabels {
    u32 holder = kNoSegment;
    KeyRange range;
    Summary::Labels bits;
  };

  // Some slots of one block, and the queries that they are tested for.
  struct Trial {
    const Holder& holder;
    u64 first;
    size_t count;
    const u64* queries;
    size_t size;
  };

  void run(u32 node, const Trial& trial, u64* out);
  BlockBits passing_in_block(const Holder& holder, u64 block);
  Verdict verdict_of(u32 node, const Holder& holder, u64 query, int tier, u64 parent, u64 effort);
  bool has_passing_label(u32 node, const Holder& holder, const KeyRange& range, u64 summary,
                         u64 effort);
  u64 next_candidate(const Holder& holder, int tier, u64 parent, u64 from);

  const Filter& filter_;
  const u64 first_query_, for_each_;
  u64 allowance_;
  std::vector<SlotKeys> keys_;         // by source
  std::vector<PassingLabels> labels_;  // by node
  std::array<Outcome, 64> outcomes_;   // of blocks, unless it varies
};

}  // namespace kd
