// Built once for each instruction set, as a module of its own: the linker then cannot hand one
// set's copy of an inline function to another.
#include <cerrno>
#include <system_error>

#define KD_IMPORTS_NUMPY
#include "base/watch.hpp"
#include "bind/arrays.hpp"

namespace kd {
namespace {

void set_our_error(const char* type, const char* message) {
  const nb::object errors = nb::steal(PyImport_ImportModule("kdstore.support.errors"));
  const nb::object kind = nb::steal(errors ? PyObject_GetAttrString(errors.ptr(), type) : nullptr);
  if (kind) PyErr_SetString(kind.ptr(), message);
}

}  // namespace

void set_python_error(const std::exception_ptr& failure, void*) {
  // No exception of C++: Python is ending a daemon thread.
  while (!failure) pause();
  try {
    std::rethrow_exception(failure);
  } catch (const Damage& damage) {
    set_our_error("FormatError", damage.what());
  } catch (const Replaced& replaced) {
    set_our_error("ReplacedError", replaced.what());
  } catch (const Unreadable& unreadable) {
    errno = EIO;
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, unreadable.path.c_str());
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
  } catch (const std::bad_alloc&) {
    PyErr_SetString(PyExc_MemoryError, "the system refused more memory");
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const nb::builtin_exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace kd

#define KD_MODULE(name, variable) NB_MODULE(name, variable)

KD_MODULE(KD_MODULE_NAME, module) {
  // Arrays are not released while Python shuts down, so any tree still open would be reported.
  nanobind::set_leak_warnings(false);
  if (_import_array() < 0) throw nanobind::python_error();
  kd::bind_storage(module);
  kd::bind_segments(module);
  kd::bind_engine(module);
  kd::bind_texts(module);
  kd::bind_values(module);
  kd::bind_filters(module);
  kd::bind_rows(module);
  kd::bind_cells(module);
  kd::bind_lines(module);
  kd::bind_writing(module);
  kd::bind_packing(module);
  nanobind::register_exception_translator(kd::set_python_error);
}
