"""Has Python load the relinked copy of a library that has the static CUDA runtime."""

from __future__ import annotations

import copy
import ctypes
import os
from collections.abc import Callable
from typing import Any

from .errors import forward, ours
from .protocol import link


def path_to_load(name: Any) -> Any:
    """Returns the path of the library's relinked copy, or `name` if it has none.

    A name without a folder is left to the dynamic linker's search.
    """
    if b"/" not in (path := os.fsencode(name)):
        return name
    find = link.library.kernelgate_relinked
    find.restype = ctypes.c_char_p
    return os.fsdecode(found) if (found := find(path)) else name


def creating(create_module: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wraps the method with which an extension module's loader opens its library."""

    @ours("open an extension module")
    def create(loader: Any, spec: Any) -> Any:
        if (path := path_to_load(spec.origin)) != spec.origin:
            spec = copy.copy(spec)
            spec.origin = path
        return forward(create_module, loader, spec)

    return create
