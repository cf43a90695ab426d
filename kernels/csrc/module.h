// An empty Python module, so that importing the library runs its registrations.
#pragma once

#include <Python.h>

#define LLM_KERNELS_MODULE(name)                                                    \
  PyMODINIT_FUNC PyInit_##name() {                                                  \
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, #name, nullptr, 0, nullptr}; \
    return PyModule_Create(&module);                                                \
  }
