// New numpy arrays, through its own interface: any other way takes longer than a query does.
#pragma once

#include "bind/interpreter.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kdstore_numpy
#if !defined(KD_IMPORTS_NUMPY)
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

namespace kd {

inline nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

class Dimensions {
 public:
  Dimensions() {}
  Dimensions(size_t only) { add(only); }
  Dimensions(const Dimensions& other) { *this = other; }
  Dimensions& operator=(const Dimensions& other) {
    std::copy_n(other.sizes_, count_ = other.count_, sizes_);
    return *this;
  }

  Dimensions& add(size_t size) {
    sizes_[count_++] = size;
    return *this;
  }
  int count() const { return count_; }
  const npy_intp* sizes() const { return sizes_; }

  bool operator==(const Dimensions& other) const {
    return std::equal(sizes_, sizes_ + count_, other.sizes_, other.sizes_ + other.count_);
  }

 private:
  int count_ = 0;
  npy_intp sizes_[NPY_MAXDIMS + 2];  // numpy refuses the two more that a result may have
};

// Uninitialised; or None.
template <class T>
struct NewArray {
  NewArray() : object(nb::none()) {}
  explicit NewArray(const Dimensions& shape)
      : object(checked(PyArray_SimpleNew(shape.count(), shape.sizes(), kType))),
        data(static_cast<T*>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(object.ptr())))) {}

  static constexpr int kType = std::is_same_v<T, double>  ? NPY_FLOAT64
                               : std::is_same_v<T, float> ? NPY_FLOAT32
                               : std::is_same_v<T, bool>  ? NPY_BOOL
                               : std::is_same_v<T, u8>    ? NPY_UINT8
                               : std::is_same_v<T, i64>   ? NPY_INT64
                                                          : NPY_OBJECT;
  nb::object object;
  T* data = nullptr;
};

inline nb::object numpy_integer(i64 value) {
  nb::object scalar = checked(PyArrayScalar_New(Int64));
  PyArrayScalar_ASSIGN(scalar.ptr(), Int64, value);
  return scalar;
}

}  // namespace kd
