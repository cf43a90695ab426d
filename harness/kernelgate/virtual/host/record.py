"""The record of all that one command's processes did with the GPU. The verdict is based on it."""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from kernelgate.binary.names import demangle, qualified_name, shorten
from kernelgate.cuda.error_names import error_name
from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.report.model import Severity, TestResult
from kernelgate.support.files import digest
from kernelgate.virtual.guest import uncomputed_errors
from kernelgate.virtual.guest.protocol.messages import GapKind, Site, Thrown
from kernelgate.virtual.host.gaps import Gap
from kernelgate.virtual.host.reasons import Reason
from kernelgate.virtual.host.rules import Refusal
from kernelgate.virtual.host.selection import Uses

_IDLE_CALL = re.compile("Get|Init|Free|Destroy|Release|Reset|Unload|Unregister")


@dataclass
class Problem:
    """A refused or hollow launch, or a refused call that prepares one."""

    kernel: str
    library: str
    refusal: Refusal
    site: Site
    launched: bool = True
    # Host code went on to a launch that was accepted, or the problem's test was expected to fail.
    forgiven: bool = False
    # The problem has been reported to its test.
    claimed: bool = False
    # kernelgate's own code had failed, which may have caused the problem.
    doubted: bool = False

    @property
    def severity(self) -> Severity:
        """Returns the severity. A refusal during setup, before any launch, is only a warning.

        A library may prepare all its kernels, and launch only those that fit.
        """
        idle = not self.launched and self.site.kind == "setup"
        return "note" if self.forgiven else "warning" if idle else "error"

    @property
    def may_be_expected(self) -> bool:
        """Returns whether the problem raised an error, which a passing test must have expected."""
        return self.refusal.code == "capture-broken"

    @property
    def place(self) -> tuple[str, int]:
        return self.site.file, int(self.site.line or 0)

    @property
    def lines(self) -> frozenset[SourceLine]:
        """Returns the source lines that tell two faults of one kind in a kernel apart."""
        return frozenset()

    @property
    def identity(self) -> str:
        """Returns a key that all launches with this fault share, whatever their sizes or types."""
        template = qualified_name(demangle(self.kernel))
        return f"{self.refusal.code} {digest(template, sorted(self.lines))}"

    @property
    def name(self) -> str:
        readable = demangle(self.kernel)
        name = shorten(readable)
        # All of CUTLASS's kernels have one name, and differ only in their template arguments.
        return readable.removeprefix("void ")[:119] + "…" if "<…>" in name else name

    def __str__(self) -> str:
        text = f"{self.name or 'A kernel'} {self.refusal.reason}."
        error = f" with {error_name(self.refusal.error)}" if self.refusal.error else ""
        what = f"Refused{error}" if error or not self.launched else "Launched"
        before = "" if self.launched else " before any launch"
        return f"{text} {', '.join(filter(None, [what + before, str(self.site)]))}."


class BadCall(Problem):
    """A call that CUDA's rules forbid, whatever the kernel. `kernel` holds the call's name."""

    @property
    def severity(self) -> Severity:
        """Returns the severity. A query or a clean-up in a forked child is only a warning.

        Such a child may look for a GPU, or clean up after its parent, and then do without one.
        """
        idle = self.refusal.code == "cuda-after-fork" and _IDLE_CALL.search(self.kernel)
        return "note" if self.forgiven else "warning" if idle else "error"

    def __str__(self) -> str:
        error = self.refusal.error
        accepted = "Called" if self.refusal.code == "kernel-hang" else "Captured"
        what = f"Refused with {error_name(error)}" if error else accepted
        where = ", ".join(filter(None, [what, str(self.site)]))
        return f"{self.kernel} {self.refusal.reason}. {where}."


@dataclass
class KernelFault(Problem):
    """A fault of one thread or two. `refusal` has an error only if the fault ended the kernel."""

    culprit: str = ""
    # The fault's source lines, which are None without -lineinfo. `other` is the second access of a
    # race, or the line where a value was used.
    source: SourceLine | None = None
    other: SourceLine | None = None
    # The seed of the thread schedule, if the fault is within one launch.
    seed: int | None = None
    # Host code has been given the error.
    noticed: bool = False

    @property
    def may_be_expected(self) -> bool:
        return self.noticed and self.refusal.code == "kernel-trap"

    @property
    def place(self) -> tuple[str, int]:
        return self.source or super().place

    @property
    def lines(self) -> frozenset[SourceLine]:
        both = self.refusal.code == "data-race"
        return frozenset(filter(None, [self.source, self.other if both else None]))

    def __str__(self) -> str:
        line = f", at {self.source.file}:{self.source.line}" if self.source else ""
        launched = f" Launched {self.site}." if str(self.site) and self.seed is not None else ""
        return f"In {self.name}{line}, {self.culprit} {self.refusal.reason}.{launched}"


@dataclass
class HostFault(Problem):
    """A fault of host code, which `misuses` has worded. `refusal.reason` is the whole text."""

    # The lines of the fault's two sides, where they are known.
    source: SourceLine | None = None
    other: SourceLine | None = None
    hint: str = ""

    @property
    def may_be_expected(self) -> bool:
        return False

    @property
    def place(self) -> tuple[str, int]:
        return self.source or self.other or super().place

    @property
    def lines(self) -> frozenset[SourceLine]:
        return frozenset(filter(None, [self.source or self.other]))

    def __str__(self) -> str:
        return self.refusal.reason


@dataclass
class Record:
    is_virtual: bool = True
    # The setting, as NAME=value, that turned some of the sanitizer's checks off, if any did.
    fewer_checks: str = ""
    # The files of JIT builds whose device code was never needed, and so was not compiled.
    never_compiled: list[str] = field(default_factory=list)
    # Whether the user has left emulation on.
    emulates: bool = True
    # The folder of the wheel under test, if there is one.
    wheel_root: str = ""
    # Whether any process asked what the device is, or launched a kernel on a virtual one.
    asked: bool = False
    # The number of launches, accepted or not, by library and mangled name.
    launches: Counter[tuple[str, str]] = field(default_factory=Counter)
    total: int = 0
    # The launches that were emulated, and the accepted ones that were not, with the reason.
    ran: Counter[tuple[str, str]] = field(default_factory=Counter)
    not_run: Counter[tuple[str, str, Reason]] = field(default_factory=Counter)
    # For each entry of `not_run`, the tests that it arose in. An empty name means outside any test.
    not_run_in: dict[tuple[str, str, Reason], dict[str, None]] = field(default_factory=dict)
    # The launches that pytest made while no test was running, as at an import.
    launches_between_tests: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Whether each source line ran. The session fills this in when it ends.
    lines: dict[SourceLine, bool] = field(default_factory=dict)
    # The families of instructions in the kernels that ran, as `Coverage` has them.
    families: dict[str, bool] = field(default_factory=dict)
    # Where each kernel was first launched, by library and mangled name.
    sites: dict[tuple[str, str], Site] = field(default_factory=dict)
    ops: set[str] = field(default_factory=set)
    ops_on_cpu: set[str] = field(default_factory=set)
    problems: dict[Hashable, Problem] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    # The tests whose last failed allocation the real GPU would have granted. An empty name means
    # outside any test.
    short_of_memory: set[str] = field(default_factory=set)
    # Linux has killed a process for lack of memory during the session.
    had_oom_kill: bool = False
    # The version of a torch that has no image for the target. Running aten's ops on the CPU would
    # otherwise hide that.
    unfit_torch: str = ""
    # The ops, or else the calling lines, whose results neither a kernel nor the CPU computed.
    uncomputed: set[str] = field(default_factory=set)
    # The tests in which host code has read uncomputed values. An empty name means outside any test.
    read_uncomputed_in: set[str] = field(default_factory=set)
    # The texts of the errors that aten's ops raised because the CPU lacks an implementation.
    cpu_lacks: set[str] = field(default_factory=set)
    # The ops whose CPU implementation raised, each with its first error.
    cpu_errors: dict[str, str] = field(default_factory=dict)
    # The results of pytest's tests, which are filled in when the session ends.
    tests: list[TestResult] = field(default_factory=list)
    # The exit status of each pytest that is not nested in a test.
    pytest_statuses: set[int] = field(default_factory=set)
    # A process ended in the middle of a test.
    died_in_a_test: bool = False
    # The last exception that nothing caught, outside the tests.
    exception: Thrown = field(default_factory=Thrown)
    # A real GPU was used by a process whose launches could not be seen.
    untraced: bool = False
    uses: Uses = field(default_factory=Uses)
    # How many problems there were when a scenario had loaded.
    loaded_at: int | None = None
    _waiting: dict[Hashable, list[Problem]] = field(default_factory=dict)

    def add(self, problem: Problem, process: Hashable) -> None:
        site = problem.site
        key = problem.kernel, problem.library, problem.refusal, problem.launched
        place = site._replace(call="") if problem.launched else site
        problem.doubted = self._may_be_ours(site.test)
        problem = self.problems.setdefault((key, place), problem)
        if not problem.launched:
            for each in _retries(process, site, problem.kernel):
                self._waiting.setdefault(each, []).append(problem)

    def add_fault(self, fault: KernelFault) -> KernelFault:
        """Records a kernel's fault unless it repeats an earlier one, and returns the one kept.

        Addresses differ from launch to launch, so the first fault stands for the later ones.
        """
        key = (
            fault.kernel,
            fault.lines,
            bool(fault.refusal.error),
            fault.refusal.code,
            fault.site._replace(call=""),
        )
        fault.doubted = self._may_be_ours(fault.site.test)
        kept = self.problems.setdefault(key, fault)
        return kept if isinstance(kept, KernelFault) else fault

    def add_gap(self, gap: Gap) -> None:
        if gap in self.gaps:
            return
        self.gaps.append(gap)
        # The code that failed may have been about to forgive a problem that is already on record.
        for problem in self.of_test(gap.site.test) if gap.kind == GapKind.INTERNAL else ():
            problem.doubted |= bool(gap.site.test) or not problem.launched

    def _may_be_ours(self, test: str) -> bool:
        return any(gap.kind == GapKind.INTERNAL and gap.affects(test) for gap in self.gaps)

    @property
    def read_uncomputed(self) -> bool:
        return bool(self.read_uncomputed_in)

    @property
    def is_emulated(self) -> bool:
        """Returns whether some kernel was emulated, with no launch left unrun and no gap.

        This is the one definition of the evidence `emulated`.
        """
        return bool(self.ran) and not self.not_run and not self.gaps

    def values_explain(self, error: str) -> bool:
        """Returns whether uncomputed values may have caused an error known only from a log."""
        return self.read_uncomputed and uncomputed_errors.is_typical_text(error)

    def accepted(self, kernel: str, site: Site, process: Hashable) -> None:
        """Notes an accepted call, and forgives the refused calls that it is a retry of.

        Host code finds what fits by asking for more and then settling for less.
        """
        for each in _retries(process, site, kernel) if self._waiting else ():
            for problem in self._waiting.pop(each, ()):
                problem.forgiven = True

    def note_loaded(self) -> None:
        self.loaded_at = len(self.problems)

    def of_test(self, test: str) -> list[Problem]:
        return [problem for problem in self.problems.values() if problem.site.test == test]


def _retries(process: Hashable, site: Site, kernel: str) -> list[Hashable]:
    """Returns the keys under which a later call counts as a retry of this one.

    A retry is in the same call of an op or, with no op, on the same line or of the same kernel.
    """
    if site.call:
        return [(process, site.call)]
    return [(process, site), (process, site.test, kernel)]
