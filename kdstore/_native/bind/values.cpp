#include "bind/values.hpp"

namespace kd {
namespace {

using namespace nb::literals;

PyArray_Descr* dtype_in(nb::handle form) {
  require(PyTuple_Check(form.ptr()) && PyTuple_GET_SIZE(form.ptr()) == 4);
  require(PyArray_DescrCheck(PyTuple_GET_ITEM(form.ptr(), 0)));
  return reinterpret_cast<PyArray_Descr*>(PyTuple_GET_ITEM(form.ptr(), 0));
}

size_t length_in(nb::handle form) { return PyLong_AsSize_t(PyTuple_GET_ITEM(form.ptr(), 1)); }

nb::object new_array(nb::handle form, size_t count, bool of_zeros) {
  const npy_intp shape[] = {npy_intp(count), npy_intp(length_in(form))};
  PyArray_Descr* dtype = dtype_in(form);
  Py_INCREF(dtype);
  return checked((of_zeros ? PyArray_Zeros : PyArray_Empty)(shape[1] ? 2 : 1, shape, dtype, 0));
}

void make_truths(PyArrayObject* array) {
  if (PyArray_TYPE(array) != NPY_BOOL) return;
  u8* truths = static_cast<u8*>(PyArray_DATA(array));
  for (size_t i = 0, size = PyArray_SIZE(array); i < size; ++i) truths[i] = truths[i] != 0;
}

const u8* bytes_at(const Body& body, u64 start, u64 size) {
  require(size <= body.size() && start <= body.size() && start + size + 64 <= body.size());
  return body.data() + start;
}

// `place` is None for zeros, a constant, or (start in the body, bytes, width or 0 if it is packed).
Integers array_at(const Body& body, nb::handle place, u64 count) {
  if (!nb::isinstance<nb::tuple>(place)) {
    return Integers::constant(count, place.is_none() ? 0 : nb::cast<i64>(place));
  }
  const auto [start, size, width] = nb::cast<std::array<u64, 3>>(place);
  require(width ? width <= 8 && !(width & (width - 1)) && size / width == count
                : size >= Integers::directory_bytes(count));
  const u8* first = bytes_at(body, start, size);
  return width ? Integers::plain(&body, first, count, width)
               : Integers::packed(body, first, size, count);
}

// `texts` counts its texts or labels, and is -1 for numbers. Without summaries, `groups` is 0.
void make_column(Column* column, const Body& body, std::string name, u64 slots, u64 groups,
                 std::string kind, size_t width, size_t length, i64 texts, nb::handle grid,
                 nb::dict arrays) {
  require(width <= 8 && !(width & (width - 1)) && length && (width || u64(texts) == slots));
  const auto array = [&](const char* key, u64 count) {
    return array_at(body, arrays.contains(key) ? nb::object(arrays[key]) : nb::none(), count);
  };
  std::array<u64, 3> text = {};
  if (arrays.contains("text")) text = nb::cast<std::array<u64, 3>>(arrays["text"]);
  const bool is_key = arrays.contains("key_filter");
  const u64 buckets = is_key ? KeyBuckets(slots).count : 0;
  new (column) Column{body,
                      std::move(name),
                      slots,
                      kind_from(kind),
                      width,
                      length,
                      grid_from(grid, width),
                      array("gaps", slots),
                      array("values", slots * length),
                      array("corrections", slots * length),
                      array("offsets", texts + 1),
                      reinterpret_cast<const char*>(bytes_at(body, text[0], text[1])),
                      text[1],
                      array("least", groups),
                      array("greatest", groups),
                      array("flags", groups),
                      array("masks", Summary::kLabelWords * groups),
                      array("key_filter", buckets),
                      array("key_starts", buckets + 1),
                      array("key_entries", slots)};
}

// The values of one run's worth of these slots, or of fewer once their text passes `most_bytes`.
nb::object read_slots(const Column& column, Span<const i64> slots, nb::handle form,
                      size_t most_bytes) {
  const size_t fitting =
      column.has_text() ? slots.size() : most_bytes / (column.width * column.length);
  const size_t count =
      std::min({slots.size(), ColumnResult::kRunRows, std::max<size_t>(1, fitting)});
  const auto* wanted = reinterpret_cast<const u64*>(slots.data());
  nb::object result;
  Reading::steadily(column.body.watch, [&](Reading& reading) {
    ColumnResult values(form, count);
    values.expect(column);
    reading.prefetch([&](FetchList& list) { column.want_each(wanted, slots.size(), list); });
    expect_reads(reading, column.body, slots.size());
    reading.is_brief = count <= kBriefRows;
    reading.run(1, [&](Job& job) {
      const auto gather = [&](Gathered out) { column.gather(wanted, nullptr, count, out, job); };
      values.read_run(0, gather, most_bytes);
    });
    result = values.parts();
  });
  return result;
}

// The numbers or codes of consecutive slots, and flags for their gaps or None. What stands in a gap
// means nothing.
nb::object read_run(const Column& column, u64 first, u64 end, nb::handle form) {
  require(first <= end && end <= column.slots);
  const nb::object numbers = new_array(form, end - first, false);
  auto* array = reinterpret_cast<PyArrayObject*>(numbers.ptr());
  require(column.width && !PyDataType_REFCHK(dtype_in(form)) &&
          size_t(PyArray_NBYTES(array)) == (end - first) * column.length * column.width);
  u8* out = static_cast<u8*>(PyArray_DATA(array));
  std::vector<u8> missing(column.gaps.is_zero() ? 0 : end - first);
  Reading::of(
      column.body,
      [&](Job&) {
        column.read_numbers(first * column.length, (end - first) * column.length, out);
        column.read_gaps(first, missing.size(), missing.data(), out);
      },
      [&](FetchList& list) { column.want(first, end, Depth::kValues, list); });
  make_truths(array);
  return nb::make_tuple(numbers, flags_if_any(missing));
}

}  // namespace

ColumnResult::ColumnResult(nb::handle form, size_t count)
    : has_bytes_(dtype_in(form)->type_num == NPY_OBJECT),
      is_text_(PyTuple_GET_ITEM(form.ptr(), 2) == Py_True),
      length_(std::max<size_t>(1, length_in(form))),
      array_(has_bytes_ ? NewArray<i64>(count + 1).object : new_array(form, count, true)),
      missing_(count, 1),
      runs_(has_bytes_ ? std::max<size_t>(1, (count + kRunRows - 1) / kRunRows) : 0) {
  if (has_bytes_) offsets()[0] = 0;
  if (const nb::handle digits = PyTuple_GET_ITEM(form.ptr(), 3); !digits.is_none()) {
    digits_ = nb::cast<std::array<size_t, 2>>(digits);
  }
}

void ColumnResult::expect(const Column& column) {
  require(column.has_text() == has_bytes_ && column.length == length_ &&
          (has_bytes_ || column.width == size_t(PyArray_ITEMSIZE(numpy()))));
  if (has_bytes_) sources_.push_back(&column);
}

void ColumnResult::read_run(size_t first, Callback<void(Gathered)> gather, size_t most_bytes) {
  u8* const missing = missing_.data() + first;
  if (!has_bytes_) {
    const size_t row_bytes = length_ * PyArray_ITEMSIZE(numpy());
    return gather({missing, static_cast<u8*>(PyArray_DATA(numpy())) + first * row_bytes, nullptr});
  }
  const size_t count = std::min(kRunRows, missing_.size() - first);
  std::vector<std::string_view> texts(count);
  gather({missing, nullptr, texts.data()});
  GrowingBytes& bytes = runs_[first / kRunRows];
  std::vector<i64> ends(count + 1);
  constexpr size_t kAhead = 16;
  size_t done = 0;
  for (; done < count && bytes.size() < most_bytes; ends[++done] = bytes.size()) {
    if (done + kAhead < count) __builtin_prefetch(texts[done + kAhead].data());
    if (!missing[done]) bytes.append(texts[done]);
  }
  if (is_text_) check_texts({bytes.data(), bytes.size(), ends.data(), done}, texts.data(), missing);
  std::copy_n(ends.data() + 1, done, offsets() + first + 1);
  if (done < count) missing_.resize(done);
}

// The copies are checked, as the file may have changed since they were made.
void ColumnResult::check_texts(const Texts& copies, const std::string_view* originals,
                               const u8* missing) const {
  const auto fail = [&](size_t i, const char* what) {
    const Column& source =
        **std::find_if(sources_.begin(), sources_.end() - 1, [&](const Column* own) {
          return std::uintptr_t(originals[i].data()) - std::uintptr_t(own->text) <= own->text_bytes;
        });
    source.body.fail("column " + source.name + " holds " + what);
  };
  for (size_t i = 0, end = copies.are_utf8() ? 0 : copies.count; i < end; ++i) {
    const Texts one = {copies.bytes, copies.size, copies.offsets + i, 1};
    if (i + 1 == end || !one.are_utf8()) fail(i, "text that is not UTF-8");
  }
  for (size_t i = 0; digits_ && i < copies.count; ++i) {
    if (!missing[i] && !is_decimal(copies[i], (*digits_)[0], (*digits_)[1])) {
      fail(i, "a decimal that is malformed");
    }
  }
}

nb::object ColumnResult::joined_runs(int workers) {
  if (runs_.size() == 1) return runs_[0].release();
  std::vector<size_t> starts = {0};
  for (const GrowingBytes& run : runs_) starts.push_back(starts.back() + run.size());
  const NewArray<u8> bytes(starts.back());
  run_job(workers, [&](Job& job) {
    job.for_each_slice(missing_.size(), kRunRows, [&](size_t i, size_t end) {
      const GrowingBytes run = std::move(runs_[i / kRunRows]);
      const size_t start = starts[i / kRunRows];
      std::copy_n(run.data(), run.size(), bytes.data + start);
      for (i64* ends = offsets() + 1; i < end; ++i) ends[i] += start;
    });
  });
  return bytes.object;
}

nb::tuple ColumnResult::parts(int workers) {
  make_truths(numpy());
  if (!has_bytes_) return nb::make_tuple(array_, flags_if_any(missing_), nb::none());
  const size_t ends = missing_.size() + 1;
  const bool is_short = ends < size_t(PyArray_SIZE(numpy()));
  return nb::make_tuple(joined_runs(workers), flags_if_any(missing_),
                        is_short ? checked(PySequence_GetSlice(array_.ptr(), 0, ends)) : array_);
}

nb::object ColumnResult::first() const {
  if (missing_[0]) return nb::none();
  if (has_bytes_) return nb::str(runs_[0].data(), runs_[0].size());
  return checked(PyArray_ToScalar(PyArray_DATA(numpy()), numpy()));
}

void expect_reads(Reading& reading, const Body& body, size_t items) {
  constexpr size_t kAroundItemBytes = 32 << 10;  // about what readahead fetches
  reading.footprint.add(body);
  if (items * kAroundItemBytes >= body.size()) reading.footprint.read_in_bulk(body);
}

Integers integers_in(const Body& body, const Span<const u8>& bytes, size_t width) {
  require((width == 4 || width == 8) && std::uintptr_t(bytes.data()) % width == 0);
  const bool is_ours = std::uintptr_t(bytes.data()) - std::uintptr_t(body.data()) < body.size();
  return Integers::plain(is_ours ? &body : nullptr, bytes.data(), bytes.size() / width, width);
}

ValueKind kind_from(const std::string& letter) {
  const size_t number = std::string_view("iuftd").find(letter);
  require(number <= size_t(ValueKind::kDecimal));
  return ValueKind(number);
}

KeyValues key_values_in(nb::handle data, nb::handle offsets) {
  if (!offsets.is_none()) {
    const Texts texts = texts_in(data, offsets);
    return {nullptr, texts, texts.count};
  }
  PyArrayObject* array = flat_array(data, NPY_INT64);
  return {static_cast<const i64*>(PyArray_DATA(array)), {}, size_t(PyArray_DIM(array, 0))};
}

Grid grid_from(nb::handle fields, size_t width) {
  const Grid grid = {nb::cast<double>(fields[0]), nb::cast<double>(fields[1]),
                     nb::cast<double>(fields[2]), width == 4, nb::cast<i64>(fields[3])};
  require(grid.factor > 0);
  return grid;
}

void bind_values(nb::module_& module) {
  nb::class_<Column>(module, "Column")
      .def("__init__", make_column, "body"_a, "name"_a, "slots"_a, "groups"_a, "kind"_a, "width"_a,
           "length"_a, "texts"_a, "grid"_a, "arrays"_a, nb::keep_alive<1, 2>())
      .def("read", read_slots, exact("slots"), "form"_a, "most_bytes"_a)
      .def("read_run", read_run, "start"_a, "stop"_a, "form"_a);
}

}  // namespace kd
