"""Tries a call with small and odd sizes, and shrinks those that show a fault."""

from kernelgate.probes.vary.sizes import Sizes
from kernelgate.probes.vary.trials import Trial, Trials
from kernelgate.probes.vary.wrappers import Wrapper

# Shrinking tries every size up to this, from the smallest, and then those around the powers of two.
_ALL_UP_TO = 66
_SMALLER = (*range(1, _ALL_UP_TO), *(2**n + by for n in range(7, 24) for by in (-1, 0, 1)))
# Triton may compile a kernel for each size, so a function is tried with fewer.
_FEW_SMALLER = (1, 2, 3, 17, 33)


def explore(trials: Trials, first: Trial) -> None:
    explorer, call = _Explorer(trials, first), first.call
    for free in explorer.sizes.variations(few=call.is_function):
        explorer.explore(free, None)
    # Triton compiles a kernel for the alignment that its tensors have.
    for tensor in range(0 if call.is_function else len(call.tensors)):
        explorer.explore(explorer.sizes.original, tensor)


class _Explorer:
    def __init__(self, trials: Trials, first: Trial) -> None:
        self._trials, self.sizes = trials, Sizes(first.call)
        self._recorded = first.call
        self._wrapper = Wrapper(trials, first.call.wrapper) if first.call.wrapper else None
        self._smaller = _FEW_SMALLER if first.call.is_function else _SMALLER
        # The faults that are still to be shrunk: each one's index in `shown`, and its free sizes.
        self._unshrunk: list[tuple[int, dict[int, int]]] = []

    def explore(self, free: dict[int, int], unaligned: int | None) -> None:
        """Tries one variation, and shrinks each new fault, including those that shrinking finds."""
        self._try(free, unaligned)
        while self._unshrunk:
            self._shrink(*self._unshrunk.pop(), unaligned)

    def _try(self, free: dict[int, int], unaligned: int | None) -> Trial | None:
        if not (call := self.sizes.call_with(free, unaligned)):
            return None
        # An op must check its arguments against each other. A Python function seldom does.
        trials = self._trials
        trial = trials.run_resized(call, self._recorded) if call.is_function else trials.run(call)
        if trial.faults and self._wrapper and self._wrapper.refuses(self.sizes.all_with(free)):
            return None
        self._unshrunk += ((at, free) for at in self._trials.keep_new(trial))
        return trial

    def _shrink(self, at: int, free: dict[int, int], unaligned: int | None) -> None:
        before = None
        while free != before:
            before = free
            for size in before:
                for smaller in (each for each in self._smaller if each < free[size]):
                    trial = self._try(free | {size: smaller}, unaligned)
                    if trial and self._trials.keep_instead(at, trial):
                        free = free | {size: smaller}
                        break
