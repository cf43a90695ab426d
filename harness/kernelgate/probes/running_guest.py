"""What a probe asks of the guest that runs in its process. A process with no session has none.

The running guest is the package `kernelgate_guest`. Importing its modules by kernelgate's own name
would make second copies of them, with no state.
"""

import ctypes
import importlib
import sys
from pathlib import Path
from typing import Any

from kernelgate.virtual.guest import uncomputed_errors


def _module(name: str) -> Any:
    """Returns one of the running guest's modules, or None if there is no guest."""
    if "kernelgate_guest.hooks" not in sys.modules:
        return None
    name = f"kernelgate_guest.{name}"
    return sys.modules.get(name) or importlib.import_module(name)


def _is_virtual() -> bool:
    link = _module("protocol.link")
    return bool(link and link.IS_VIRTUAL)


def at_home(tensor: Any) -> Any:
    """Returns a CPU view of a tensor on the virtual GPU, and any other tensor as it is.

    The virtual GPU's memory is the host's, and the CPU computes faster on the view.
    """
    if tensor.is_cuda and _is_virtual():
        start = ctypes.c_uint64(tensor.untyped_storage().data_ptr())
        size = ctypes.c_uint64(tensor.untyped_storage().nbytes())
        _module("protocol.link").library.kernelgate_expose(start, size)
        return _module("pytorch.on_cpu").view_on_cpu(tensor)
    return tensor


def is_intercepted(op: str) -> bool:
    """Returns whether the guest has given an op a BackendSelect kernel."""
    # A torch without CUDA has no such hook, and asking must not install one.
    extensions = sys.modules.get("kernelgate_guest.pytorch.extensions")
    return extensions is not None and op in extensions.intercepted


def hide_frames(folder: Path) -> None:
    """Keeps a finding from naming the code in `folder` as the place of a launch."""
    if calls := _module("calls"):
        calls.plumbing += (f"{folder}/",)


def has_read_uncomputed() -> bool:
    return _is_virtual() and bool(_module("pytorch.uncomputed").has_read.value)


def explains(error: BaseException) -> bool:
    """Returns whether uncomputed values explain an error, or the CPU lacked an op."""
    if _is_virtual() and _module("calls").lack_behind(error):
        return True
    return has_read_uncomputed() and uncomputed_errors.is_typical(error)


def is_emulated() -> bool:
    """Returns the session's `Record.is_emulated`, for the launches so far."""
    link = _module("protocol.link")
    return _is_virtual() and bool(link.ask(link.messages.IsEmulated()).value)


def note_scenario_loaded() -> None:
    if link := _module("protocol.link"):
        link.ask(link.messages.ScenarioLoaded())
