// Running kernels from Python: checked spans in, the interpreter's lock released, Ctrl-C heard.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>

#include <exception>

#include "base/map.hpp"
#include "base/system.hpp"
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
inline void or_park_at_shutdown(Callback<void()> step) { os::park_if_cancelled(step); }

inline void retake_lock(PyThreadState* state) {
  or_park_at_shutdown([state] { PyEval_RestoreThread(state); });
}

// Calls `call` from any thread, with the lock, and then use(its result).
void with_result(Callback<PyObject*()> call, Callback<void(nb::handle)> use);

// Calls open(number) and then use(its result), from any thread and with the lock.
void with_opened(nb::handle open, u32 number, Callback<void(nb::handle)> use);

// Runs work(job) without the lock. Now and then check_in(work done so far) runs with it.
void run_job(
    int workers, Callback<void(Job&)> work, Callback<void(size_t)> check_in = [](size_t) {});

// A tree that has no arrays yet.
inline Arrays shaped(u64 count, int dims, int depth, int coordinate_bytes, int row_bytes) {
  require(dims >= 1 && dims <= kMaxDims && depth >= 0 && depth <= kMaxDepth);
  require(count <= u64{1} << kMaxDepth);
  Arrays tree(count, dims, depth);
  tree.single_precision = coordinate_bytes == 4;
  tree.wide_rows = row_bytes == 8;
  return tree;
}

// The bytes of a plain tree's sections, in the order of Arrays' members.
inline std::array<size_t, 6> section_sizes(const Arrays& tree) {
  const size_t point_bytes = tree.dims * tree.coordinate_bytes(), lanes = tree.groups() * kLanes;
  return {(tree.leaves() - 1) * sizeof(u16), (tree.leaves() - 1) * tree.coordinate_bytes(),
          lanes * 2 * point_bytes,           lanes * tree.row_bytes(),
          tree.count * point_bytes,          tree.count * tree.row_bytes()};
}

void set_python_error(const std::exception_ptr& failure, void* unused);

void bind_storage(nb::module_& module);
void bind_segments(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_texts(nb::module_& module);
void bind_values(nb::module_& module);
void bind_filters(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_cells(nb::module_& module);
void bind_lines(nb::module_& module);
void bind_writing(nb::module_& module);
void bind_packing(nb::module_& module);

}  // namespace kd
