// A table's lines as CSV, and as Python's dictionaries.
#include <charconv>
#include <cmath>
#include <string_view>
#include <vector>

#include "bind/texts.hpp"

namespace kd {
namespace {

template <class Integer>
void append_integer(std::string& out, Integer value) {
  char digits[24];
  out.append(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

// The shortest digits that give the number back, laid out as Python does.
template <class Float>
void append_float(std::string& out, Float value) {
  if (std::isnan(value)) return void(out += "nan");
  char text[32];
  char* end = std::to_chars(text, std::end(text), value, std::chars_format::scientific).ptr;
  char* mark = std::find(text, end, 'e');
  int exponent = 0;
  if (mark != end) std::from_chars(mark + 1 + (mark[1] == '+'), end, exponent);
  if (mark == end || exponent < -4 || exponent >= 16) return void(out.append(text, end));
  char* first = text + (text[0] == '-');
  out.append(text, first);
  if (first[1] == '.') first[1] = first[0], ++first;
  const int digits = mark - first, whole = exponent + 1;
  if (whole <= 0) {
    out.append("0.").append(-whole, '0').append(first, mark);
  } else if (whole >= digits) {
    out.append(first, mark).append(whole - digits, '0').append(".0");
  } else {
    out.append(first, whole).append(".").append(first + whole, mark);
  }
}

std::string_view utf8_of(nb::handle text) {
  Py_ssize_t size;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!bytes) throw nb::python_error();
  return {bytes, size_t(size)};
}

// Whether it starts with a letter or a digit, and has no control character of ASCII or Latin-1.
bool is_plainly_inert(std::string_view text) {
  if (text.empty()) return true;
  const u8 lead = text[0];
  const size_t size = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  Py_UCS4 first = size == 1 ? lead : lead & 0x7F >> size;
  for (size_t i = 1; i < std::min(size, text.size()); ++i) first = first << 6 | (text[i] & 0x3F);
  const auto is_control = [](u8 byte) { return byte < 0x20 || byte == 0x7f || byte == 0xc2; };
  return Py_UNICODE_ISALNUM(first) && std::none_of(text.begin(), text.end(), is_control);
}

void append_text(std::string& out, std::string_view bytes, nb::handle guard) {
  nb::object guarded;
  if (!guard.is_none() && !is_plainly_inert(bytes)) {
    bytes = utf8_of(guarded = guard(nb::str(bytes.data(), bytes.size())));
  }
  const auto needs_quotes = [](char x) { return x == ',' || x == '"' || x == '\n' || x == '\r'; };
  if (std::none_of(bytes.begin(), bytes.end(), needs_quotes)) return void(out += bytes);
  out += '"';
  for (const char byte : bytes) out.append(1 + (byte == '"'), byte);
  out += '"';
}

struct Cells {
  Cells(nb::handle data, nb::handle mask, nb::handle offsets, nb::handle guard, size_t count)
      : guard(guard), missing(flags_in(mask, count)) {
    if (!offsets.is_none()) {
      texts = texts_in(data, offsets);
      require(texts.count == count);
      return;
    }
    auto* array = reinterpret_cast<PyArrayObject*>(data.ptr());
    require(PyArray_Check(data.ptr()) && PyArray_NDIM(array) == 1 && PyArray_ISCARRAY_RO(array) &&
            size_t(PyArray_DIM(array, 0)) == count);
    type = PyArray_TYPE(array), values = PyArray_DATA(array);
  }

  template <class T>
  T at(size_t line) const {
    return static_cast<const T*>(values)[line];
  }

  void append_to(std::string& out, size_t line) const {
    if (missing && missing[line]) return;
    if (type == NPY_INT64) return append_integer(out, at<i64>(line));
    if (type == NPY_FLOAT64) return append_float(out, at<double>(line));
    if (texts.offsets) return append_text(out, texts[line], guard);
    if (type == NPY_FLOAT32) return append_float(out, at<float>(line));
    if (type == NPY_UINT64) return append_integer(out, at<u64>(line));
    require(type == NPY_BOOL);
    out += at<u8>(line) ? "True" : "False";
  }

  nb::handle guard;
  const u8* missing;
  Texts texts = {};
  int type = NPY_NOTYPE;
  const void* values = nullptr;
};

// Each column is the data, missing flags and offsets of its `Values`, and a guard or None.
// guard(text) gets any text that a spreadsheet or a terminal might act on.
nb::bytes csv_lines(nb::tuple columns, size_t count) {
  std::vector<Cells> cells;
  for (nb::handle column : columns) {
    const auto own = nb::cast<nb::tuple>(column);
    require(own.size() == 4);
    cells.emplace_back(own[0], own[1], own[2], own[3], count);
  }
  std::string out;
  for (size_t line = 0; line < count && !cells.empty(); ++line) {
    for (const Cells& column : cells) column.append_to(out, line), out += ',';
    out.back() = '\n';
  }
  return nb::bytes(out.data(), out.size());
}

// One column of dictionaries. The commonest types are read where they lie.
class Field {
 public:
  Field(nb::handle name, nb::tuple type, nb::tuple parts, size_t count, nb::handle as_list)
      : name(name) {
    require(type.size() && parts.size() == 3);
    const nb::handle data = parts[0], offsets = parts[2];
    auto* plain = reinterpret_cast<PyArrayObject*>(data.ptr());
    missing_ = flags_in(parts[1], count);
    if (!offsets.is_none()) {
      // A list of many shares the texts that repeat.
      if (count < 1024 && utf8_of(type[0]) == "text") {
        texts_ = texts_in(data, offsets);
        require(texts_.count == count);
        return;
      }
    } else if (PyArray_CheckExact(data.ptr()) && PyArray_NDIM(plain) == 1 &&
               PyArray_ISBEHAVED_RO(plain)) {
      require(size_t(PyArray_DIM(plain, 0)) == count);
      type_ = PyArray_TYPE(plain), first_ = PyArray_BYTES(plain), step_ = PyArray_STRIDE(plain, 0);
      if (type_ == NPY_INT64 || type_ == NPY_FLOAT64) return;
    }
    list_ = as_list(name);
    require(PyList_Check(list_.ptr()) && nb::len(list_) == count);
  }

  // JSON has no NaN or infinity.
  nb::object at(size_t line) const {
    if (list_) {
      const nb::handle item = PyList_GET_ITEM(list_.ptr(), line);
      const bool is_odd =
          PyFloat_Check(item.ptr()) && !std::isfinite(PyFloat_AS_DOUBLE(item.ptr()));
      return is_odd ? nb::none() : nb::borrow(item);
    }
    if (missing_ && missing_[line]) return nb::none();
    if (texts_.offsets) {
      const std::string_view text = texts_[line];
      return checked(PyUnicode_FromStringAndSize(text.data(), text.size()));
    }
    const void* item = first_ + npy_intp(line) * step_;
    if (type_ == NPY_INT64) return checked(PyLong_FromLongLong(*static_cast<const i64*>(item)));
    const double value = *static_cast<const double*>(item);
    return std::isfinite(value) ? checked(PyFloat_FromDouble(value)) : nb::none();
  }

  nb::handle name;

 private:
  const u8* missing_;
  Texts texts_ = {};
  int type_ = NPY_NOTYPE;
  const char* first_ = nullptr;
  npy_intp step_ = 0;
  nb::object list_;
};

// Each column has a type, and the parts of its `Values`. as_list(name) gives the values of any that
// is not read here.
nb::list dict_lines(nb::dict types, nb::dict columns, size_t count, nb::handle as_list) {
  std::vector<Field> fields;
  fields.reserve(columns.size());
  for (const auto [name, parts] : columns) {
    const nb::object type = types[name];
    require(PyTuple_Check(type.ptr()) && PyTuple_Check(parts.ptr()));
    fields.emplace_back(name, nb::borrow<nb::tuple>(type), nb::borrow<nb::tuple>(parts), count,
                        as_list);
  }
  nb::list lines;
  for (size_t line = 0; line < count; ++line) {
    if (line % 4096 == 4095 && PyErr_CheckSignals()) throw nb::python_error();
    // A copy is refilled sooner than a new one grows.
    const nb::object own = checked(PyDict_Copy(columns.ptr()));
    for (const Field& field : fields) {
      if (PyDict_SetItem(own.ptr(), field.name.ptr(), field.at(line).ptr()))
        throw nb::python_error();
    }
    lines.append(own);
  }
  return lines;
}

}  // namespace

void bind_lines(nb::module_& module) {
  module.def("csv_lines", csv_lines);
  module.def("dict_lines", dict_lines);
}

}  // namespace kd
