"""Redirects cuda-python from its statically linked CUDA runtime to the virtual one.

cuda-python's modules find each other's C functions in a Cython table, so the entries of that table
are pointed at our functions.
"""

from __future__ import annotations

import ctypes
from types import ModuleType

from .errors import ours
from .protocol.link import library

_MODULE = "cuda.bindings._internal.runtime"

_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


@ours("lead cuda-python to the virtual runtime", goes_on=True)
def redirect(module: ModuleType) -> None:
    table = getattr(module, "__pyx_capi__", {}) if module.__name__ == _MODULE else {}
    for key, capsule in table.items():
        if key.startswith("_cuda") and hasattr(library, key[1:]):
            _set_pointer(capsule, library[key[1:]])
