"""Compares each op that a model calls with its reference, or else the layer that calls it."""

import contextlib
import copy
import functools
import importlib
import itertools
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch

from kernelgate.probes.accuracy import reproducers
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.accuracy.error_stats import ErrorStats, worst
from kernelgate.probes.accuracy.sums import Sides, error_stats
from kernelgate.probes.accuracy.tensors import Arguments, Trial, leaves, tensors
from kernelgate.probes.ipc.messages import CallSite
from kernelgate.virtual.guest.torch_internals import schemas_of

_PLAIN = (torch.Tensor, int, float, str, torch.dtype, type(None))
# The limit on the size of the outputs that wait to be summed.
_MAX_BYTES = 2**26


def find_references(named: Mapping[str, str], ops: Sequence[str]) -> dict[str, str]:
    """Returns the reference of each op that has one, as "module:function"."""
    module, found = named.get("*"), {}
    for op in (name.partition(".")[0] if "::" in name else name for name in ops):
        short = op.rpartition("::")[2].rpartition(".")[2]
        if function := named.get(op) or named.get(short):
            found[op] = function
        elif module and hasattr(importlib.import_module(module), short):
            found[op] = f"{module}:{short}"
    return found


class _Call(NamedTuple):
    site: CallSite
    question: int
    # The call's number among that question's calls from this site.
    number: int


@dataclass
class _Frame:
    """A layer that is running."""

    name: str
    arguments: Arguments
    trial: Trial | None
    # The ops with no reference that the layer has called.
    ops: dict[str, None] = field(default_factory=dict)


class OpComparer:
    """Compares a model's op calls with their references, and keeps the error statistics.

    `twin` loads the reference model, whose layers stand in for ops that have no reference.
    """

    def __init__(
        self,
        calls: Calls,
        references: Mapping[str, str],
        dtype: str,
        twin: Callable[[], Any] | None,
    ) -> None:
        self._calls, self._dtype = calls, dtype
        self._names = references
        self._references = {op: resolve_name(name) for op, name in references.items()}
        self._twin = twin and functools.cache(lambda: dict(twin().named_modules()))
        self._stack: list[_Frame] = []
        # The indices of the tensors that an op writes, by the op's name and its number of tensors.
        self._written: dict[tuple[str, int], set[int]] = {}
        # The layers that are compared whole, each with its reference layer and that layer in fp32.
        self.layers: dict[str, tuple[Any, Any]] = {}
        self.phase = ""
        self.reset()

    def reset(self) -> None:
        # The error statistics of each output of each call site, in the order of the calls.
        self.op_stats: dict[CallSite, list[ErrorStats]] = {}
        # For each op, why its reference could not be used.
        self.refusals: dict[str, str] = {}
        # For each call site, why its reference could not be run in fp32.
        self._fp32_refusals: dict[CallSite, str] = {}
        # For each op, the first call that exceeds the limit by itself, or else the nearest to it.
        self._worst: dict[str, tuple[float, _Call]] = {}
        self._waiting: list[tuple[_Call, list[Sides]]] = []
        self._waiting_bytes = 0
        # The inputs of the calls in `_worst`, once `examples` has started to collect them.
        self._examples: dict[str, dict[str, Any]] | None = None
        self.begin(0)

    def begin(self, question: int) -> None:
        self._question, self._seen = question, Counter[CallSite]()

    @contextlib.contextmanager
    def over(self, model: Any) -> Iterator[Counter[str]]:
        hooks = []
        for name, module in model.named_modules():
            # A scripted module takes no hooks.
            if not isinstance(module, torch.jit.RecursiveScriptModule):
                enter = functools.partial(self._enter, name)
                hooks += [
                    module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True),
                    module.register_forward_hook(self._leave),
                ]
        try:
            with self._calls.handled_by(self._on_op) as counts:
                yield counts
        finally:
            for hook in hooks:
                hook.remove()

    def _enter(
        self, name: str, _module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        trial = None
        if name in self.layers and _is_plain((args, kwargs)):
            trial = Trial((args, kwargs), None, self._dtype)
        self._stack.append(_Frame(name, (args, kwargs), trial))

    def _leave(self, _module: Any, _args: Any, result: Any) -> None:
        frame = self._stack.pop()
        if not frame.ops or not self._twin:
            return
        if frame.name not in self._twin():
            # The patch has added this layer, so its ops are attributed to the enclosing layer.
            if self._stack:
                self._stack[-1].ops |= frame.ops
        elif frame.trial:
            # Only a layer's return value is compared, since a layer may overwrite its inputs.
            frame.trial.ignore_writes()
            key = CallSite(", ".join(frame.ops), frame.name, self.phase, True)
            self._compare(key, frame.trial, result, *self.layers[frame.name])
        elif frame.name not in self.layers and _is_plain(frame.arguments):
            layer = self._twin()[frame.name]
            wide = layer if self._dtype == "fp32" else copy.deepcopy(layer).float()
            self.layers[frame.name] = layer, wide

    def _on_op(self, name: str, op: Any, call: Callable[..., Any], arguments: Arguments) -> Any:
        args, kwargs = arguments
        count = len(tensors(arguments))
        if name not in self._references or name in self.refusals:
            if count and self._stack:
                self._stack[-1].ops[name] = None
            return call(*args, **kwargs)
        # Schemas may leave writes out, and plain functions have no schema, so the first call shows
        # which tensors are written.
        known = self._written.get((name, count))
        trial = Trial(arguments, known, self._dtype)
        with self._calls.handled_by(None) as inner:
            result = call(*args, **kwargs)
        self._calls.counts.update(inner)
        key = CallSite(name, self._stack[-1].name if self._stack else "", self.phase, False)
        self._compare(key, trial, result, self._references[name])
        if known is None:
            declared = _declared_writes(op, arguments)
            if declared or trial.really_written or tensors(result):
                self._written[name, count] = declared | trial.really_written
        return result

    def _compare(self, key: CallSite, trial: Trial, result: Any, *references: Any) -> None:
        self._seen[key] += 1
        call = _Call(key, self._question, self._seen[key])
        if self._examples is not None:
            self._keep(call, trial.inputs, self._examples)
            return
        with self._refusing(key.op):
            with self._calls.handled_by(None) as used:
                sides = trial.sides(result, *references)
            if used.keys() & set(key.op.split(", ")):
                raise ValueError("the reference calls the op itself")
            if trial.fp32_refusal:
                self._fp32_refusals.setdefault(key, trial.fp32_refusal)
            self._waiting.append((call, sides))
            self._waiting_bytes += sum(each.nbytes for each in sides)
        if self._waiting_bytes > _MAX_BYTES:
            self.add_up()

    @contextlib.contextmanager
    def _refusing(self, op: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A reference that raises says nothing about the op.
            if op not in self.refusals:
                traceback.print_exception(error)
            self.refusals.setdefault(op, f"{type(error).__name__}: {error}"[:300])

    def add_up(self) -> None:
        """Adds the error statistics of the waiting calls to `op_stats`."""
        alike: dict[tuple[str, object], list[Sides]] = defaultdict(list)
        for call, outputs in self._waiting:
            for sides in outputs:
                alike[call.site.op, sides.form].append(sides)
        done: dict[int, ErrorStats] = {}
        for (op, _), group in alike.items():
            with self._refusing(op):
                done.update(zip(map(id, group), error_stats(group), strict=True))
        for call, outputs in self._waiting:
            if all(id(each) in done for each in outputs):
                self._note(call, [done[id(each)] for each in outputs])
        self._waiting, self._waiting_bytes = [], 0

    def _note(self, call: _Call, outputs: list[ErrorStats]) -> None:
        outputs = [each for each in outputs if each.rows]
        if refusal := self._fp32_refusals.get(call.site):
            outputs = [replace(each, fp32_refusal=refusal) for each in outputs]
        pairs = itertools.zip_longest(
            self.op_stats.get(call.site, []), outputs, fillvalue=ErrorStats()
        )
        self.op_stats[call.site] = [a + b for a, b in pairs]
        so_far = self._worst.get(call.site.op, (0.5,))[0]
        if outputs and so_far <= 1:
            excess = worst(m for each in outputs for m in each.measures(self._dtype)).excess
            if excess > so_far:
                self._worst[call.site.op] = excess, call

    def examples(self, ask: Callable[[int], object]) -> dict[str, dict[str, Any]]:
        """Returns the worst call of each op, with its inputs.

        `ask` runs a question again, so that few inputs need be kept.
        """
        self._examples = {}
        for question in sorted({call.question for _, call in self._worst.values()}):
            ask(question)
        return self._examples

    def _keep(self, call: _Call, inputs: Arguments, examples: dict[str, dict[str, Any]]) -> None:
        op, layer, phase, whole = call.site
        is_worst = op in self._worst and self._worst[op][1] == call
        if is_worst and (packed := reproducers.pack(inputs)):
            example = {"op": op, "layer": layer, "phase": phase, "inputs": packed}
            examples[op] = example | {"op_reference": "" if whole else self._names[op]}


def _is_plain(arguments: Arguments) -> bool:
    """Returns whether all the arguments are tensors or simple values.

    A layer that is given a cache, or any other object, cannot safely be run twice.
    """
    return all(isinstance(each, _PLAIN) for each in leaves(arguments))


def _declared_writes(op: Any, arguments: Arguments) -> set[int]:
    written = set()
    for schema in schemas_of(op):
        names = [argument.name for argument in schema.arguments]
        given = dict(zip(names, arguments[0], strict=False)) | arguments[1]
        marked = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        written |= set(map(id, tensors([given.get(name) for name in marked])))
    return {index for index, each in enumerate(tensors(arguments)) if id(each) in written}
