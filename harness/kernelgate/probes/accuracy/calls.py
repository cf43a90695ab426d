"""Intercepts a model's calls of the wheel's ops."""

import contextlib
import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelgate.probes.accuracy.tensors import Arguments, tensors
from kernelgate.probes.running_guest import hide_frames
from kernelgate.virtual.guest.torch_internals import internals, name_of_op

# A handler is given the op's name, the op, a function that makes the call, and the arguments. The
# handler must make the call itself.
Handler = Callable[[str, Any, Callable[..., Any], Arguments], Any]


def _has_own_values(tensor: Any) -> bool:
    """Returns whether an op that gets this tensor computes on its memory.

    torch.compile traces with subclasses that have no values. A subclass with `__torch_function__`,
    such as an engine's parameter, calls the op again with that hook switched off.
    """
    kind = type(tensor)
    if kind in (torch.Tensor, torch.nn.Parameter):
        return True
    is_dense = kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_dense and not torch.overrides.has_torch_function([tensor])


class Calls:
    """Counts the calls that Python makes, and hands them to a handler.

    A dispatch mode would miss the ops that are registered for all devices at once, and would slow
    every op of torch's.
    """

    def __init__(self, ops: Sequence[str]) -> None:
        self.counts: Counter[str] = Counter()
        self._ops = {name.partition(".")[0] for name in ops if "::" in name}
        self._functions = [name for name in ops if "::" not in name]
        self._handler: Handler | None = None
        self._originals: dict[int, str] = {}
        hide_frames(Path(__file__).parent)
        for kind in (internals.OpOverloadPacket, internals.OpOverload):
            kind.__call__ = self._method(kind.__call__)

    def _method(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
            name = name_of_op(op).partition(".")[0]
            if name not in self._ops:
                return original(op, *args, **kwargs)
            return self._through(name, op, functools.partial(original, op), (args, kwargs))

        return call

    def _through(self, name: str, op: Any, call: Callable[..., Any], arguments: Arguments) -> Any:
        if all(map(_has_own_values, tensors(arguments))):
            self.counts[name] += 1
            if self._handler:
                return self._handler(name, op, call, arguments)
        return call(*arguments[0], **arguments[1])

    def wrap_functions(self) -> None:
        """Wraps an extension's own functions, in every module that has imported them so far."""
        wrappers = {}
        for name in self._functions:
            module, _, attribute = name.rpartition(".")
            function = getattr(sys.modules.get(module), attribute, None)
            if function and name not in self._originals.values():
                self._originals[id(inspect.unwrap(function))] = name
                wrappers[id(function)] = self._function(name, function)
        for loaded in list(sys.modules.values()) if wrappers else ():
            names = vars(loaded) if isinstance(loaded, type(sys)) else {}
            names.update({k: wrappers[id(v)] for k, v in list(names.items()) if id(v) in wrappers})

    def _function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return self._through(name, function, function, (args, kwargs))

        return call

    @contextlib.contextmanager
    def handled_by(self, handler: Handler | None) -> Iterator[Counter[str]]:
        """Uses `handler` inside the block, and yields a separate count of the calls made there."""
        outer = self._handler, self.counts
        self._handler, self.counts = handler, Counter()
        try:
            yield self.counts
        finally:
            self._handler, self.counts = outer

    def profile(self, work: Callable[[], object]) -> Counter[str]:
        """Runs `work` under a profiler, and returns how often it called each op.

        Profiling is slow and shows no arguments, but it also sees what C++ and closures call.
        """
        calls: Counter[str] = Counter()

        def on_call(_frame: object, event: str, function: object) -> None:
            if event == "c_call" and id(function) in self._originals:
                calls[self._originals[id(function)]] += 1

        with torch.autograd.profiler.profile(use_kineto=False) as profile:
            sys.setprofile(on_call)
            try:
                work()
            finally:
                sys.setprofile(None)
        calls.update(e.name for e in profile.function_events if e.name in self._ops)
        return calls
