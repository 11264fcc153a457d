// From row numbers to where they are stored, one segment after another.
#pragma once

#include <optional>
#include <vector>

#include "base/number_table.hpp"
#include "tree/snapshot.hpp"

namespace kd {

// Writes each row's slot, dead or not; or -1 if the segment lacks it. The index must exist.
void find_slots(const Tree& tree, const RowIndex& index, const i64* rows, size_t count, i64* slots,
                Job& job);

// Lists the next blocks that a copy lacks for that. Rows that the segment cannot have are left out.
void want_slots(const Tree& tree, const RowIndex& index, const i64* rows, size_t count,
                FetchList& list);

class RowPlaces {
 public:
  // `out` gets a place for each of `rows` that is live, and kNoPlace for any other. If the
  // segments are cold, each lookup will read a page from the disk.
  RowPlaces(const i64* rows, size_t count, u64* out, bool is_cold);

  bool seeks_any_of(u64 first_row, u64 end_row) const;

  // Whether reading all the segment's rows is quicker than looking so many up.
  bool are_many_for(const Segment& segment) const;
  bool would_scan(const Segment& segment, const RowIndex& index) const {
    return !index.exists() || are_many_for(segment);
  }

  void find_in(const Segment& segment, u32 number, const RowIndex& index, u64 first_row, Job& job);
  void finish();

 private:
  void look_up(const Tree& tree, u32 number, const RowIndex& index, u64 first_row, Job& job);
  void scan(const Tree& tree, u32 number, Job& job);

  const i64* const rows_;
  const size_t count_;
  u64* const out_;
  const size_t lookup_cost_;            // in rows scanned
  std::vector<size_t> sought_;          // places among the rows; those found by a scan stay
  std::optional<NumberTable> scanned_;  // the places of those
};

}  // namespace kd
