"""Records the calls that `vary` makes again, in the format of `probes/vary/op_calls.py`.

Those are the calls of each op, and of the Python function that led to a launch outside any op.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from .. import calls, wheel_only
from ..pytorch import capture
from ..pytorch.on_cpu import Quietly
from ..torch_internals import internals
from . import callers
from .callers import Caller
from .descriptions import Describer, dotted, script_name

# A function's later calls are not recorded, which bounds the cost for a long command.
_MAX_CALLS = 256
# Strides are not varied in a call that has an argument with such a name. A kernel may draw random
# numbers by an element's address, and a stride that is passed as a number would become false.
_TIED_TO_LAYOUT = re.compile(r"seed|rng|philox|stride|pitch|^ld[a-d]$", re.I)
_SIZES, _HUGE_SIZES, _STRIDES = "sizes", "huge sizes", "strides"
_seen: set[str] = set()
_counts: Counter[str] = Counter()
# The last function that has led to an op. It also limits the sizes of the backward pass.
_latest_wrapper: list[dict[str, Any]] = []


def prepare(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None] | None:
    """Describes an op's call before it is made, and returns a function that saves the description.

    That function is for when the op has not refused the call. The result is None during a capture,
    and for a call like one that is already saved.
    """
    if capture.stream():
        return None
    with Quietly():
        key = repr((op, Describer(False, False).arguments(args, kwargs)))
        if key in _seen:
            return None
        wrappers, is_torchs_call, are_internal = callers.find(within_wheel=bool(wheel_only.SITE))
        describer = Describer(with_values=True, with_gradients=False)
        call: dict[str, Any] = {"op": op, "arguments": describer.arguments(args, kwargs)}
        call |= _whereabouts([*describer.modules, *_modules_with(op)])
        # A wrapper may make a tensor contiguous, so the strides are varied in the wrapper's call.
        is_direct = not (wrappers or is_torchs_call or are_internal)
        has_any_strides = is_direct and not _is_tied_to_layout(_names_in(op))
        call["kinds"] = [_SIZES, _HUGE_SIZES, *([_STRIDES] if has_any_strides else [])]
        is_wrapped = wrappers and not are_internal
        wrapper = _function_call(wrappers[0], [_STRIDES]) if is_wrapped else None
    if wrapper:
        _latest_wrapper[:] = [wrapper]
    call["wrapper"] = next(iter(_latest_wrapper), None) if is_torchs_call else wrapper
    return partial(_keep, key, call, *([wrapper | {"reaches": op}] if wrapper else []))


def note_launch(kernel: Any = None) -> None:
    """Saves the call that has led to a launch, unless it is an op's.

    `kernel` is the Python function of a Triton kernel. Other kernels are reached through ctypes,
    TVM FFI or the like.
    """
    if calls.current.call or capture.stream():
        return
    file = kernel.__code__.co_filename if kernel else ""
    is_foreign = bool(wheel_only.SITE) and not callers.is_in_wheel(file)
    with Quietly():
        functions, is_torchs_call, are_internal = callers.find(within_wheel=is_foreign)
        if is_torchs_call or (is_foreign and not functions):
            return
        for depth, function in enumerate(functions):
            # An inner function may rely on the sizes and the strides that an outer one has checked.
            kinds = [_HUGE_SIZES] if depth or are_internal else [_SIZES, _HUGE_SIZES, _STRIDES]
            if _note_function(function, kinds):
                return
    if kernel and not functions:
        why = "no function that takes tensors leads to its launch"
        _keep(kernel.__name__, _obstacle(kernel.__name__, why))


def _note_function(function: Caller, kinds: list[str]) -> bool:
    """Saves a function's call, or else why it cannot be made again. Returns whether it can."""
    describer = Describer(with_values=False, with_gradients=True)
    name = dotted(function.module, function.name)
    if _counts[name] >= _MAX_CALLS:
        return True
    key = repr((name, describer.arguments(function.args, function.kwargs)))
    if not function.name:
        why = "a function in it that has no name there leads to a launch"
        _keep(name, _obstacle(name.rstrip("."), why))
    elif not describer.is_complete:
        _keep(name, _obstacle(name, "it takes an object that cannot be written out"))
    elif key not in _seen and (call := _function_call(function, kinds)):
        _counts[name] += 1
        _keep(key, call)
    return bool(function.name) and describer.is_complete


def _function_call(function: Caller, kinds: list[str]) -> dict[str, Any] | None:
    describer = Describer(with_values=True, with_gradients=True)
    name, path = (each(function.module, function.name) for each in (dotted, describer.path))
    arguments = describer.arguments(function.args, function.kwargs)
    if not function.name or not describer.is_complete:
        return None
    kinds = [each for each in kinds if each != _STRIDES or not _is_tied_to_layout(function.given)]
    call = {"op": name, "path": path, "arguments": arguments, "is_function": True, "kinds": kinds}
    return call | _whereabouts(describer.modules)


def _obstacle(name: str, why: str) -> dict[str, Any]:
    return {"op": name, "arguments": [], "is_function": True, "known_obstacle": why}


def _keep(key: str, *described: dict[str, Any]) -> None:
    if key not in _seen:
        _seen.add(key)
        with open(f"{calls.RECORDS}/{os.getpid()}.jsonl", "a") as file:
            file.writelines(f"{json.dumps(each)}\n" for each in described)


def _is_tied_to_layout(names: Iterable[str]) -> bool:
    return any(map(_TIED_TO_LAYOUT.search, names))


def _names_in(op: str) -> list[str]:
    """Returns the names of an op's arguments. Those of an extension's function are not known."""
    bare, _, overload = op.partition(".")
    arguments = internals.find_op(bare, overload).schema().arguments if "::" in op else []
    return [each.name for each in arguments]


def _file_of(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))


def _modules_with(op: str) -> Iterator[str]:
    """Yields the names of the imported modules, one of which has defined the op."""
    if wheel_only.SITE:
        yield from (name for name in list(sys.modules) if callers.is_in_wheel(_file_of(name)))
    elif "::" in op:
        own = (each for each in calls.stack() if not calls.is_plumbing(each))
        yield from [each.f_globals.get("__name__", "") for each in own][:1]
    else:
        yield from (name for name in calls.extension_files if op.startswith(f"{name}."))


def _whereabouts(modules: Iterable[str]) -> dict[str, Any]:
    """Returns what another process needs in order to import these modules."""
    names = list(dict.fromkeys(modules))
    home: dict[str, Any] = {"python": sys.executable}
    if "__main__" in names:
        names.remove("__main__")
        home |= {"script": os.path.abspath(_file_of("__main__")), "script_name": script_name()}
    files = (calls.extension_files.get(each) or _file_of(each) for each in names)
    if "script" in home or any(_is_the_projects(os.path.dirname(each)) for each in files):
        extensions = (calls.extension_files.get(each) for each in names if "." not in each)
        folders = [*sys.path, os.getcwd(), *map(os.path.dirname, filter(None, extensions))]
        home["folders"] = list(
            filter(_is_the_projects, dict.fromkeys(map(os.path.abspath, folders)))
        )
    return {"modules": names, "home": home}


def _is_the_projects(folder: str) -> bool:
    """Returns whether a folder is on the path because of the command, and not in every Python."""
    if callers.is_in_wheel(f"{folder}/"):
        return False
    is_pythons = folder.startswith(os.path.dirname(os.__file__)) or "-packages/" in f"{folder}/"
    return (
        os.path.isdir(folder) and not is_pythons and not os.path.isdir(f"{folder}/kernelgate_guest")
    )
