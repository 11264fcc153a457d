// Stored values as an array for Python.
#pragma once

#include "bind/arrays.hpp"
#include "bind/reading.hpp"
#include "tree/columns.hpp"

namespace kd {

// A column as Python holds it. `labels` is the list of texts that its values stand for, or None.
struct LabelledColumn {
  Column stored;
  nb::object labels;
};

// Missing text is None and a missing time NaT. Numbers are masked if any is missing, over NaN or 0.
class Values {
 public:
  Values(nb::handle dtype, size_t count);

  // Those of some slots go to `places`, or if that is null to the start. All others are missing.
  void read(const LabelledColumn& column, const i64* slots, const size_t* places, size_t count,
            Gathered& scratch, Reading& reading);

  nb::object array() const;
  nb::object first() const;  // or None

 private:
  PyArrayObject* numpy() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }

  const nb::object array_;
  std::vector<u8> missing_;
};

// So few are read with the interpreter's lock held.
constexpr size_t kBriefRows = 256;

// Adds a file to a reading, with readahead if so many items will touch much of it.
void expect_reads(Reading& reading, const Body& body, size_t items);

Integers integers_in(const Body& body, const Span<const u8>& bytes, size_t width);

}  // namespace kd
