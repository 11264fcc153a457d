// Absent blocks of files that are copied on demand, gathered so that one round trip gets them all.
#pragma once

#include <string_view>
#include <vector>

#include "base/blocks.hpp"

namespace kd {

// Where the absent blocks of a copy come from.
class Origin {
 public:
  virtual ~Origin() = default;

  // Fills the ranges, whichever origins they have, or throws. Any thread may call it.
  virtual void fetch(const std::vector<BlockRange>& ranges) const = 0;

  // The start of the body as it came with the header. It is unchecked, and only guides fetching.
  std::string_view preview;
};

// How much of a packed array to fetch: what says where its values lie, or those too.
enum class Depth { kDirectory, kValues };

// In a copy, one lookup costs about as much as fetching an array's values for so many slots.
constexpr u64 kSlotsWorthALookup = 1 << 14;

// Small values so near to each other lie in about the same block.
constexpr u64 kNearSlots = 256;

// Calls visit(first, end) for runs that cover those of some slots that are below `limit`, with no
// step longer than `most_step`.
void for_each_cluster(const u64* slots, size_t count, u64 limit, u64 most_step,
                      Callback<void(u64, u64)> visit);

class FetchList {
 public:
  // Returns whether the bytes are present, and lists those that are not.
  bool want(const Blocks& blocks, const void* first, size_t bytes);

  // The same, but it returns the bytes, unchecked, if they are present or previewed; else null.
  const void* peek(const Blocks& blocks, const void* first, size_t bytes);

  // Lists what a read has missed, and more the more often its call has.
  void add(const Absent& absent, unsigned misses);

  // Calls read(). If that misses something, lists it and returns false.
  bool attempt(Callback<void()> read);

  // Fetches and empties the list. Returns whether there was anything in it.
  bool fetch();

  // Calls plan(list) and fetches what that lists, until it lists nothing.
  static void fetch_all(Callback<void(FetchList&)> plan);

 private:
  void add_absent(const Blocks& blocks, u64 first, u64 end);

  std::vector<BlockRange> ranges_, missed_;
};

}  // namespace kd
