// From row numbers to their points, one segment after another.
#pragma once

#include <vector>

#include "base/rising.hpp"
#include "tree/segment.hpp"

namespace kd {

class RowPoints {
 public:
  // `out` gets a point for each of `rows`, and NaN until that is found. A negative row has none.
  RowPoints(const i64* rows, size_t count, int dims, double* out);

  bool seeks_any_of(u64 first_row, u64 end_row) const;

  // `order` is the segment's positions in the order of their rows, or null.
  void find_in(const Segment& segment, const Integers* order, u64 first_row, Job& job);

 private:
  void look_up(const Tree& tree, const Integers& order, u64 first_row, Job& job);
  void scan(const Tree& tree, Job& job);
  size_t bucket_of(u64 row) const { return row * 0x9E3779B97F4A7C15 >> (64 - bucket_bits_); }

  const i64* const rows_;
  const size_t count_;
  double* const out_;
  std::vector<size_t> sought_;  // places among the rows; those found by a scan stay

  // For scans, the sought rows by hash: each bucket's first place and each place's next, plus 1.
  std::vector<size_t> firsts_, nexts_;
  int bucket_bits_ = 1;
};

}  // namespace kd
