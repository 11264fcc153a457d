// Says which kernels this CPU can run. Built with no instruction-set flags, so it runs anywhere.
#include <Python.h>

namespace {

PyObject* supported(PyObject*, PyObject*) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("popcnt")) return PyTuple_New(0);
  if (KD_KERNEL_SETS > 1 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (KD_KERNEL_SETS > 2 && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      return Py_BuildValue("(sss)", "baseline", "avx2", "avx512");
    }
    return Py_BuildValue("(ss)", "baseline", "avx2");
  }
#endif
  return Py_BuildValue("(s)", "baseline");
}

PyMethodDef methods[] = {{"supported", supported, METH_NOARGS, nullptr}, {}};
PyModuleDef_Slot slots[] = {
#if defined(Py_GIL_DISABLED)
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "cpu", nullptr, 0, methods, slots, {}, {}, {}};

}  // namespace

PyMODINIT_FUNC PyInit_cpu() { return PyModuleDef_Init(&definition); }
