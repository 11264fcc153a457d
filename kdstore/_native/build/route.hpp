// Deals records into buckets through the top levels of a tree whose medians are only bracketed.
#pragma once

#include "base/basics.hpp"
#include "base/job.hpp"

namespace kd {

// Points are ordered by (coordinate, row), so that equal coordinates can be split.
struct Bracket {
  i64 axis;
  double low;  // below (low, low_row) a record goes left
  u64 low_row;
  double high;  // from (high, high_row) up it goes right; in between it stays
  u64 high_row;
};

// Each record is its coordinates, anything else, and last a 64-bit row number.
struct Records {
  const u8* bytes;
  size_t count;
  size_t record_bytes;
  bool single_precision;
};

// `brackets` is a complete tree, breadth-first, and records enter it at `start`. Bucket i holds
// those that stayed at node i; the level below the last bracket takes the rest. Writes the records
// to `out` by bucket, in their order, and the 2 * bracket_count + 1 bucket sizes to `sizes`.
void route_records(Records records, const Bracket* brackets, size_t bracket_count, size_t start,
                   u8* out, i64* sizes, Job& job);

}  // namespace kd
