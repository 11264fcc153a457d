// One file's points, or some of them.
#pragma once

#include <memory>

#include "base/body.hpp"
#include "tree/tree.hpp"

namespace kd {

struct Segment {
  const Body& body;
  Tree searched;
  Tree own;  // in the caller's coordinates: the same tree, unless those are degrees
  bool extreme;
  u64 live_count;
  std::shared_ptr<const void> memory;  // whatever the trees point to, other than the body

  bool has_degrees() const { return own.points != searched.points || own.dims != searched.dims; }
};

// The caller's flags, one for each row. Any but zero hides it.
struct Mask {
  const u8* flags = nullptr;
  std::ptrdiff_t stride = 0;

  explicit operator bool() const { return flags; }
  KD_INLINE bool hides(u64 row) const { return read_once(flags + i64(row) * stride); }
};

// The same segment with these rows dead too. It borrows all else from `whole`.
Segment without_rows(const Segment& whole, Mask mask, Job& job);

// Writes the rows and own coordinates of the live points among these positions that the mask, if
// there is one, does not hide. Returns how many they are.
size_t read_live_points(const Segment& segment, u64 begin, u64 end, Mask mask, i64* rows,
                        double* points);

}  // namespace kd
