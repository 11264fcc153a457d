// Hits as arrays. They are counted first, so that a listing is allocated once, or refused.
#pragma once

#include "search/range.hpp"

namespace kd {

// A listing found other hits than were counted.
struct Miscount {};

struct Listing {
  // What is written for a hit. The last two are for the stored points of `source`.
  enum Layout {
    kRow,
    kPair,   // its row and the query's, the lower first
    kEntry,  // the query's row, its own, and the bits of their distance
  } layout;
  const Forest* source;
  const i64* offsets;  // for each query, and the end
  i64* words;
  double* distances;  // with kRow; null if they are not wanted
  double* points;     // likewise
  i64* places;        // likewise
  bool sorted;        // by distance if there are distances, then by row
};

inline int words_for(Listing::Layout layout) {
  return layout == Listing::kRow ? 1 : layout == Listing::kPair ? 2 : 3;
}

// The count of a dead or hidden stored point is left as it is.
void count_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
                i64* counts, Job& job);

void list_hits(const Forest& forest, const Space& space, const Batch& batch, const Region& region,
               const Listing& listing, Job& job);

// What a thread needs for each hit of the query that it is listing.
size_t working_bytes_per_hit(bool with_values, bool sorted);

}  // namespace kd
