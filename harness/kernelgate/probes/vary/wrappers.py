"""Asks the project's own Python function whether it would pass some sizes on to its op.

Many extensions check their arguments in Python. A fault with sizes that this function refuses is
one that no user can meet.
"""

from collections.abc import Mapping
from functools import cached_property

from kernelgate.probes.vary.op_calls import OpCall
from kernelgate.probes.vary.sizes import Sizes
from kernelgate.probes.vary.trials import Trials


class Wrapper:
    def __init__(self, trials: Trials, recorded: OpCall) -> None:
        self._trials, self._call = trials, recorded.without_backward()

    @cached_property
    def _accepts_its_own_sizes(self) -> bool:
        self._trials.import_modules(self._call)
        return not self._call.obstacle and not self._trials.run(self._call).error

    def refuses(self, new: Mapping[int, int]) -> bool:
        """Returns whether the function raises once each recorded size has its `new` value."""
        call = Sizes(self._call).call_like(new)
        if not call or not self._accepts_its_own_sizes:
            return False
        trial = self._trials.run(call)
        return bool(trial.error) and not trial.faults
