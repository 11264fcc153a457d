// One file's points, or some of them.
#pragma once

#include <memory>

#include "base/body.hpp"
#include "tree/tree.hpp"

namespace kd {

// Leads from a row to its slot. A plain file has `order`, a packed one `blocks`, or either none.
struct RowIndex {
  Integers order;        // the slots, in the order of their rows
  Integers blocks;       // the same, divided by Integers::kBlock
  Integers sorted_rows;  // with `blocks`, unless the rows are the last ones below the limit

  bool exists() const { return order.count() || blocks.count(); }
};

// A slot is a position, or past the positions the place of a row that has values but no point.
struct Segment {
  const Body& body;
  Tree searched;
  Tree own;  // in the caller's coordinates: the same tree, unless those are degrees
  bool extreme;
  u64 live_count;
  std::shared_ptr<const void> memory;  // whatever the trees point to, other than the body
  RowIndex row_index = {};

  bool has_degrees() const { return own.dims != searched.dims; }
  u64 slots() const { return own.row_numbers.count(); }
};

// A bit for each row, lowest first. They are looked up at random, so they must be small.
struct KeptRows {
  const u8* bits = nullptr;  // null if all are kept

  KD_INLINE bool has(u64 row) const { return bits[row / 8] >> row % 8 & 1; }
};

// Sets more of the bits of the dead positions from one to another, which are at most kMostHidden.
using Hide = Callback<void(u64, u64, u64*)>;
constexpr size_t kMostHidden = 1 << 16;

// The same segment with all other rows dead too. It borrows what has not changed from `whole`.
Segment with_only(const Segment& whole, KeptRows kept, Hide hide, Job& job);
size_t flag_bytes(const Segment& whole);

// Makes a segment that has no flags into one less some slots. It takes time for those alone,
// and so leaves most boxes loose. The result too borrows from `whole`.
class Deletions {
 public:
  explicit Deletions(const Segment& whole);
  void add(const i64* slots, size_t count, Job& job);  // quickest where they rise
  Segment rest() const;

 private:
  const Segment& whole_;
  Segment rest_;
  u64 *dead_, *dead_counts_;
};

// Writes the rows and own coordinates of the points among these positions that are live and kept.
// Returns how many they are.
size_t read_live_points(const Segment& segment, u64 begin, u64 end, KeptRows kept, i64* rows,
                        double* points);

}  // namespace kd
