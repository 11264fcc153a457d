// Running kernels from Python: checked spans in, the interpreter's lock released, Ctrl-C heard.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include <exception>

#include "base/map.hpp"
#include "tree/tree.hpp"

namespace kd {

namespace nb = nanobind;

template <class T>
using Span = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

// An array argument that is never silently copied, and one that may also be None.
inline auto exact(const char* name) { return nb::arg(name).noconvert(); }
inline auto exact_or_none(const char* name) { return nb::arg(name).noconvert().none(); }

// Python checks arguments and words the errors; these guard memory against a mistake there.
inline void require(bool condition) {
  if (!condition) throw std::logic_error("a kernel was given arrays that do not fit together");
}

// Null for None.
template <class T>
T* sized(const Span<T>& span, size_t size) {
  require(!span.is_valid() || span.size() == size);
  return span.data();
}

// A C-ordered array through the buffer protocol, which costs far less than making a Span.
class Borrowed {
 public:
  Borrowed(nb::handle array, int flags) {
    if (array.is_none() ||
        PyObject_GetBuffer(array.ptr(), &view_, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
      PyErr_Clear();
      view_.obj = nullptr;
    }
  }
  Borrowed(const Borrowed&) = delete;
  ~Borrowed() { PyBuffer_Release(&view_); }

  // Null unless it has `count` native, aligned items with one of these struct-module codes.
  template <class T>
  T* items(const char* codes, size_t count) const {
    const bool fits = view_.obj && view_.itemsize == sizeof(T) && size() == count &&
                      std::strchr(codes, view_.format[0]) && !view_.format[1];
    return fits ? static_cast<T*>(view_.buf) : nullptr;
  }
  size_t size() const { return view_.obj ? view_.len / std::max<i64>(1, view_.itemsize) : 0; }

 private:
  Py_buffer view_;
};

// Python unwinds a daemon thread that wants the lock after shutdown, which would abort the process.
inline void retake_lock(PyThreadState* state) {
  struct ParkIfUnwound {
    bool resumed = false;
    ~ParkIfUnwound() {
      while (!resumed) pause();
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.resumed = true;
}

// Runs work(job) without the lock. Now and then check_in(work done so far) runs with it.
template <class Work>
void run_job(int workers, Work work, const std::function<void(size_t)>& check_in = nullptr) {
  require(workers >= 1);
  PyThreadState* state = PyEval_SaveThread();
  std::exception_ptr failure;
  try {
    Job job(workers, [state, &check_in](size_t done) {
      retake_lock(state);
      struct Release {
        ~Release() { PyEval_SaveThread(); }
      } release;
      if (PyErr_CheckSignals()) throw nb::python_error();
      guard_maps();
      if (check_in) check_in(done);
    });
    work(job);
  } catch (...) {
    failure = std::current_exception();
  }
  retake_lock(state);
  if (failure) std::rethrow_exception(failure);
}

// A tree's sections, in the order of Arrays' members.
template <class Byte>
using Sections = std::array<Span<Byte>, 6>;

template <class Byte>
Arrays make_arrays(u64 count, int dims, int depth, int coordinate_bytes, int row_bytes,
                   const Sections<Byte>& sections) {
  require(dims >= 1 && dims <= kMaxDims && depth >= 0 && depth <= kMaxDepth);
  require(count <= u64{1} << kMaxDepth);
  Arrays tree(count, dims, depth);
  tree.single_precision = coordinate_bytes == 4;
  tree.wide_rows = row_bytes == 8;
  const auto section = [&](int i, size_t bytes) {
    return const_cast<u8*>(sized(sections[i], bytes));
  };
  const size_t point_bytes = dims * tree.coordinate_bytes();
  tree.split_axes = reinterpret_cast<u16*>(section(0, (tree.leaves() - 1) * sizeof(u16)));
  tree.split_values = section(1, (tree.leaves() - 1) * tree.coordinate_bytes());
  tree.boxes = section(2, tree.groups() * kLanes * 2 * point_bytes);
  tree.least_rows = section(3, tree.groups() * kLanes * tree.row_bytes());
  tree.points = section(4, count * point_bytes);
  tree.rows = section(5, count * tree.row_bytes());
  return tree;
}

void bind_storage(nb::module_& module);
void bind_reading(nb::module_& module);
void bind_writing(nb::module_& module);

}  // namespace kd
