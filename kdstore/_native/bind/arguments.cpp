#include "bind/arguments.hpp"

#include <cmath>

namespace kd {
namespace {

// From here up, a double cannot hold every integer.
constexpr i64 kFirstGap = i64{1} << 53;

constexpr int kMostWorkers = 1024;

// Subclasses may carry masks, units or names.
PyArrayObject* plain_array(nb::handle given) {
  return PyArray_CheckExact(given.ptr()) ? reinterpret_cast<PyArrayObject*>(given.ptr()) : nullptr;
}

bool is_plain_list(PyObject* given) {
  return PyList_CheckExact(given) || PyTuple_CheckExact(given);
}

// The items of a plain list. With no interpreter's lock, another thread could change the list.
class Items {
 public:
#if defined(Py_GIL_DISABLED)
  explicit Items(PyObject* list) : list_(checked(PySequence_Tuple(list))) {}
#else
  explicit Items(PyObject* list) : list_(nb::borrow(list)) {}
#endif
  size_t size() const { return PySequence_Fast_GET_SIZE(list_.ptr()); }
  PyObject* operator[](size_t i) const { return PySequence_Fast_GET_ITEM(list_.ptr(), i); }

 private:
  const nb::object list_;
};

bool read_integer(PyObject* given, i64& out) {
  int overflow = 0;
  if (PyLong_CheckExact(given)) {
    out = PyLong_AsLongLongAndOverflow(given, &overflow);
  } else if (Py_IS_TYPE(given, &PyInt64ArrType_Type)) {
    out = PyArrayScalar_VAL(given, Int64);
  } else if (Py_IS_TYPE(given, &PyInt32ArrType_Type)) {
    out = PyArrayScalar_VAL(given, Int32);
  } else {
    return false;
  }
  return !overflow;
}

// NaN unless it is a plain number, which a double holds exactly.
double plain_number(nb::handle given) {
  PyObject* value = given.ptr();
  if (PyFloat_CheckExact(value) || Py_IS_TYPE(value, &PyDoubleArrType_Type)) {
    return PyFloat_AS_DOUBLE(value);
  }
  if (i64 whole; read_integer(value, whole) && -kFirstGap <= whole && whole <= kFirstGap)
    return whole;
  return Py_IS_TYPE(value, &PyFloatArrType_Type) ? PyArrayScalar_VAL(value, Float) : std::nan("");
}

bool read_type(PyArrayObject* array, Numbers::Type& type) {
  const int size = PyArray_ITEMSIZE(array), narrower = 3 - lowest_bit(size | 8);
  if (PyArray_ISSIGNED(array)) {
    type = Numbers::Type(Numbers::kInt64 + narrower);
  } else if (PyArray_ISUNSIGNED(array)) {
    type = Numbers::Type(Numbers::kUint64 + narrower);
  } else if (PyArray_TYPE(array) == NPY_FLOAT64 || PyArray_TYPE(array) == NPY_FLOAT32) {
    type = Numbers::Type(Numbers::kFloat64 + narrower);
  } else {
    return false;
  }
  return true;
}

bool read_array(PyArrayObject* array, size_t m, GivenPoints& out) {
  const int last = PyArray_NDIM(array) - 1;
  Numbers& numbers = out.numbers;
  if (last < 0 || (last > 1 && !PyArray_IS_C_CONTIGUOUS(array))) return false;
  numbers.width = PyArray_DIM(array, last);
  if (!numbers.width || (m && numbers.width != m) || !read_type(array, numbers.type)) return false;
  numbers.first = static_cast<const u8*>(PyArray_DATA(array));
  numbers.item_stride = last > 1 ? PyArray_ITEMSIZE(array) : PyArray_STRIDE(array, last);
  numbers.row_stride = last == 1 ? PyArray_STRIDE(array, 0) : numbers.width * numbers.item_stride;
  numbers.swapped = PyArray_ISBYTESWAPPED(array);
  numbers.rows = 1;
  for (int axis = 0; axis < last; ++axis) {
    out.shape.add(PyArray_DIM(array, axis));
    numbers.rows *= PyArray_DIM(array, axis);
  }
  return true;
}

bool read_lists(PyObject* given, size_t m, GivenPoints& out) {
  const Items outer(given);
  if (!outer.size()) return false;
  const bool nested = is_plain_list(outer[0]);
  const size_t count = nested ? outer.size() : 1;
  const size_t width = nested ? Items(outer[0]).size() : outer.size();
  if (!width || width > kMaxDims || (m && width != m)) return false;
  out.listed = Buffer<double>(count * width);
  for (size_t row = 0; row < count; ++row) {
    if (nested && !is_plain_list(outer[row])) return false;
    const Items items = nested ? Items(outer[row]) : outer;
    if (items.size() != width) return false;
    for (size_t axis = 0; axis < width; ++axis) {
      PyObject* item = items[axis];
      if (std::isnan(out.listed[row * width + axis] = plain_number(item))) return false;
      out.lists_float32 |= Py_IS_TYPE(item, &PyFloatArrType_Type);
    }
  }
  const auto* first = reinterpret_cast<const u8*>(out.listed.get());
  out.numbers = {
      first, Numbers::kFloat64, count, width, i64(width * sizeof(double)), sizeof(double), false};
  if (nested) out.shape.add(count);
  return true;
}

bool read_ranks(nb::handle k, GivenRanks& out) {
  i64 rank;
  out.listed.clear();
  if (read_integer(k.ptr(), rank)) return out.columns = rank, rank >= 1;
  if (!is_plain_list(k.ptr())) return false;
  const Items ranks(k.ptr());
  out.columns = ranks.size();
  out.listed.reserve(out.columns);
  for (u64 i = 0; i < out.columns; ++i) {
    if (!read_integer(ranks[i], rank) || rank < 1) return false;
    out.listed.push_back(rank);
  }
  return out.columns;
}

}  // namespace

std::pair<const double*, size_t> doubles_in(nb::handle given) {
  PyArrayObject* array = plain_array(given);
  require(array && PyArray_TYPE(array) == NPY_FLOAT64 && PyArray_ISCARRAY_RO(array));
  return {static_cast<const double*>(PyArray_DATA(array)), PyArray_SIZE(array)};
}

bool GivenPoints::read(nb::handle given, size_t m) {
  source = nb::borrow(given), shape = {};
  if (PyArrayObject* array = plain_array(given)) return read_array(array, m, *this);
  return is_plain_list(given.ptr()) && read_lists(given.ptr(), m, *this);
}

void Gate::points(nb::handle x, GivenPoints& out) const {
  require(out.read(x, m_) || out.read(ask("points", x), m_));
}

void Gate::corners(nb::handle lo, nb::handle hi, GivenPoints& lows, GivenPoints& highs) const {
  const auto read = [&](nb::handle low, nb::handle high) {
    return lows.read(low, m_) && highs.read(high, m_) && lows.shape == highs.shape;
  };
  if (read(lo, hi)) return;
  const nb::object both = ask("corners", lo, hi);
  require(read(nb::object(both[0]), nb::object(both[1])));
}

GivenRanks Gate::ranks(nb::handle k) const {
  GivenRanks ranks;
  require(read_ranks(k, ranks) || read_ranks(ask("ranks", k), ranks));
  return ranks;
}

double Gate::norm(nb::handle p) const {
  const double value = plain_number(p);
  return (on_sphere_ ? value == 2 : value >= 1) ? value : nb::cast<double>(ask("norm", p));
}

double Gate::eps(nb::handle eps) const {
  const double value = plain_number(eps);
  return value >= 0 ? value : nb::cast<double>(ask("eps", eps));
}

double Gate::distance(nb::handle given, const char* name) const {
  const double value = plain_number(given);
  return std::isnan(value) ? nb::cast<double>(ask("distance", given, name)) : value;
}

GivenRadii Gate::radii(nb::handle r, nb::handle x, const Dimensions& shape,
                       bool allow_negative) const {
  const double value = plain_number(r);
  if (value >= 0) return {value, {}};
  nb::list sizes;
  for (int axis = 0; axis < shape.count(); ++axis) sizes.append(shape.sizes()[axis]);
  const nb::object array = ask("radii", r, x, nb::tuple(sizes), allow_negative);
  const auto [radii, count] = doubles_in(array);
  if (count == 1) return {radii[0], {}};
  require(i64(count) == PyArray_MultiplyList(shape.sizes(), shape.count()));
  return {0, {radii, radii + count}};
}

GivenMask Gate::mask(nb::handle given) const {
  GivenMask found;
  const auto read = [&](nb::handle flags) {
    PyArrayObject* array = plain_array(flags);
    if (!array || PyArray_TYPE(array) != NPY_BOOL || PyArray_NDIM(array) != 1) return false;
    found = {nb::borrow(flags), {static_cast<u8*>(PyArray_DATA(array)), PyArray_STRIDE(array, 0)}};
    return u64(PyArray_DIM(array, 0)) == n_;
  };
  require(given.is_none() || read(given) || read(ask("mask", given)));
  return found;
}

int Gate::workers(nb::handle given) const {
  i64 count;
  if (!read_integer(given.ptr(), count) || count < 1) count = nb::cast<i64>(ask("workers", given));
  return std::min<i64>(count, kMostWorkers);
}

}  // namespace kd
