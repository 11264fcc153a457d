// Stored values as arrays for Python.
#pragma once

#include <optional>

#include "bind/reading.hpp"
#include "bind/texts.hpp"
#include "tree/key_table.hpp"

namespace kd {

// One column's values at some slots, which come in consecutive runs. A run may lie in several
// files.
class ColumnResult {
 public:
  // `form` is (dtype, the length of a vector or 0, whether bytes are text, a decimal's digits or
  // None).
  ColumnResult(nb::handle form, size_t count);

  // Those of some slots go to `places` in the run, or if that is null to its start.
  void read(const Column& column, const u64* slots, const size_t* places, size_t count,
            Reading& reading);
  // Any that has not been read is missing. `most_bytes` may cut the result short.
  void end_run(size_t most_bytes = ~size_t{0});

  // Its data, flags for the missing or None, and offsets or None, as `Values` takes them.
  nb::tuple parts();
  nb::object first() const;  // a number, text or None

  static constexpr size_t kRunRows = 1 << 14;

 private:
  PyArrayObject* numpy() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }

  void check_texts(size_t first) const;

  const bool has_bytes_, is_text_;
  std::optional<std::array<size_t, 2>> digits_;  // of decimals: in all, and after the point
  const size_t length_;
  const nb::object array_;  // of numbers, or of offsets
  std::vector<u8> missing_;
  std::vector<std::string_view> texts_;
  GrowingBytes bytes_;
  const Column* last_read_ = nullptr;
  size_t done_ = 0;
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
