"""What a check declares about itself, and what it gives back."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from kernelgate.checks.framework.context import Context, Facts
from kernelgate.config.matrix import Matrix
from kernelgate.errors import OUR_FAULT, REPORT_IT, ProbeError
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import (
    Cell,
    Coverage,
    Finding,
    Policy,
    Report,
    Status,
    TestResult,
    Variant,
    status_of,
)
from kernelgate.support.process import last_line


def internal_error(what: str, error: Exception) -> Finding:
    """Makes the finding for an exception of ours. `what` follows "kernelgate failed to"."""
    is_remote = isinstance(error, ProbeError)
    lines = str(error) if is_remote else "".join(traceback.format_exception(error))
    cause = last_line(lines) if is_remote else f"{type(error).__name__}: {error}"
    message = f"kernelgate failed to {what} ({cause[:300]}). {OUR_FAULT}"
    return make_finding("could-not-check", message, "kernelgate", hint=REPORT_IT, traceback=lines)


@dataclass(frozen=True)
class Outcome:
    # None where nothing ran.
    evidence: Evidence | None
    summary: str
    findings: Sequence[Finding] = ()
    variants: Sequence[Variant] = ()
    # What it has learnt, for the checks after it and for the report.
    facts: Facts = field(default_factory=Facts)
    coverage: Coverage | None = None
    tests: Sequence[TestResult] = ()
    emulation_off: bool = False

    @classmethod
    def could_not_check(cls, why: str, facts: Facts | None = None) -> "Outcome":
        return cls(None, "", [unchecked("could-not-check", why)], facts=facts or Facts())

    @property
    def status(self) -> Status:
        """As the findings stand. The verdict then settles the cell of a check that ran."""
        return status_of(self.findings) if self.evidence or self.findings else "skipped"


@dataclass(frozen=True)
class Check:
    """A row of the grid. Whoever runs or judges checks goes by these traits, never by a name."""

    name: str
    run: Callable[[Context], Outcome]
    # The checks whose facts it reads.
    needs: tuple[str, ...] = ()
    # It needs no device code, and so runs under --fast. Only these run for several targets at
    # once: each of the others uses all cores by itself.
    in_fast: bool = False
    # It runs kernels. --fast runs it only if it is named, and then compiles the PTX that it needs.
    runs_kernels: bool = False
    # --release runs it unasked.
    in_release: bool = False
    # Given the context of an audit, whether that has this row.
    in_audit: Callable[[Context], bool] = lambda _: False
    # It runs a command or a function that the matrix file names. Those fit today's sources, so a
    # wheel that serves as the baseline is not put through it.
    runs_matrix_code: bool = False
    # It takes a real GPU where there is one, so `evidence = "gpu"` applies to it.
    can_use_gpu: bool = False
    # Its evidence is `host` only where the project asked for no GPU, so none is then demanded.
    may_use_no_gpu: bool = False
    # Whether a matrix gives it anything to do.
    is_configured: Callable[[Matrix], bool] = lambda _: True
    # Whether its cells must have run before an allowance for one of its codes counts as stale.
    is_awaited: Callable[[Policy], bool] = lambda _: True
    # Findings that take the other targets into account. They are made anew after every merge.
    review: Callable[[Report, Cell], Iterable[Finding]] | None = None
