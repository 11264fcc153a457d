// Says which of the built kernels this CPU can run. It has no instruction-set flags of its own, so
// it runs anywhere.
#include <Python.h>

#include <cstring>

namespace {

// Narrowest first.
PyObject* supported(PyObject*, PyObject*) {
  const char* names[3] = {};
  int count = 0;
#if !defined(__x86_64__)
  names[count++] = "baseline";
#else
  const bool runs_baseline = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool runs_avx2 = runs_baseline && __builtin_cpu_supports("avx2") &&
                         __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool runs_avx512 = runs_avx2 && __builtin_cpu_supports("avx512vl") &&
                           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (std::strstr(KD_BUILT, "baseline") && runs_baseline) names[count++] = "baseline";
  if (std::strstr(KD_BUILT, "avx2") && runs_avx2) names[count++] = "avx2";
  if (std::strstr(KD_BUILT, "avx512") && runs_avx512) names[count++] = "avx512";
#endif
  const char* const formats[] = {"()", "(s)", "(ss)", "(sss)"};
  return Py_BuildValue(formats[count], names[0], names[1], names[2]);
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
