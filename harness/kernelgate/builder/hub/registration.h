// Defines the macros with which a kernel in kernel-builder's format registers its ops.
// Each passes its arguments through one more macro, so that TORCH_EXTENSION_NAME is expanded.
#pragma once

#include <Python.h>

#define KERNELGATE_PASTE(left, right) left##right
#define KERNELGATE_QUOTE(word) #word
#define CONCAT(left, right) KERNELGATE_PASTE(left, right)
#define STRINGIFY(word) KERNELGATE_QUOTE(word)

#define TORCH_LIBRARY_EXPAND(...) TORCH_LIBRARY(__VA_ARGS__)
#define TORCH_LIBRARY_IMPL_EXPAND(...) TORCH_LIBRARY_IMPL(__VA_ARGS__)
#define STABLE_TORCH_LIBRARY_EXPAND(...) STABLE_TORCH_LIBRARY(__VA_ARGS__)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(...) STABLE_TORCH_LIBRARY_IMPL(__VA_ARGS__)

// Makes the library an empty Python module, whose import registers the ops.
#define REGISTER_EXTENSION(name)                                              \
  PyMODINIT_FUNC CONCAT(PyInit_, name)() {                                    \
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, STRINGIFY(name)}; \
    return PyModule_Create(&definition);                                      \
  }
