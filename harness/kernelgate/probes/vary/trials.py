"""Makes calls on the virtual GPU, one at a time, and keeps those that show a new fault."""

import functools
import gc
import importlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from kernelgate_guest.protocol import link, messages  # type: ignore[import-not-found]
from kernelgate_guest.pytorch import sampling, uncomputed  # type: ignore[import-not-found]
from msgspec.structs import replace

from kernelgate.cuda.device import MAX_GRID
from kernelgate.probes.ipc.messages import FaultyCall, Varied
from kernelgate.probes.vary import helpers
from kernelgate.probes.vary.op_calls import Home, OpCall

# An op that raises with one of these findings has refused its input, which is not a fault.
_REFUSALS = ("launch-limit", "shared-memory", "no-image", "bad-copy")
_OVERRUN = "illegal-address"
# The CPU time after which one call ends its process, as SIGPROF does by default.
_CALL_SECONDS, _SAMPLED_CALL_SECONDS = 60, 30
# With more device memory than this in use between calls, huge tensors are waiting to be collected.
_LEFT_OVER = 2**31
_names: dict[str, Any] = dict(vars(helpers))


class OutOfTimeError(Exception):
    """A recorded call has used its share of the time."""


class Trial(NamedTuple):
    """How one call went."""

    call: OpCall
    test: str
    faults: set[str]
    # What the call raised, or an empty text.
    error: str
    # The largest extent of each axis among the grids that it asked for.
    grid: tuple[int, ...]
    # Whether all its kernels ran, or all of their samples did.
    is_complete: bool

    @property
    def is_out_of_memory(self) -> bool:
        return "out of memory" in self.error


class Trials:
    """The calls that are tried for one job. `save` is called before each, which may be the last."""

    def __init__(self, job: int, known: Iterable[str], save: Callable[[Varied], None]) -> None:
        self._job, self._known, self._save = job, set(known), save
        self.varied = Varied()
        self.deadline = float("inf")

    def first(self, call: OpCall) -> Trial | None:
        """Repeats the recorded call with made-up values. Returns None, with a reason, if it fails.

        The call includes a backward pass, if it has one that works.
        """
        self.import_modules(call)
        trial = self.run(call.with_backward())
        if trial.call.gradient and (trial.error or trial.faults - self._known):
            trial = self.run(call.without_backward())
        cause = trial.error or ("it faults" if trial.faults - self._known else "")
        if call.is_function and not cause and not any(trial.grid):
            cause = "it launches nothing"
        if cause:
            self.varied.obstacle = f"with the same sizes and made-up values, {cause}"
        self.varied.has_repeated = not cause
        return None if cause else trial

    def import_modules(self, call: OpCall) -> None:
        """Imports a function's modules, or an op's, outermost first, until the op is defined."""
        _enter(call.home)
        for name in sorted(call.modules, key=lambda each: each.count(".")):
            importlib.import_module(name)
            top = name.partition(".")[0]
            _names[top] = sys.modules[top]
            kept = self.varied.imports if call.is_function else ()
            self.varied.imports = tuple(dict.fromkeys([*kept, top, name]))
            first, *rest = call.function.split(".")
            found = functools.reduce(
                lambda at, key: getattr(at, key, None), rest, _names.get(first)
            )
            if found and not call.is_function:
                return

    def run(
        self,
        call: OpCall,
        look: Callable[[helpers.Call], None] = lambda _: None,
        seed: int = 0,
        seconds: float = 4,
    ) -> Trial:
        """Makes a call. `look` gets it before it runs, and `seconds` limits a sampled launch."""
        if time.monotonic() > self.deadline:
            raise OutOfTimeError
        self.varied.tried += 1
        self.varied.last, error = call, ""
        self._save(self.varied)
        test = f"vary {self._job}.{self.varied.tried}"
        os.environ["PYTEST_CURRENT_TEST"] = f"{test} (call)"
        link.library.kernelgate_recover()
        if sampling.used_memory() > _LEFT_OVER:
            gc.collect()
        state, uncomputed.has_read.value = sampling.state, False
        state.largest_grid[:], state.is_cut_short = (0, 0, 0), False
        how = call.sampling
        torch.manual_seed(0)
        signal.setitimer(signal.ITIMER_PROF, _SAMPLED_CALL_SECONDS if how else _CALL_SECONDS)
        try:
            with sampling.sampled(how.gib, seconds, how.trusts_values) if how else nullcontext():
                made = eval(call.as_object(), _names)
                look(made)
                made.run(call.gradient, seed)
                torch.cuda.synchronize()
        except Exception as raised:
            error = f"it raises {type(raised).__name__}: {raised}".partition("\n")[0][:200]
        signal.setitimer(signal.ITIMER_PROF, 0)
        grid = tuple(state.largest_grid)
        faults = link.ask(messages.FaultsOf(test)).faults
        refusals = _refusals(bool(error), grid if how else ())
        faults = {each for each in faults if not each.startswith(refusals)}
        if how:
            ending = "it was cut short" if state.is_cut_short else "it ran"
            print(f"{call}: {error or ending}", flush=True)
        return Trial(call, test, faults, error, grid, not state.is_cut_short)

    def run_resized(self, call: OpCall, recorded: OpCall, seconds: float = 4) -> Trial:
        """Makes a call with other sizes, and drops the overruns that are the caller's mistake.

        A size may follow from another in a way that one call does not show, as a count of tiles
        does. The kernel then overruns an argument that has kept its shape, unless that
        argument has room to spare.
        """
        trial = self.run(call, seconds=seconds)
        overruns = {each for each in trial.faults - self._known if each.startswith(_OVERRUN)}
        pairs = list(zip(recorded.tensors, call.tensors, strict=True))
        grown = [new.count for old, new in pairs if new.count > old.count]
        kept = [at for at, (old, new) in enumerate(pairs) if old.shape == new.shape]
        if not (overruns and grown and kept):
            return trial
        for at in kept:
            call = call.with_tensor(at, replace(call.tensors[at], spare=max(grown)))
        roomy = self.run(call, seconds=seconds)
        if roomy.is_out_of_memory:
            return trial
        return trial._replace(faults=trial.faults - (overruns - roomy.faults))

    def keep_new(self, trial: Trial) -> list[int]:
        """Keeps the faults that no earlier call has shown, and returns their places in `shown`."""
        start = len(self.varied.shown)
        for fault in sorted(trial.faults - self._known):
            self._known.add(fault)
            self.varied.shown.append(FaultyCall(trial.call, trial.test, fault))
        return list(range(start, len(self.varied.shown)))

    def keep_instead(self, at: int, trial: Trial) -> bool:
        """Shows a kept fault with this call, if the call has that fault. Returns whether it has."""
        fault = self.varied.shown[at].fault
        if fault in trial.faults:
            self.varied.shown[at] = FaultyCall(trial.call, trial.test, fault)
        return fault in trial.faults


def exceeds_limits(grid: tuple[int, ...]) -> bool:
    return any(asked > most for asked, most in zip(grid, MAX_GRID, strict=False))


def _refusals(has_raised: bool, grid: tuple[int, ...]) -> tuple[str, ...]:
    """Returns the codes of the findings that are no faults, but the op's way to refuse a call.

    An assertion in the kernel is one way. The driver's error for a huge call's grid is none.
    """
    raised = (each for each in _REFUSALS if each != "launch-limit" or not exceeds_limits(grid))
    return ("kernel-trap", *(raised if has_raised else ()))


@functools.cache
def _enter(home: Home) -> None:
    exec(home.source(), _names)
