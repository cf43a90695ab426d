"""What a check declares about itself, and what it gives back."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from kernelgate.checks.framework.context import Context, Facts
from kernelgate.config.matrix import Matrix
from kernelgate.errors import OUR_FAULT, REPORT_IT, ProbeError
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import (
    Cell,
    Coverage,
    Dependencies,
    Finding,
    Policy,
    Report,
    Shard,
    Status,
    TestResult,
    Variant,
    status_of,
)
from kernelgate.support.process import last_line


def internal_error(what: str, error: Exception) -> Finding:
    """Makes the finding for a bug in kernelgate. `what` follows "kernelgate failed to"."""
    is_remote = isinstance(error, ProbeError)
    lines = str(error) if is_remote else "".join(traceback.format_exception(error))
    cause = last_line(lines) if is_remote else f"{type(error).__name__}: {error}"
    message = f"kernelgate failed to {what} ({cause[:300]}). {OUR_FAULT}"
    return make_finding("could-not-check", message, "kernelgate", hint=REPORT_IT, traceback=lines)


@dataclass(frozen=True)
class Outcome:
    # How the result was obtained, or None if nothing ran.
    evidence: Evidence | None
    summary: str
    findings: Sequence[Finding] = ()
    variants: Sequence[Variant] = ()
    # What the check has learnt, for later checks and for the report.
    facts: Facts = field(default_factory=Facts)
    coverage: Coverage | None = None
    tests: Sequence[TestResult] = ()
    emulation_off: bool = False
    shard: Shard | None = None
    dependencies: Dependencies | None = None

    @classmethod
    def could_not_check(cls, why: str, facts: Facts | None = None) -> "Outcome":
        return cls(None, "", [unchecked("could-not-check", why)], facts=facts or Facts())

    @property
    def status(self) -> Status:
        """Returns the status that the findings give before any of them is accepted.

        The verdict later settles the status of a check that ran.
        """
        return status_of(self.findings) if self.evidence or self.findings else "skipped"

    def filling(self, cell: Cell) -> Cell:
        """Returns `cell` with all that this outcome says."""
        return replace(
            cell,
            status=self.status,
            evidence=self.evidence,
            summary=self.summary,
            findings=tuple(self.findings),
            variants=tuple(self.variants),
            coverage=self.coverage,
            tests=tuple(self.tests),
            emulation_off=self.emulation_off,
            shard=self.shard or cell.shard,
            dependencies=self.dependencies,
        )


@dataclass(frozen=True)
class Check:
    """A check, which is one row of the report's grid.

    Code that runs or judges checks goes by these traits, never by a check's name.
    """

    name: str
    run: Callable[[Context], Outcome]
    # The checks whose facts this check reads.
    needs: tuple[str, ...] = ()
    # Whether the check needs no device code, and so runs under --fast. Only such checks run for
    # several targets at once: each of the others uses all cores by itself.
    in_fast: bool = False
    # Whether the check runs kernels. --fast runs such a check only if --check names it, and then
    # compiles the PTX that it needs.
    runs_kernels: bool = False
    # Whether --release runs the check by default.
    in_release: bool = False
    # Says, given the context of an audit, whether that audit runs the check.
    in_audit: Callable[[Context], bool] = lambda _: False
    # Whether the check runs a command or a function that the matrix file names. That code fits the
    # current sources, so the check is not run on a wheel that serves as the baseline.
    runs_matrix_code: bool = False
    # Whether the check uses a real GPU if there is one, so that `evidence = "gpu"` applies to it.
    can_use_gpu: bool = False
    # Whether `host` evidence means that the project's code asked for no GPU. A real GPU is then not
    # demanded.
    may_use_no_gpu: bool = False
    # Whether the arguments after `--` reach the check's command, whose tests can also be sharded.
    takes_arguments: bool = False
    # Says whether a matrix gives the check anything to do.
    is_configured: Callable[[Matrix], bool] = lambda _: True
    # Says whether the check's cells must have run before an allowance for one of its finding codes
    # counts as stale.
    is_awaited: Callable[[Policy], bool] = lambda _: True
    # Yields the findings that take the other targets into account. It runs again after every merge.
    review: Callable[[Report, Cell], Iterable[Finding]] | None = None
