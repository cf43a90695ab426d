"""Describes a call's arguments for `vary`, in the format of `probes/vary/op_calls.py`."""

from __future__ import annotations

import enum
import inspect
import os
import re
import sys
import types
from typing import Any

import torch

from ..protocol import link
from ..pytorch.on_cpu import view_on_cpu
from ..torch_internals import internals
from .callers import is_shadowed, name_of

# At most this many values of an index tensor are kept, evenly spread. No longer list is kept.
_MAX_VALUES = 4096
# An object with more fields than this, such as a whole model, is not written out.
_MAX_FIELDS = 64
_MAX_DEPTH = 8
_UNWRITABLE = {"type": "text", "source": ""}
_OF_EVERY_MODULE = set(vars(torch.nn.Module())) - {"training"}


def script_name() -> str:
    """Returns the name under which `vary` loads the definitions of the running script."""
    file = os.path.basename(getattr(sys.modules["__main__"], "__file__", ""))
    return re.sub(r"\W|^(?=\d)", "_", file.removesuffix(".py"))


def dotted(module: str, name: str) -> str:
    return f"{script_name() if module == '__main__' else module}.{name}"


class Describer:
    """Describes the arguments of one call. Use it under `Quietly`.

    `with_values` keeps the values of index tensors, and `with_gradients` keeps `requires_grad`.
    """

    def __init__(self, with_values: bool, with_gradients: bool) -> None:
        self._with_values, self._with_gradients = with_values, with_gradients
        self._fields = 0
        # The modules that the description names, and whether every value could be described.
        self.modules: dict[str, None] = {}
        self.is_complete = True

    def arguments(self, args: Any, kwargs: Any, depth: int = 0) -> list[dict[str, Any]]:
        given = [*((None, each) for each in args), *kwargs.items()]
        return [self._described(each, depth) | {"keyword": name} for name, each in given]

    def path(self, module: str, name: str) -> str:
        """Returns the source text for a name in a module, and notes that it needs the module."""
        self.modules[module] = None
        return f"sys.modules[{module!r}].{name}" if is_shadowed(module) else dotted(module, name)

    def _described(self, value: Any, depth: int) -> dict[str, Any]:
        if isinstance(value, torch.Tensor):
            described = self._tensor(value)
        elif type(value) is int:
            described = {"type": "number", "value": value}
        elif source := self._source(value):
            described = {"type": "text", "source": source}
        else:
            described = self._composite(value, depth + 1) if depth < _MAX_DEPTH else _UNWRITABLE
        self.is_complete &= described is not _UNWRITABLE
        return described

    def _tensor(self, tensor: Any) -> dict[str, Any]:
        is_special = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if tensor.layout != torch.strided or tensor.is_nested or is_special:
            return _UNWRITABLE
        if tensor.device.type not in ("cuda", "cpu") or not internals.has_storage(tensor):
            return _UNWRITABLE
        order = sorted(range(tensor.dim()), key=lambda at: -tensor.stride(at))
        return {
            "type": "tensor",
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "order": sorted(order) if tensor.is_contiguous() else order,
            "device": tensor.device.type,
            "values": _values(tensor) if self._with_values else [],
            "requires_grad": self._with_gradients and tensor.requires_grad,
        }

    def _source(self, value: Any) -> str:
        if isinstance(value, torch.device):
            return f"torch.device({value.type!r})"
        if isinstance(value, float):
            return repr(float(value)) if value - value == 0 else f"float('{value}')"
        if value is None or type(value) in (bool, str) or isinstance(value, torch.dtype):
            return repr(value)
        if isinstance(value, enum.Enum) and (name := name_of(type(value))):
            return self.path(type(value).__module__, f"{name}({value.value!r})")
        if (inspect.isclass(value) or inspect.isroutine(value)) and (name := name_of(value)):
            return self.path(value.__module__, name)
        return ""

    def _composite(self, value: Any, depth: int) -> dict[str, Any]:
        kind = type(value)
        if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
            if len(value) > _MAX_VALUES:
                return _UNWRITABLE
            items = self.arguments(value, {}, depth)
            return {"type": "list", "items": items, "is_tuple": isinstance(value, tuple)}
        fields = _fields_of(value)
        self._fields += len(fields or ())
        if fields is None or self._fields > _MAX_FIELDS or not name_of(kind):
            return _UNWRITABLE
        if not all(isinstance(each, str) and each.isidentifier() for each in fields):
            return _UNWRITABLE
        if isinstance(value, (dict, tuple)):
            maker, first = self.path(kind.__module__, name_of(kind)), []
        else:
            maker, first = "instance", [kind]
        return {"type": "list", "items": self.arguments(first, fields, depth), "maker": maker}


def _fields_of(value: Any) -> dict[Any, Any] | None:
    """Returns the attributes or items that make up an object, or None if it has other state."""
    if type(value) is dict:
        return value
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", ()), value))
    if isinstance(value, torch.nn.Module):
        # `dir` lists a module's parameters and buffers, also those that are None.
        names = {*dir(value)} - {*dir(type(value))} | {*vars(value), *dict(value.named_children())}
        return {name: getattr(value, name) for name in sorted(names - _OF_EVERY_MODULE)}
    kind: Any = type(value)
    is_plain = kind.__new__ is object.__new__ or kind is types.SimpleNamespace
    return getattr(value, "__dict__", None) if is_plain else None


def _values(tensor: Any) -> list[int]:
    if tensor.dtype not in (torch.int32, torch.int64) or not tensor.numel():
        return []
    on_host = view_on_cpu(tensor) if link.IS_VIRTUAL and tensor.is_cuda else tensor.cpu()
    kept: list[int] = on_host.flatten()[:: -(-tensor.numel() // _MAX_VALUES)].tolist()
    return kept
