"""What a run is to check, and the order in which its targets and checks take turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelgate.checks import CHECKS
from kernelgate.checks.framework.context import Context
from kernelgate.checks.framework.runner import Column, Progress, run_checks
from kernelgate.checks.subject.installation import Environment
from kernelgate.commands.reporting import make_report
from kernelgate.config.matrix import Matrix
from kernelgate.cuda.targets import Target
from kernelgate.report.model import Origin, Report
from kernelgate.support.parallel import in_threads


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    targets: Sequence[Target]
    checks: set[str]
    environment: Environment
    out: Path
    progress: Progress

    def report(self, origin: Origin, contexts: Sequence[Context], at_once: int = 1) -> Report:
        """Runs the checks on each target, and returns the report.

        Up to `at_once` targets build and load side by side. The other checks need the whole
        machine, and so take one target at a time.
        """
        early = [check for check in CHECKS.values() if check.in_fast]
        late = [check for check in CHECKS.values() if not check.in_fast]
        go_on = partial(run_checks, wanted=self.checks, progress=self.progress)
        starts = in_threads(partial(go_on, rows=early), list(map(Column, contexts)), at_once)
        return make_report(origin, [go_on(start, late) for start in starts])
