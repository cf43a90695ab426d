"""Finds an extension module's own functions. The probes use this too, so it imports no sibling."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import ModuleType

# nanobind, Cython and Boost.Python have function types of their own. pybind11 uses CPython's.
_KINDS = ("nanobind.nb_func", ".cython_function_or_method", "Boost.Python.function")


def native_functions(module: ModuleType, name: str) -> Iterator[tuple[ModuleType, str, str]]:
    """Yields each native function's module or submodule, its key there, and its full name."""
    for key, value in sorted(vars(module).items()):
        if inspect.ismodule(value):
            if value.__name__ == f"{module.__name__}.{key}":
                yield from native_functions(value, f"{name}.{key}")
        elif not key.startswith("__") and _is_native(value, module):
            yield module, key, f"{name}.{key}"


def _is_native(value: object, module: ModuleType) -> bool:
    inner = inspect.unwrap(value) if inspect.isfunction(value) else value
    is_own_kind = repr(type(inner)).removesuffix("'>").endswith(_KINDS)
    # Cython's modules also hold what they have imported.
    return inspect.isbuiltin(inner) or (is_own_kind and inner.__module__ == module.__name__)
