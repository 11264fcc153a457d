#include "bind/interpreter.hpp"

namespace kd {

void with_result(Callback<PyObject*()> call, Callback<void(nb::handle)> use) {
  struct Lock {
    PyGILState_STATE state;
    ~Lock() { PyGILState_Release(state); }
  } lock;
  PyObject* result;
  or_park_at_shutdown([&] {
    lock.state = PyGILState_Ensure();
    result = call();
  });
  if (!result) throw nb::python_error();
  use(nb::steal(result));
}

void with_opened(nb::handle open, u32 number, Callback<void(nb::handle)> use) {
  with_result([&] { return PyObject_CallFunction(open.ptr(), "I", number); }, use);
}

void run_job(int workers, Callback<void(Job&)> work, Callback<void(size_t)> check_in) {
  require(workers >= 1);
  // While Python shuts down, a helper that needed the lock to open a shard would wait for ever.
  if (!Py_IsInitialized()) workers = 1;
  PyThreadState* state = PyEval_SaveThread();
  const auto with_lock = [state, check_in](size_t done) {
    retake_lock(state);
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    } release;
    if (PyErr_CheckSignals()) throw nb::python_error();
    guard_maps();
    check_in(done);
  };
  std::exception_ptr failure;
  try {
    Job job(workers, with_lock);
    work(job);
  } catch (...) {
    failure = std::current_exception();
  }
  retake_lock(state);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kd
