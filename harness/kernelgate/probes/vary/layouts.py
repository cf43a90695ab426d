"""Gives a call the same values with other strides, one input at a time, and compares the results.

An input is a tensor that the call does not write, or whose values matter to the results. A result
is not compared if it changes with the seed, or from run to run, by more than rounding.
"""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from kernelgate_guest.autotuning import agreement  # type: ignore[import-not-found]
from kernelgate_guest.pytorch import uncomputed  # type: ignore[import-not-found]
from msgspec.structs import replace

from kernelgate.probes.ipc.messages import LayoutDifference
from kernelgate.probes.running_guest import at_home
from kernelgate.probes.vary import helpers
from kernelgate.probes.vary.op_calls import Layout, Leaf, OpCall, TensorGiven
from kernelgate.probes.vary.trials import Trial, Trials

_SMALL_INTEGERS = ("bool", "uint8", "int8", "int16")
_RANDOM_BITS = 256


class _Outcome(NamedTuple):
    trial: Trial
    # The call's arguments before it ran, and the `results` of `helpers.Call`. Both are on the CPU.
    before: list[Any]
    results: list[Any]

    def writes(self, argument: int) -> Any:
        """Returns a mask of the elements of an argument that the call has changed."""
        old, new = (each[argument].unsqueeze(-1) for each in (self.before, self.results))
        return (old.view(torch.uint8) != new.view(torch.uint8)).any(-1)

    @property
    def returns_tensors(self) -> bool:
        return len(self.results) > 2 * len(self.before)

    def name_of(self, result: int) -> str:
        kind, at = divmod(result, len(self.before))
        if kind > 1:
            return f"returned tensor {result - 2 * len(self.before) + 1}"
        return f"{'the gradient of ' if kind else ''}tensor {at + 1}"


def explore(trials: Trials, first: Trial) -> None:
    call = first.call.mapped(_with_some_bits)
    reference, again = _run(trials, call), _run(trials, call, seed=1)
    if not reference or not again or not reference.before:
        return
    unstable = {at for at, _ in _differences(reference, again)}
    for what, expected, varied in _variations(trials, reference, unstable):
        actual = _run(trials, varied, keeps_faults=True)
        found = (
            (e for e in _differences(expected, actual) if e[0] not in unstable) if actual else ()
        )
        for at, detail in found:
            text = f"With {what}, {expected.name_of(at)} is not the same: {detail}"
            trials.varied.difference = LayoutDifference(varied, expected.trial.call, at, text)
            return


def _with_some_bits(leaf: Leaf) -> Leaf:
    """Fills a tensor of small integers with zeros and ones, since all zeros hide any layout."""
    if not isinstance(leaf, TensorGiven) or leaf.dtype not in _SMALL_INTEGERS:
        return leaf
    bits = random.Random(0).choices((0, 1), k=min(leaf.count, _RANDOM_BITS))
    return replace(leaf, values=tuple(bits))


def _variations(
    trials: Trials, reference: _Outcome, unstable: set[int]
) -> Iterator[tuple[str, _Outcome, OpCall]]:
    """Yields each change in words, the outcome that it must have, and the changed call."""
    call = reference.trial.call
    for number, at in enumerate(call.outside_objects):
        given = call.tensors[at]
        if given.device != "cuda" or given.count < 2:
            continue
        # Repeating indices could send two items to one place, which the op need not allow.
        is_written, repeated = bool(reference.writes(number).any()), None
        if not given.is_index:
            repeated = _run(trials, call.with_tensor(at, replace(given, layout="repeated")))
        if is_written and not (repeated and _depends_on(number, reference, repeated, unstable)):
            continue
        for layout in _layouts(sum(size > 1 for size in given.shape)):
            expected = repeated if layout == "expanded" else reference
            if expected and not (is_written and layout == "expanded"):
                varied = call.with_tensor(at, replace(given, layout=layout))
                yield f"tensor {number + 1} ({given}) {_WORDS[layout]}", expected, varied
    if call.gradient:
        repeated = _run(trials, replace(call, gradient="repeated"))
        for layout in _layouts(2):
            if expected := repeated if layout == "expanded" else reference:
                what = f"the gradient that its backward pass gets {_WORDS[layout]}"
                yield what, expected, replace(call, gradient=layout)


_WORDS: dict[Layout, str] = {
    "transposed": "transposed in memory",
    "sliced-rows": "sliced from one with longer rows",
    "sliced-batches": "sliced from one with a longer second dimension",
    "sliced-elements": "sliced with a step of 2",
    "expanded": "expanded, with a stride of 0",
}


def _layouts(dimensions: int) -> list[Layout]:
    fewest: dict[Layout, int] = {"transposed": 2, "sliced-rows": 2, "sliced-batches": 3}
    return [each for each in _WORDS if dimensions >= fewest.get(each, 1)]


def _depends_on(argument: int, one: _Outcome, other: _Outcome, unstable: set[int]) -> bool:
    """Returns whether the results show that the call reads an argument which it also writes."""
    written = one.writes(argument)
    if _difference(one.results[argument][written], other.results[argument][written], one):
        return argument not in unstable
    # A returned tensor that is the argument itself also has the elements that were not written.
    others = (at for at, _ in _differences(one, other) if at not in unstable)
    return any(not _are_equal(one.results[at], one.results[argument]) for at in others)


def _are_equal(one: Any, other: Any) -> bool:
    return one.shape == other.shape and not agreement.gross_difference(one, other, [one])


def _run(
    trials: Trials, call: OpCall, seed: int = 0, keeps_faults: bool = False
) -> _Outcome | None:
    """Makes a call. Returns None if it was refused, or if its results were not all computed."""
    made: list[helpers.Call] = []
    before: list[Any] = []

    def look(about_to_run: helpers.Call) -> None:
        made.append(about_to_run)
        before.extend(map(_on_cpu, about_to_run.tensors))

    trial = trials.run(call, look, seed)
    if keeps_faults:
        trials.keep_new(trial)
    if trial.error:
        return None
    results = [each if _has_elements(each) else None for each in made[0].results()]
    if uncomputed.has_read.value or uncomputed.is_in(e for e in results if e is not None):
        return None
    return _Outcome(trial, before, list(map(_on_cpu, results)))


def _has_elements(tensor: Any) -> bool:
    """Returns False for None, a sparse tensor, and a subclass that only wraps other tensors."""
    if tensor is None or tensor.layout != torch.strided:
        return False
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _on_cpu(tensor: Any) -> Any:
    if tensor is None:
        return None
    return at_home(tensor.detach()).clone(memory_format=torch.contiguous_format)


def _differences(expected: _Outcome, actual: _Outcome) -> Iterator[tuple[int, str]]:
    """Yields the place of each result that differs, and how it does."""
    if len(expected.results) != len(actual.results):
        return
    for at, (old, new) in enumerate(zip(expected.results, actual.results, strict=True)):
        if at < len(expected.before):
            # A call that returns its results may use an argument as scratch, or else a copy of it.
            is_a_copys = expected.returns_tensors and not actual.writes(at).any()
            if is_a_copys or not expected.writes(at).any():
                continue
        if detail := _difference(old, new, expected):
            yield at, detail


def _difference(old: Any, new: Any, outcome: _Outcome) -> str:
    if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
        return ""
    found = agreement.gross_difference(old, new, outcome.before)
    if not found:
        return ""
    first, second = (f"{each:.6g}" if isinstance(each, float) else each for each in found.values)
    return (
        f"{found.wrong:,} of {found.compared:,} elements differ, most at {found.position}, "
        f"which is {second} and was {first}"
    )
