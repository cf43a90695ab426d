"""One autotuning of one call: tries each configuration, compares it, and ranks it.

An autotuner takes the configuration with the least time. It is given a rank in place of a time.
A GPU may choose any configuration, so the caller may be given any. Where two differ in a way that
may or may not be a fault, the caller gets the more suspect one, for its own test to judge.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .. import calls
from ..protocol import link, messages
from ..pytorch import uncomputed
from ..pytorch.on_cpu import Quietly, view_on_cpu
from ..torch_internals import internals
from . import agreement, arithmetic, trials
from .arithmetic import Arithmetic
from .trials import Output

# The rank of a configuration that was not run. It sorts after every configuration that ran, and
# before the infinity of one that does not fit.
NOT_RUN = sys.float_info.max


class _Result(NamedTuple):
    config: Any
    arithmetic: Arithmetic
    output: Output


class Tuning:
    def __init__(self, kernel: str, arguments: Mapping[str, Any]) -> None:
        self._kernel = kernel
        with Quietly():
            self.arguments = dict(_tensors_in(arguments))
            self._tensors = {**_callers_tensors(self.arguments), **self.arguments}
        # For each tensor, the first result of each layout.
        self._results: dict[str, list[_Result]] = {}
        self._has_results = self._has_reported = False

    def rank(self, config: Any, computes_with: Arithmetic) -> float:
        """Compares the current trial's output with the earlier ones, and returns its rank.

        The configuration that stores the fewest elements ranks first, since it may have left some
        out. Next is one whose result is unlike the others', and then one that adds to its output.
        """
        grid = trials.completed_grid()
        if grid is None:
            return NOT_RUN
        with Quietly():
            found = {name: trials.output_in(each, grid) for name, each in self._tensors.items()}
            outputs = {name: output for name, output in found.items() if output}
            if uncomputed.is_in(self._tensors[name] for name in outputs):
                return NOT_RUN
            inputs = [
                view_on_cpu(each) for name, each in self.arguments.items() if name not in outputs
            ]
            agrees = [
                self._compare(name, _Result(config, computes_with, output), inputs)
                for name, output in outputs.items()
            ]
        is_suspect = self._has_results and not all(agrees)
        self._has_results = True
        accumulates = any(output.is_by_atomics for output in outputs.values())
        among_equals = 0.25 if is_suspect else 0.5 if accumulates else 1.0
        return sum(output.stores for output in outputs.values()) + among_equals

    def _compare(self, name: str, new: _Result, inputs: list[Any]) -> bool:
        """Compares a tensor's new result with the earlier ones, and reports a disagreement.

        Returns False if the result is unlike the earlier ones in a way that is not a finding.
        """
        earlier = self._results.setdefault(name, [])
        old = next((e for e in earlier if agreement.have_one_layout(e.output, new.output)), None)
        if old is None:
            earlier.append(new)
            return False
        either = arithmetic.loosest(old.arithmetic, new.arithmetic)
        found = agreement.difference(old.output, new.output, either, inputs)
        if found and not found.is_explained and not self._has_reported:
            self._has_reported = True
            reason = _reason(name, old, new, found)
            link.tell(messages.ConfigsDisagree(self._kernel, reason, calls.site()))
        return not (found and found.is_explained)


def _callers_tensors(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the calling function's other tensors, which a kernel may reach through pointers."""
    frame = next((each for each in calls.stack() if not calls.is_plumbing(each)), None)
    given = {each.untyped_storage().data_ptr() for each in arguments.values()}
    found = _tensors_in(dict(frame.f_locals) if frame else {})
    return {name: each for name, each in found if each.untyped_storage().data_ptr() not in given}


def _tensors_in(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        # A tensor descriptor and `triton.reinterpret` both hold their tensor as `base`.
        is_tritons = type(value).__module__.startswith("triton.")
        tensor = getattr(value, "base", None) if is_tritons else value
        if isinstance(tensor, (list, tuple)):
            # Triton takes tuples of anything. A list may be long, or hold itself.
            items = (e for e in enumerate(tensor) if isinstance(tensor, tuple) or _is_on_gpu(e[1]))
            yield from _tensors_in({f"{name}[{at}]": each for at, each in items})
        elif _is_on_gpu(tensor):
            yield name, tensor


def _is_on_gpu(value: Any) -> bool:
    """Returns whether a value is a dense tensor of real numbers with its own device memory."""
    return (
        issubclass(type(value), torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.is_cuda
        and value.layout == torch.strided
        and not (value.is_nested or value.is_complex() or value.is_quantized)
        and internals.has_storage(value)
    )


def _reason(name: str, old: _Result, new: _Result, found: agreement.Difference) -> str:
    output = new.output
    kind = f"{str(output.dtype).removeprefix('torch.')}{list(output.written.shape)}"
    first, second = (f"{each:.6g}" if isinstance(each, float) else each for each in found.values)
    return (
        f"gives one result with {_describe(old.config, new.config)} and another with "
        f"{_describe(new.config, old.config)}: {found.wrong:,} of {found.compared:,} elements of "
        f"`{name}` ({kind}) differ, most at {found.position}, which is {first} or {second}"
    )


def _describe(config: Any, other: Any) -> str:
    """Returns a configuration's constants, and the Triton options in which `other` differs."""
    others = other.all_kwargs()
    settings = (
        f"{name}={value}"
        for name, value in config.all_kwargs().items()
        if name in config.kwargs or value != others.get(name)
    )
    return f"({', '.join(settings)})"
