"""Runs the host code of aten's own CUDA kernels, while the device does no work.

The CPU computes an op's values, but a CUDA kernel has its own refusals, strides and waits, and they
change with torch's version and the target. All of those are decided on the host. So each call first
goes to torch's kernel, with its launches and copies switched off by `native/api/dry_runs.h`.
"""

from __future__ import annotations

import functools
import re
import threading
from typing import Any, NamedTuple

import torch

from ..errors import for_the_caller
from ..protocol.link import library
from ..torch_internals import internals
from . import capture
from .on_cpu import tensors_in

# The `DRY_RUN_*` flags of `native/api/dry_runs.h`.
_STOPPED, _WAITED, _ACCEPTED = 1, 2, 4
_CUDA = internals.DispatchKeySet(internals.DispatchKey.CUDA)
_PYTHON_BINDING = "pybind_utils.cpp"
# A second dry run would double the cost of an op, and is spared these dtypes.
_COMMON = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.uint8, torch.bool),
)
_NUMBERS = (int, float, complex)
# torch hands out a kernel from version 2.9 on.
ARE_POSSIBLE = hasattr(torch.library, "get_kernel")


class Outcome(NamedTuple):
    # Whether the host code ran to its end. If so, it has refused nothing.
    is_complete: bool = False
    # Whether the host waits for the stream.
    waits: bool = False
    # What the kernel returns. The new tensors in it hold no values yet.
    result: Any = None
    # Whether the run has stopped before the host code has chosen a kernel for the dtype.
    is_undecided: bool = False


class _State(threading.local):
    is_on = False
    # Whether the run has ended inside another op, which the first op's host code has called.
    has_ended_inside = False


state = _State()


@functools.lru_cache(maxsize=256, typed=True)
def _as_tensor(number: complex, beside: Any) -> Any:
    """Returns a tensor that has the effect of a number on the dtype of an op's result."""
    dtype = torch.result_type(torch.empty(1, dtype=beside, device="cpu"), number)
    exact = torch.float64 if isinstance(number, float) else None
    return torch.tensor(number, dtype=exact, device="cpu").to(dtype)


@functools.cache
def _arch() -> int:
    """Returns the arch of torch's device code for this target. CUB refuses any other."""
    major, minor = torch.cuda.get_device_capability()
    archs = [int(each) for each in re.findall(r"\d+", internals.arch_flags())]
    return max((each for each in archs if each <= 10 * major + minor), default=min(archs))


class HostCode:
    """The CUDA kernel that torch has for an op. Create it before that kernel is replaced."""

    def __init__(self, name: str) -> None:
        self._kernel = internals.kernel_for_key(name, internals.DispatchKey.CUDA)

    @functools.cached_property
    def _tensor_positions(self) -> list[int]:
        arguments = self._kernel.op_handle.schema().arguments
        return [at for at, each in enumerate(arguments) if str(each.type) == "Tensor"]

    def call_inside(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls the kernel as a part of another op's dry run."""
        try:
            return self._call(args, kwargs)
        except Exception:
            state.has_ended_inside = True
            raise

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for at in self._tensor_positions:
            # The dispatcher unwraps a number that C++ had made a tensor of.
            if at < len(args) and isinstance(args[at], _NUMBERS):
                beside = next((each.dtype for each in tensors_in(args)), torch.bool)
                args = (*args[:at], _as_tensor(args[at], beside), *args[at + 1 :])
        try:
            return self._kernel.call_boxed(_CUDA, *args, **kwargs)
        except Exception as error:
            for_the_caller(error)
            raise

    def dry_run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
        """Raises what the call raises on a GPU, as far as that does not depend on values."""
        outcome = self._run(args, kwargs, guesses=False)
        if not (outcome.is_undecided and outcome.waits and self._may_lack_a_kernel(args)):
            return outcome
        # The choice of a kernel comes after a read, but does not depend on the values.
        try:
            return outcome._replace(is_undecided=self._run(args, kwargs, guesses=True).is_undecided)
        except NotImplementedError:
            raise
        except (IndexError, RuntimeError, ValueError):
            return outcome

    def _may_lack_a_kernel(self, args: tuple[Any, ...]) -> bool:
        """A wrong guess must not change an `out` argument or the host's memory."""
        tensors = list(tensors_in(args))
        has_outs = any(each.is_out for each in self._kernel.op_handle.schema().arguments)
        is_safe = not has_outs and all(each.is_cuda for each in tensors)
        return is_safe and any(each.dtype not in _COMMON for each in tensors)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], guesses: bool) -> Outcome:
        arch = _arch()
        state.is_on, state.has_ended_inside = True, False
        library.kernelgate_begin_dry_run(arch, guesses, capture.stream())
        try:
            result = self._call(args, kwargs)
        except Exception as error:
            # Host code may call another op with a tensor that torch cannot hand to Python.
            if _PYTHON_BINDING in str(error):
                library.kernelgate_stop_dry_run(0)
            if not library.kernelgate_end_dry_run() & _STOPPED:
                raise
        finally:
            flags, state.is_on = library.kernelgate_end_dry_run(), False
        waits = bool(flags & _WAITED)
        if flags & _STOPPED:
            return Outcome(
                waits=waits, is_undecided=state.has_ended_inside or not flags & _ACCEPTED
            )
        return Outcome(True, waits, result)


def stop() -> Exception:
    """Marks the dry run as stopped, and returns an exception that leaves the host code."""
    library.kernelgate_stop_dry_run(0)
    return for_the_caller(RuntimeError("The dry run has stopped."))
