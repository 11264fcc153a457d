#include "bind/values.hpp"

#include <cmath>

namespace kd {
namespace {

using namespace nb::literals;

nb::object new_array(nb::handle dtype, npy_intp count) {
  require(PyArray_DescrCheck(dtype.ptr()));
  auto* given = reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr());
  return checked(PyArray_Zeros(1, &count, given, 0));
}

void make_column(LabelledColumn* column, const Body& body, std::string name, u64 slots,
                 Span<const u8> missing, Span<const u8> values, size_t width,
                 Span<const u8> offsets, Span<const u8> text, nb::object labels) {
  require(values.is_valid() == (width > 0) && width <= 8 && !(width && offsets.is_valid()));
  require(labels.is_none() || (PyList_Check(labels.ptr()) && width <= 2));
  sized(offsets, 8 * (slots + 1));
  new (column) LabelledColumn{
      {body, std::move(name), slots, sized(missing, slots), sized(values, slots * width), width,
       integers_in(body, offsets, 8), text.data(), text.size()},
      labels};
}

nb::object read_slots(const LabelledColumn& column, Span<const i64> slots, nb::handle dtype) {
  nb::object result;
  Reading::steadily(column.stored.body.watch, [&](Reading& reading) {
    Values values(dtype, slots.size());
    expect_reads(reading, column.stored.body, slots.size());
    Gathered scratch;
    values.read(column, slots.data(), nullptr, slots.size(), scratch, reading);
    result = values.array();
  });
  return result;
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

nb::object text_at(const LabelledColumn& column, const Gathered& gathered, size_t i) {
  const Column& stored = column.stored;
  if (!column.labels.is_none()) {
    u16 code = 0;
    std::memcpy(&code, &gathered.bytes[i * stored.width], stored.width);
    if (code >= PyList_GET_SIZE(column.labels.ptr())) {
      stored.body.fail("column " + stored.name + " has a code that stands for no text");
    }
    return nb::borrow(PyList_GET_ITEM(column.labels.ptr(), code));
  }
  require(stored.offsets.count);
  const size_t start = i ? gathered.text_ends[i - 1] : 0;
  const char* bytes = reinterpret_cast<const char*>(gathered.bytes.data());
  PyObject* text = PyUnicode_DecodeUTF8(bytes + start, gathered.text_ends[i] - start, nullptr);
  if (!text && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) {
    PyErr_Clear();
    stored.body.fail("column " + stored.name + " holds text that is not UTF-8");
  }
  return checked(text);
}

}  // namespace

Values::Values(nb::handle dtype, size_t count)
    : array_(new_array(dtype, count)), missing_(count, 1) {}

void Values::read(const LabelledColumn& column, const i64* slots, const size_t* places,
                  size_t count, Gathered& gathered, Reading& reading) {
  reading.run(1, [&](Job& job) { column.stored.gather(slots, count, gathered, job); });
  const size_t width = PyArray_ITEMSIZE(numpy());
  const int type = PyArray_TYPE(numpy());
  require(type == NPY_OBJECT || !column.stored.width || column.stored.width == width);
  u8* out = static_cast<u8*>(PyArray_DATA(numpy()));
  for (size_t i = 0; i < count; ++i) {
    if (gathered.missing[i]) continue;
    const size_t place = places ? places[i] : i;
    missing_[place] = false;
    if (type == NPY_OBJECT) {
      if (i % (1 << 16) == (1 << 16) - 1 && PyErr_CheckSignals()) throw nb::python_error();
      Py_SETREF(reinterpret_cast<PyObject**>(out)[place],
                text_at(column, gathered, i).release().ptr());
    } else if (type == NPY_BOOL) {
      out[place] = gathered.bytes[i] != 0;
    } else {
      std::memcpy(out + place * width, &gathered.bytes[i * width], width);
    }
  }
}

nb::object Values::array() const {
  if (std::find(missing_.begin(), missing_.end(), 1) == missing_.end()) return array_;
  const auto fill = [&](auto nothing) {
    auto* items = static_cast<decltype(nothing)*>(PyArray_DATA(numpy()));
    for (size_t i = 0; i < missing_.size(); ++i) items[i] = missing_[i] ? nothing : items[i];
  };
  const int type = PyArray_TYPE(numpy());
  if (type == NPY_OBJECT) {
    auto* items = static_cast<PyObject**>(PyArray_DATA(numpy()));
    for (size_t i = 0; i < missing_.size(); ++i) {
      if (missing_[i]) Py_SETREF(items[i], Py_NewRef(Py_None));
    }
    return array_;
  }
  if (type == NPY_DATETIME || type == NPY_TIMEDELTA) return fill(i64{NPY_DATETIME_NAT}), array_;
  if (type == NPY_FLOAT32) fill(std::nanf(""));
  if (type == NPY_FLOAT64) fill(std::nan(""));
  const NewArray<bool> mask(missing_.size());
  std::copy(missing_.begin(), missing_.end(), mask.data);
  return nb::module_::import_("numpy.ma").attr("MaskedArray")(array_, mask.object);
}

nb::object Values::first() const {
  if (missing_[0]) return nb::none();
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
  nb::class_<LabelledColumn>(module, "Column")
      .def("__init__", make_column, "body"_a, "name"_a, "slots"_a, exact_or_none("missing"),
           exact_or_none("values"), "width"_a, exact_or_none("offsets"), exact_or_none("text"),
           "labels"_a.none(), nb::keep_alive<1, 2>())
      .def("read", read_slots, exact("slots"), "dtype"_a);
  nb::class_<Slots>(module, "Slots")
      .def("__init__", make_slots, "body"_a, "count"_a, exact_or_none("run_rows"),
           exact_or_none("run_slots"), "width"_a, nb::keep_alive<1, 2>())
      .def("without", without, "list"_a, exact("places"), "width"_a, nb::keep_alive<0, 1>(),
           nb::keep_alive<0, 2>())
      .def("of", slots_of, exact("rows"));
}

}  // namespace kd
