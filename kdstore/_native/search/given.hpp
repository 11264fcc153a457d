// The caller's numbers, checked and turned into batches of queries.
#pragma once

#include <optional>

#include "search/batch.hpp"

namespace kd {

// A row is not finite, is out of range, would be rounded, or is a box with its ends reversed.
struct BadRow {
  size_t row;
};

// Rows of numbers as they lie, perhaps unaligned. Another thread may be writing to them.
struct Numbers {
  enum Type {
    kFloat64,
    kFloat32,
    kInt64,
    kInt32,
    kInt16,
    kInt8,
    kUint64,
    kUint32,
    kUint16,
    kUint8
  };

  const u8* first;
  Type type;
  size_t rows, width;
  std::ptrdiff_t row_stride, item_stride;
  bool swapped;  // in the other byte order, as from FITS

  // Writes rows `stride` apart. An integer that a double cannot hold becomes NaN.
  void read(size_t begin, size_t end, double* out, size_t stride) const;

  // Null unless they are aligned doubles with no gaps.
  const double* as_doubles() const;
};

// All the queries of a call, in as many batches as bound the memory for ordering them.
class Queries {
 public:
  // Gets each batch, the index of its first query, and whether it needs scaled distances.
  using Visit = Callback<void(const Batch&, size_t, bool)>;

  // A listing must search from the very values that were counted.
  enum Values { kInPlace, kCopied };

  static Queries of_points(const Forest& forest, Numbers points, Values holding, u64 hits_each = 0);
  static Queries of_boxes(const Forest& forest, Numbers lows, Numbers highs);
  static Queries of_stored_points(const Forest& source);

  size_t size() const { return size_; }
  int pieces() const { return pieces_; }

  // Whether every pass has the same values, whatever is written to the caller's.
  bool are_kept() const { return size_ <= batch_size_; }

  void for_each_batch(Job& job, Visit visit);

 private:
  enum Kind { kPoints, kBoxes, kStored };

  Queries(Kind kind, const Forest& forest, Numbers numbers = {}, Numbers highs = {},
          Values holding = kCopied, u64 hits_each = 0);

  void prepare(size_t begin, size_t end, Job& job);
  void convert(size_t begin, size_t end, double* out) const;
  bool is_lost_in_wrapping(double value, int axis) const;
  bool to_searched(double* point) const;
  bool to_pieces(double* box) const;

  const Kind kind_;
  const Forest& forest_;
  const Geometry& geometry_;
  const Numbers numbers_, highs_;
  const Values holding_;
  const u64 hits_each_;
  int pieces_ = 1;
  size_t stride_ = 0, size_ = 0, batch_size_ = 0;
  Buffer<double> values_;
  std::optional<Batch> batch_;
  bool extreme_ = false;
};

}  // namespace kd
