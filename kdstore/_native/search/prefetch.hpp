// Fetches what a batch will read from files that are copied on demand, in a few round trips.
//
// It walks the boxes in the order that the search will, with bounds from the boxes alone. Nothing
// here decides an answer: a search that needs more says so, and its call starts again.
#pragma once

#include "search/batch.hpp"
#include "search/reach.hpp"

namespace kd {

// `pieces` is 0 for points, and for boxes as in a Region.
void prefetch_for(const Forest& forest, QueryRows rows, int pieces, Job& job);

// The same for queries that are the points of `source`.
void prefetch_for(const Forest& forest, const Forest& source, Job& job);

// Every tree, and any columns that the call reads.
void prefetch_everything(const Forest& forest);

}  // namespace kd
