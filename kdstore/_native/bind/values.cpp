#include "bind/values.hpp"

namespace kd {
namespace {

using namespace nb::literals;

bool is_text(nb::handle dtype) {
  require(PyArray_DescrCheck(dtype.ptr()));
  return reinterpret_cast<PyArray_Descr*>(dtype.ptr())->type_num == NPY_OBJECT;
}

nb::object new_array(nb::handle dtype, npy_intp count) {
  auto* given = reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr());
  return checked(PyArray_Zeros(1, &count, given, 0));
}

void make_column(Column* column, const Body& body, std::string name, u64 slots, size_t width,
                 Span<const u8> missing, Span<const u8> values, Span<const u8> offsets,
                 Span<const u8> text) {
  require(values.is_valid() == (width > 0) && width <= 8);
  if (!width) sized(offsets, 8 * (slots + 1));
  new (column) Column{body,
                      std::move(name),
                      slots,
                      sized(missing, slots),
                      sized(values, slots * width),
                      width,
                      integers_in(body, offsets, 8),
                      reinterpret_cast<const char*>(text.data()),
                      text.size()};
}

// The values of one run's worth of these slots, or of fewer once their text passes `most_bytes`.
nb::object read_slots(const Column& column, Span<const i64> slots, nb::handle dtype,
                      size_t most_bytes) {
  const size_t count = std::min(slots.size(), ColumnResult::kRunRows);
  nb::object result;
  Reading::steadily(column.body.watch, [&](Reading& reading) {
    ColumnResult values(dtype, count);
    expect_reads(reading, column.body, slots.size());
    values.read(column, slots.data(), nullptr, count, reading);
    values.end_run(most_bytes);
    result = values.parts();
  });
  return result;
}

// Calls test(texts, out) on the texts or labels from `first`, for as many as `out` has room.
void scan_texts(const Column& column, u64 first, Span<u8> out, Callback<void(Texts, u8*)> test) {
  require(first + out.size() < column.offsets.count);
  Reading::of(column.body, [&](Job& job) {
    job.for_each_slice(out.size(), 1 << 12, [&](size_t begin, size_t end) {
      test(column.texts(first + begin, first + end), out.data() + begin);
    });
  });
}

void flag_among(const Column& column, u64 first, const TextCodes& wanted, Span<u8> out) {
  scan_texts(column, first, out, [&](Texts texts, u8* flags) { flag_texts(texts, wanted, flags); });
}

// 0 for a text that comes before the wanted one, 1 for an equal one, and 2 for one after it.
void order_against(const Column& column, u64 first, nb::bytes text, Span<u8> out) {
  const std::string_view wanted(text.c_str(), text.size());
  scan_texts(column, first, out, [&](Texts texts, u8* sides) {
    for (size_t i = 0; i < texts.count; ++i) {
      const int order = texts[i].compare(wanted);
      sides[i] = (order >= 0) + (order > 0);
    }
  });
}

void make_slots(Slots* slots, const Body& body, u64 count, Span<const u8> run_rows,
                Span<const u8> run_slots, size_t width) {
  require(!run_rows.is_valid() || run_slots.size() == run_rows.size() + width);
  new (slots) Slots{body,
                    count,
                    run_rows.is_valid(),
                    integers_in(body, run_rows, width),
                    integers_in(body, run_slots, width),
                    {}};
}

Slots without(const Slots& whole, const Body& list, Span<const u8> places, size_t width) {
  Slots rest = whole;
  rest.lost.push_back(integers_in(list, places, width));
  return rest;
}

nb::object slots_of(const Slots& slots, Span<const i64> rows) {
  require(slots.lost.empty());
  const NewArray<i64> found(rows.size());
  Reading::of(slots.body, [&](Job& job) {
    std::copy_n(rows.data(), rows.size(), found.data);
    slots.find(found.data, rows.size(), job);
  });
  return found.object;
}

}  // namespace

ColumnResult::ColumnResult(nb::handle dtype, size_t count)
    : is_text_(is_text(dtype)),
      array_(is_text_ ? NewArray<i64>(count + 1).object : new_array(dtype, count)),
      missing_(count, 1),
      texts_(is_text_ ? std::min(count, kRunRows) : 0) {
  if (is_text_) *static_cast<i64*>(PyArray_DATA(numpy())) = 0;
}

void ColumnResult::read(const Column& column, const i64* slots, const size_t* places, size_t count,
                        Reading& reading) {
  const size_t width = PyArray_ITEMSIZE(numpy());
  const bool has_text = column.offsets.count;
  require(has_text ? is_text_ : !column.width || (!is_text_ && column.width == width));
  const Gathered out = {missing_.data() + done_,
                        static_cast<u8*>(PyArray_DATA(numpy())) + done_ * width,
                        has_text ? texts_.data() : nullptr};
  reading.run(1, [&](Job& job) { column.gather(slots, places, count, out, job); });
  last_read_ = &column;
}

void ColumnResult::end_run(size_t most_bytes) {
  const size_t first = done_, count = std::min(kRunRows, missing_.size() - first);
  if (!is_text_) return void(done_ += count);
  i64* offsets = static_cast<i64*>(PyArray_DATA(numpy()));
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < count && bytes_.size() < most_bytes; ++i) {
    if (i + kAhead < count) __builtin_prefetch(texts_[i + kAhead].data());
    if (!missing_[done_]) bytes_.append(texts_[i]);
    offsets[++done_] = bytes_.size();
  }
  if (!Texts{bytes_.data(), bytes_.size(), offsets + first, done_ - first}.are_utf8()) {
    last_read_->body.fail("column " + last_read_->name + " holds text that is not UTF-8");
  }
}

nb::tuple ColumnResult::parts() {
  if (PyArray_TYPE(numpy()) == NPY_BOOL) {
    u8* truths = static_cast<u8*>(PyArray_DATA(numpy()));
    for (size_t i = 0; i < done_; ++i) truths[i] = truths[i] != 0;
  }
  const bool is_short = done_ < missing_.size();
  missing_.resize(done_);
  if (!is_text_) return nb::make_tuple(array_, flags_if_any(missing_), nb::none());
  return nb::make_tuple(
      bytes_.release(), flags_if_any(missing_),
      is_short ? checked(PySequence_GetSlice(array_.ptr(), 0, done_ + 1)) : array_);
}

nb::object ColumnResult::first() const {
  if (missing_[0]) return nb::none();
  if (is_text_) return nb::str(bytes_.data(), bytes_.size());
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
  return {bytes.data(), bytes.size() / width, width, is_ours ? &body : nullptr};
}

void bind_values(nb::module_& module) {
  nb::class_<Column>(module, "Column")
      .def("__init__", make_column, "body"_a, "name"_a, "slots"_a, "width"_a,
           exact_or_none("missing"), exact_or_none("values"), exact_or_none("offsets"),
           exact_or_none("text"), nb::keep_alive<1, 2>())
      .def("read", read_slots, exact("slots"), "dtype"_a, "most_bytes"_a)
      .def("flag_among", flag_among, "first"_a, "wanted"_a, exact("out"))
      .def("order_against", order_against, "first"_a, "text"_a, exact("out"));
  nb::class_<Slots>(module, "Slots")
      .def("__init__", make_slots, "body"_a, "count"_a, exact_or_none("run_rows"),
           exact_or_none("run_slots"), "width"_a, nb::keep_alive<1, 2>())
      .def("without", without, "list"_a, exact("places"), "width"_a, nb::keep_alive<0, 1>(),
           nb::keep_alive<0, 2>())
      .def("of", slots_of, exact("rows"));
}

}  // namespace kd
