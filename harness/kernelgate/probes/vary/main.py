"""Makes each recorded call again with other sizes, and shrinks those that show a fault."""

import functools
import importlib
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from kernelgate_guest.protocol import link, messages  # type: ignore[import-not-found]

from kernelgate.probes.ipc.child import Exchange, enter_wheel, leave, preload
from kernelgate.probes.ipc.forks import in_a_fork
from kernelgate.probes.ipc.messages import VARY, Failure, FaultyCall, Varied, decode, encode
from kernelgate.probes.vary.op_calls import HELPERS, OpCall
from kernelgate.probes.vary.sizes import Sizes
from kernelgate.support.files import write_text

# Shrinking tries every size up to this, from the smallest, and then those around the powers of two.
_ALL_UP_TO = 66
_SMALLER = (*range(1, _ALL_UP_TO), *(2**n + by for n in range(7, 24) for by in (-1, 0, 1)))
# An op that raises with one of these findings has refused its input, which is not a fault.
_REFUSALS = ("launch-limit", "shared-memory", "no-image", "bad-copy")


class Trials:
    """Tries the variations of one recorded call. `run` gets a process of its own."""

    def __init__(self, number: int, call: OpCall, known: Sequence[str], progress: Path) -> None:
        self._number, self._call, self._known, self._progress = number, call, set(known), progress
        self._sizes, self._varied = Sizes(call), Varied()
        self._names: dict[str, Any] = {"math": math, "torch": torch}
        self._error = ""
        # The faults that are still to be shrunk: each one's index in `shown`, and its free sizes.
        self._unshrunk: list[tuple[int, dict[int, int]]] = []

    def run(self) -> Varied:
        exec(HELPERS, self._names)
        self._import_op()
        if self._faults_of(self._call) - self._known or self._error:
            cause = self._error or "it faults"
            self._varied.obstacle = f"with the same sizes and made-up values, {cause}"
            return self._varied
        for free in self._sizes.variations():
            self._explore(free, None)
        for tensor in range(len(self._call.tensors)):
            self._explore(self._sizes.original, tensor)
        return self._varied

    def _import_op(self) -> None:
        """Imports the call's modules, outermost first, until the op is defined."""
        for name in sorted(self._call.modules, key=lambda each: each.count(".")):
            importlib.import_module(name)
            top = name.partition(".")[0]
            self._names[top] = sys.modules[top]
            first, *rest = self._call.function.split(".")
            if functools.reduce(
                lambda at, key: getattr(at, key, None), rest, self._names.get(first)
            ):
                self._varied.imports = tuple(dict.fromkeys([top, name]))
                return

    @property
    def _test(self) -> str:
        return f"vary {self._number}.{self._varied.tried}"

    def _faults_of(self, call: OpCall) -> set[str]:
        self._varied.tried += 1
        self._varied.last, self._error = call, ""
        write_text(self._progress, encode(self._varied))
        os.environ["PYTEST_CURRENT_TEST"] = f"{self._test} (call)"
        link.library.kernelgate_recover()
        torch.manual_seed(0)
        try:
            eval(call.source(), self._names)
        except Exception as error:
            self._error = f"it raises {type(error).__name__}: {error}".partition("\n")[0][:200]
        # An assertion in the kernel is one way for an op to refuse its input.
        refusals = ("kernel-trap", *(_REFUSALS if self._error else ()))
        faults = link.ask(messages.FaultsOf(self._test)).faults
        return {each for each in faults if not each.startswith(refusals)}

    def _explore(self, free: dict[int, int], unaligned: int | None) -> None:
        """Tries one variation, and shrinks each new fault, including those that shrinking finds."""
        self._try(free, unaligned)
        while self._unshrunk:
            self._shrink(*self._unshrunk.pop(), unaligned)

    def _try(self, free: dict[int, int], unaligned: int | None) -> dict[str, FaultyCall]:
        if not (call := self._sizes.call_with(free, unaligned)):
            return {}
        found = {each: FaultyCall(call, self._test, each) for each in sorted(self._faults_of(call))}
        for fault in (each for each in found if each not in self._known):
            self._known.add(fault)
            self._unshrunk.append((len(self._varied.shown), free))
            self._varied.shown.append(found[fault])
        return found

    def _shrink(self, at: int, free: dict[int, int], unaligned: int | None) -> None:
        before = None
        while free != before:
            before = free
            for size in before:
                for smaller in (each for each in _SMALLER if each < free[size]):
                    found = self._try(free | {size: smaller}, unaligned)
                    if shown := found.get(self._varied.shown[at].fault):
                        free, self._varied.shown[at] = free | {size: smaller}, shown
                        break


def _after_failure(failure: Failure, progress: Path) -> Varied:
    varied: Varied = decode(progress.read_text(), Varied) if progress.exists() else Varied()
    if failure.exit is not None and varied.tried > 1:
        varied.crash = failure.exit
    else:
        varied.obstacle = failure.error or ("it timed out" if failure.timed_out else "it crashes")
    return varied


def main() -> None:
    exchange = Exchange(VARY)
    request, progress = exchange.request, exchange.folder / "progress.json"
    enter_wheel(request.wheel)
    preload(request.wheel.preload)
    known = list(request.known)
    for number, call in enumerate(request.calls):
        exchange.stage(f"varying {call.op}")
        progress.unlink(missing_ok=True)
        trials = Trials(number, call, known, progress)
        outcome = in_a_fork(str(call), trials.run, folder=exchange.folder, timeout=request.timeout)
        varied = _after_failure(outcome, progress) if isinstance(outcome, Failure) else outcome
        known += (each.fault for each in varied.shown)
        exchange.answer.varied.append(varied)
        exchange.save()
    leave()
