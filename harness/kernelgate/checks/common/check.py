"""What a check declares about itself, and what it gives back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from kernelgate.checks.common.context import Context, Facts
from kernelgate.config.matrix import Matrix
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import (
    Cell,
    Coverage,
    Finding,
    Policy,
    Report,
    Status,
    Variant,
    status_of,
    unchecked,
)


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

    @classmethod
    def could_not_check(cls, why: str, facts: Facts | None = None) -> "Outcome":
        return cls(None, "", [unchecked("could-not-check", why)], facts=facts or Facts())

    @property
    def status(self) -> Status:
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
