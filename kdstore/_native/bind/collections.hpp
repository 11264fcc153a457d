// Hits as Python's own lists and sets, made in steps between which Ctrl-C and other threads get in.
#pragma once

#include "bind/arrays.hpp"

namespace kd {

// Holds off the cycle collector: these objects form no cycles, and collecting as they pile up
// triples the time. No Python code runs while it is off, so a fork cannot find it so.
class Collecting {
 public:
  Collecting() : was_on_(hold_off()) {}
  Collecting(const Collecting&) = delete;
  ~Collecting() { resume(); }

  nb::object list_of(const i64* rows, size_t count) {
    nb::object list = checked(PyList_New(count));
    // Until it is full, no other thread may find it through the collector.
    PyObject_GC_UnTrack(list.ptr());
    for (size_t i = 0; i < count; ++i) PyList_SET_ITEM(list.ptr(), i, integer(rows[i]));
    PyObject_GC_Track(list.ptr());
    step();
    return list;
  }

  nb::object set_of(const i64* pairs, size_t count) {
    nb::object set = checked(PySet_New(nullptr));
    for (size_t i = 0; i < count; ++i, pairs += 2) {
      const nb::object first = nb::steal(integer(pairs[0])), second = nb::steal(integer(pairs[1]));
      const nb::object pair = checked(PyTuple_Pack(2, first.ptr(), second.ptr()));
      if (PySet_Add(set.ptr(), pair.ptr())) throw nb::python_error();
    }
    return set;
  }

 private:
  static constexpr size_t kObjectsPerStep = 1 << 16;

  PyObject* integer(i64 value) {
    step();
    return checked(PyLong_FromLongLong(value)).release().ptr();
  }

  void step() {
    if (++made_ % kObjectsPerStep) return;
    resume();
    was_on_ = false;
    retake_lock(PyEval_SaveThread());
    if (PyErr_CheckSignals()) throw nb::python_error();
    was_on_ = hold_off();
  }

  static bool hold_off() {
#if defined(Py_GIL_DISABLED)
    return false;  // other threads would find it off
#else
    return PyGC_Disable();
#endif
  }

  void resume() const {
    if (was_on_) PyGC_Enable();
  }

  bool was_on_;
  size_t made_ = 0;
};

}  // namespace kd
