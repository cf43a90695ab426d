"""Records each op's calls for `[launch] vary`, in the format of `probes/vary/op_calls.py`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from .. import wheel_only
from ..calls import RECORDS
from ..protocol import link
from . import capture
from .on_cpu import Quietly, view_on_cpu

# At most this many values of an index tensor are kept, evenly spread.
_MAX_VALUES = 4096
_seen: set[str] = set()


def prepare(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None] | None:
    """Describes a call before it is made, and returns a function that saves the description.

    That function is for when the op has not refused the call. The result is None during a capture,
    and for a call like one that is already saved.
    """
    if capture.stream():
        return None
    given = [*((None, each) for each in args), *kwargs.items()]
    with Quietly():
        key = repr((op, [(name, _described(each, False)) for name, each in given]))
        if key in _seen:
            return None
        described = [_described(each, True) | {"keyword": name} for name, each in given]
    return partial(_keep, key, {"op": op, "arguments": described, "modules": list(_modules())})


def _keep(key: str, call: dict[str, Any]) -> None:
    _seen.add(key)
    with open(f"{RECORDS}/{os.getpid()}.jsonl", "a") as file:
        print(json.dumps(call), file=file)


def _modules() -> Iterator[str]:
    """Yields the names of the wheel's imported modules, one of which has defined the op."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(wheel_only.SITE):
            yield name


def _described(value: Any, with_values: bool) -> dict[str, Any]:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        order = sorted(range(value.dim()), key=lambda at: -value.stride(at))
        return {
            "type": "tensor",
            "dtype": str(value.dtype).removeprefix("torch."),
            "shape": list(value.shape),
            "order": sorted(order) if value.is_contiguous() else order,
            "device": value.device.type,
            "values": _values(value) if with_values else [],
        }
    if isinstance(value, (list, tuple)):
        return {"type": "list", "items": [_described(each, with_values) for each in value]}
    if type(value) is int:
        return {"type": "number", "value": value}
    if isinstance(value, torch.device):
        return {"type": "text", "source": f"torch.device({value.type!r})"}
    if isinstance(value, float):
        return {
            "type": "text",
            "source": repr(value) if value - value == 0 else f"float('{value}')",
        }
    is_plain = value is None or type(value) in (bool, str) or isinstance(value, torch.dtype)
    return {"type": "text", "source": repr(value) if is_plain else ""}


def _values(tensor: Any) -> list[int]:
    if tensor.dtype not in (torch.int32, torch.int64) or not tensor.numel():
        return []
    on_host = view_on_cpu(tensor) if link.IS_VIRTUAL and tensor.is_cuda else tensor.cpu()
    kept: list[int] = on_host.flatten()[:: -(-tensor.numel() // _MAX_VALUES)].tolist()
    return kept
