// Built once for each instruction set, as a module of its own: the linker then cannot hand one
// set's copy of an inline function to another.
#include "interpreter.hpp"

#define KD_MODULE(name, variable) NB_MODULE(name, variable)

KD_MODULE(KD_MODULE_NAME, module) {
  kd::bind_reading(module);
  kd::bind_writing(module);
  nanobind::register_exception_translator([](const std::exception_ptr& failure, void*) {
    try {
      std::rethrow_exception(failure);
    } catch (const kd::Damage& damage) {
      const nanobind::object type =
          nanobind::module_::import_("kdstore.errors").attr("FormatError");
      PyErr_SetString(type.ptr(), damage.what());
    }
  });
}
