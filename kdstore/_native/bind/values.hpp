// Stored values as arrays for Python.
#pragma once

#include <optional>

#include "bind/reading.hpp"
#include "bind/texts.hpp"
#include "tree/key_table.hpp"

namespace kd {

// One column's values at some slots. They are read in runs, which threads may share, and a run may
// lie in several files.
class ColumnResult {
 public:
  // `form` is (dtype, the length of a vector or 0, whether bytes are text, a decimal's digits or
  // None).
  ColumnResult(nb::handle form, size_t count);
  ColumnResult(ColumnResult&&) = default;

  // Checks that this can hold the values of a column that will be read.
  void expect(const Column& column);

  // Has gather(out) find the values of the run that starts at `first`. Any that it leaves is
  // missing. `most_bytes` may cut the result short, if this is its only run.
  void read_run(size_t first, Callback<void(Gathered)> gather, size_t most_bytes = ~size_t{0});

  // Its data, flags for the missing or None, and offsets or None, as `Values` takes them.
  nb::tuple parts(int workers = 1);
  nb::object first() const;  // a number, text or None

  static constexpr size_t kRunRows = 1 << 14;

 private:
  PyArrayObject* numpy() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }

  i64* offsets() const { return static_cast<i64*>(PyArray_DATA(numpy())); }

  void check_texts(const Texts& copies, const std::string_view* originals, const u8* missing) const;
  nb::object joined_runs(int workers);

  const bool has_bytes_, is_text_;
  std::optional<std::array<size_t, 2>> digits_;  // of decimals: in all, and after the point
  const size_t length_;
  const nb::object array_;  // of numbers, or of offsets
  std::vector<u8> missing_;
  std::vector<GrowingBytes> runs_;      // of texts, whose offsets count from their run's start
  std::vector<const Column*> sources_;  // of texts
};

// So few are read with the interpreter's lock held.
constexpr size_t kBriefRows = 256;

// Adds a file to a reading, with readahead if so many items will touch much of it.
void expect_reads(Reading& reading, const Body& body, size_t items);

// Plain integers, which are checked if they lie in the body.
Integers integers_in(const Body& body, const Span<const u8>& bytes, size_t width);

// The segment's own, unless Python has derived the order of its rows.
RowIndex row_index_of(const Segment& segment, const Span<const u8>& derived_order);

// From numpy's letter for numbers, "t" for text or binary, or "d" for decimals.
ValueKind kind_from(const std::string& letter);

// From sort keys, or with `offsets` from the bytes of texts.
KeyValues key_values_in(nb::handle data, nb::handle offsets);

// From (step, origin, divisor, factor), for numbers of `width` bytes.
Grid grid_from(nb::handle fields, size_t width);

}  // namespace kd
