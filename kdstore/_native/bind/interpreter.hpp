// Running kernels from Python: checked spans in, the interpreter's lock released, Ctrl-C heard.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <pthread.h>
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

// Python ends a daemon thread that wants the lock after shutdown. Unwinding it would abort the
// process, and on macOS its helpers would be left without its stack. `step` throws nothing.
template <class Step>
void or_park_at_shutdown(Step step) {
  void (*park)(void*) = [](void*) {
    while (true) pause();
  };
  pthread_cleanup_push(park, nullptr);
  step();
  pthread_cleanup_pop(0);
}

inline void retake_lock(PyThreadState* state) {
  or_park_at_shutdown([state] { PyEval_RestoreThread(state); });
}

// Runs work(job) without the lock. Now and then check_in(work done so far) runs with it.
void run_job(
    int workers, Callback<void(Job&)> work, Callback<void(size_t)> check_in = [](size_t) {});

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

void set_python_error(const std::exception_ptr& failure, void* unused);

void bind_storage(nb::module_& module);
void bind_segments(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_texts(nb::module_& module);
void bind_values(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_cells(nb::module_& module);
void bind_lines(nb::module_& module);
void bind_writing(nb::module_& module);

}  // namespace kd
