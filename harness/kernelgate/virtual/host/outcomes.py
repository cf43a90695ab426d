"""Follows pytest's tests, and decides each one's own result, apart from its findings."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from kernelgate.binary.names import demangle, qualified_name
from kernelgate.report.model import DoubtCause, FailureCause, Result, TestResult
from kernelgate.support.parallel import oom_kills
from kernelgate.support.text import listing
from kernelgate.virtual.guest import uncomputed_errors
from kernelgate.virtual.guest.protocol.messages import GapKind, Review, ReviewReply, Thrown
from kernelgate.virtual.host.record import KernelFault, Problem, Record
from kernelgate.virtual.host.settings import TEST_SECONDS_VARIABLE

# Returns why the user has accepted a problem or a test's own failure, or "" if they have not.
Accepts = Callable[[Problem | TestResult], str]
# Among the results of a test's phases, subtests and repeats, the latest in this order counts.
_GRAVITY: tuple[Result, ...] = ("skipped", "passed", "not judged", "failed")
_BRIEF_LENGTH = 80
# pytest's exit status when it has no test to run.
NO_TESTS = 5


class Doubt(NamedTuple):
    cause: DoubtCause
    why: str


_UNCOMPUTED = Doubt("unrun-kernel", "it reads values that no kernel computed")
_STOOD_IN = Doubt(
    "cpu-stood-in", "an op's CPU implementation stood in for a kernel that was not run"
)
_NO_MEMORY = Doubt("memory", "it needs more memory than the virtual GPU has")
_OOM_KILL = Doubt(
    "could-not-check",
    "this machine ran out of memory during it, so use fewer workers or a larger machine",
)
_ROUNDING = Doubt(
    "rounding", "it compares last bits with aten's, which computes on the CPU and rounds otherwise"
)
_TOO_LARGE = Doubt(
    "too-large",
    f"it is too large: its kernels and aten's ops take longer than {TEST_SECONDS_VARIABLE} allows",
)
_NOT_REACHED = Doubt("not-reached", "pytest stopped before this test had run to its end")


class Outcomes:
    """Collects the tests' results. A `process` is any key that identifies a message's sender."""

    def __init__(self, record: Record, accepts: Accepts) -> None:
        self._record, self._accepts = record, accepts
        # For each process that runs pytest, whether that pytest is nested in a test.
        self._pytests: dict[Hashable, bool] = {}
        self._collected: dict[str, None] = {}
        self._results: dict[tuple[Hashable, str], TestResult] = {}
        self._running: dict[Hashable, str] = {}
        # The live processes, other than pytest, that have read uncomputed values.
        self._readers: set[Hashable] = set()
        # The tests that asked for more memory than the real GPU has.
        self._beyond_real_memory: set[str] = set()
        # Linux's count of OOM kills when the session started, and the tests during which it rose.
        self._oom_kills_before = oom_kills()
        self._met_oom_kill: set[str] = set()
        # The count of OOM kills at the start of each test, and the last test that was too large.
        self._started: dict[str, int] = {}
        self._last_too_large = ""
        self._stood_in: set[str] = set()
        self._launches: dict[str, Counter[bool]] = defaultdict(Counter)
        self._unrun: dict[str, dict[str, None]] = defaultdict(dict)
        self._outside_tests: dict[Hashable, Counter[tuple[str, str]]] = defaultdict(Counter)

    # What the tests did with the GPU.

    def note_launch(self, process: Hashable, test: str, kernel: tuple[str, str], ran: bool) -> None:
        if test:
            self._launches[test][ran] += 1
        else:
            self._outside_tests[process][kernel] += 1

    def note_unrun(self, test: str, kernel: str, cpu_stands_in: bool) -> None:
        self._unrun[test][kernel] = None
        if cpu_stands_in:
            self._stood_in.add(test)

    def note_read(self, process: Hashable, test: str) -> None:
        self._record.read_uncomputed_in.add(test)
        # A server that one test has started goes on to answer the later ones.
        if process not in self._pytests and process not in self._running:
            self._readers.add(process)

    def note_exhausted(self, test: str, is_beyond_real_gpu: bool) -> None:
        """Records a test's failed allocation, in place of any earlier one.

        torch frees its cache and asks again, so a test's last request is the one that counts.
        """
        if is_beyond_real_gpu:
            self._beyond_real_memory.add(test)
            self._record.short_of_memory.discard(test)
        else:
            self._record.short_of_memory.add(test)
            self._beyond_real_memory.discard(test)

    def process_ended(self, process: Hashable) -> None:
        self._readers.discard(process)
        if process in self._running:
            self._note_oom_kill(self._running[process])

    def _note_oom_kill(self, test: str) -> None:
        if test in self._started and oom_kills() > self._started[test]:
            self._met_oom_kill.add(test)

    # What pytest reports.

    def pytest_started(self, process: Hashable, is_nested: bool) -> None:
        self._pytests[process] = is_nested
        self._readers.discard(process)

    def collected(self, process: Hashable, tests: Iterable[str]) -> None:
        if not self._pytests.get(process):
            self._collected |= dict.fromkeys(tests)

    def started(self, process: Hashable, test: str) -> None:
        """Notes that a test has started, and drops the result of any earlier try.

        A plugin may run a failed test again, and pytest then counts the last try alone.
        """
        self._results.pop((process, test), None)
        self._running[process] = test
        self._started[test] = oom_kills()
        self._met_oom_kill.discard(test)

    def progress(self) -> list[str]:
        """Returns phrases that say which tests are running. Any thread may call this."""
        running = list(map(_brief, self._running.copy().values()))
        total = max(len(self._collected), len(self._started))
        phrases = [f"test {len(self._started):,} of {total:,}, {listing(running, 2)}"]
        stopped = [f"too large: {self._last_too_large}"] if self._last_too_large else []
        return [*phrases, *stopped] if running else stopped

    def tests_behind(self, process: Hashable) -> list[str]:
        """Returns the running tests, if `process` is one that they may have started."""
        return [] if process in self._pytests else list(self._running.values())

    def running_in(self, process: Hashable) -> str:
        return self._running.get(process, "")

    def pytest_ended(self, process: Hashable, status: int) -> None:
        self._running.pop(process, None)
        if not self._pytests.get(process):
            self._record.pytest_statuses.add(status)

    def review(self, process: Hashable, facts: Review) -> ReviewReply:
        """Records one phase of a test, and returns what pytest is to show for it."""
        problems = self._record.of_test(facts.test)
        for problem in problems:
            is_expected = facts.outcome == "passed" and problem.may_be_expected
            problem.forgiven |= is_expected or facts.outcome == "xfailed"
        faults = [p for p in problems if p.severity == "error" and not p.doubted]
        if facts.outcome == "failed":
            self._note_oom_kill(facts.test)
        result = self._own_result(facts, faults)
        if result and (result.own == "not judged" or not self._pytests.get(process)):
            key = process, facts.test
            self._results[key] = _graver(self._results.get(key), result)
        if facts.is_too_large:
            self._last_too_large = _brief(facts.test)
        if facts.phase == "teardown":
            self._running.pop(process, None)
        standing = [each for each in faults if not each.claimed and not self._accepts(each)]
        for problem in faults:
            problem.claimed = True
        if standing:
            return ReviewReply(0, faults=tuple(map(str, standing)))
        if result and result.own == "failed":
            by_faults = [self._accepts(each) for each in faults if result.cause == "finding"]
            is_by_accepted = by_faults and all(by_faults)
            return ReviewReply(0, known=by_faults[0] if is_by_accepted else self._accepts(result))
        return ReviewReply(0, result.message if result and result.own == "not judged" else "")

    def _own_result(self, facts: Review, faults: list[Problem]) -> TestResult | None:
        """Returns the test's own result for one phase.

        The result is None for a setup or teardown that passed, which says nothing about the test.
        """
        result = TestResult(facts.test, "passed", seconds=facts.milliseconds / 1000)
        # An `xfail` mark, or the test's own `except`, may have taken the error that stopped it.
        if facts.is_too_large:
            return replace(result, own="not judged", cause=_TOO_LARGE.cause, message=_TOO_LARGE.why)
        if facts.outcome in ("skipped", "xfailed"):
            return replace(result, own="skipped", message=facts.reason)
        if facts.outcome == "passed" and facts.phase != "call":
            return None
        if doubt := self._doubt(facts):
            return replace(result, own="not judged", cause=doubt.cause, message=doubt.why)
        if facts.outcome == "passed":
            return result
        cause: FailureCause = "assertion" if facts.error.is_assertion else "exception"
        if any(_gave(each, facts.error) for each in faults):
            cause = "finding"
        return replace(result, own="failed", cause=cause, message=facts.error.text or facts.reason)

    def _doubt(self, facts: Review) -> Doubt | None:
        """Returns why a test's pass or failure says nothing about the real GPU."""
        error, has_failed = facts.error, facts.outcome == "failed"
        # While pytest collects a file, no test is running.
        tests = {""} if facts.phase == "collect" else {facts.test, error.first_test or facts.test}
        for gap in self._record.gaps:
            if gap.site.test in tests or (has_failed and gap.outlasts_its_test):
                is_ours = gap.kind in (GapKind.INTERNAL, GapKind.MACHINE)
                return Doubt("could-not-check" if is_ours else "unmodelled-api", str(gap))
        if has_failed and facts.test in self._met_oom_kill:
            return _OOM_KILL
        would_fit = not tests & self._beyond_real_memory
        by_name = error.is_out_of_memory and self._record.is_virtual and would_fit
        if has_failed and (by_name or tests & self._record.short_of_memory):
            return _NO_MEMORY
        if error.cpu_lacks:
            return Doubt("cpu-lacks", error.cpu_lacks)
        has_read = facts.read_uncomputed or self._readers or tests & self._record.read_uncomputed_in
        if has_read and uncomputed_errors.may_explain(error):
            return _UNCOMPUTED
        # The remaining doubts do not affect the test's other assertions, so a failure stands.
        if has_failed:
            return None
        if facts.compared_uncomputed:
            return _UNCOMPUTED
        if facts.stood_in or facts.test in self._stood_in:
            return _STOOD_IN
        return _ROUNDING if facts.differs_by_rounding else None

    def finish(self) -> None:
        """Fills in the record, once every process has ended."""
        self._record.had_oom_kill = oom_kills() > self._oom_kills_before
        results: dict[str, TestResult | None] = dict.fromkeys(self._collected)
        found = list(self._results.values())
        for process, test in self._running.items():
            if not self._pytests.get(process):
                self._record.died_in_a_test = True
                found.append(self._crashed(test))
        for result in found:
            results[result.name] = _graver(results.get(result.name), result)
        self._record.tests = [self._with_launches(name, each) for name, each in results.items()]
        for process in self._pytests:
            self._record.launches_between_tests += self._outside_tests[process]

    def _crashed(self, test: str) -> TestResult:
        reason = "its process ended in the middle of it"
        facts = Review(test, "call", "failed", reason)
        if doubt := self._doubt(facts):
            # Accepting an unrun kernel must not accept a crash, so a crash gets a different cause.
            return TestResult(test, "not judged", "not-reached", f"{reason}, and {doubt.why}")
        return TestResult(test, "failed", "crash", reason)

    def _with_launches(self, name: str, result: TestResult | None) -> TestResult:
        launches = self._launches[name]
        return replace(
            result or TestResult(name, "not judged", *_NOT_REACHED),
            launches=launches.total(),
            launches_run=launches[True],
            unrun=tuple(dict.fromkeys(qualified_name(demangle(k)) for k in self._unrun[name])),
        )


def _brief(test: str) -> str:
    """Returns a test's name without its folders, cut to fit the line of progress."""
    file, separator, name = test.partition("::")
    whole = file.rpartition("/")[2] + separator + name
    return whole if len(whole) <= _BRIEF_LENGTH else f"{whole[: _BRIEF_LENGTH - 1]}…"


def _graver(first: TestResult | None, second: TestResult) -> TestResult:
    if first is None:
        return second
    chosen = max(
        first, second, key=lambda each: (_GRAVITY.index(each.own), each.cause != "finding")
    )
    return replace(chosen, seconds=round(first.seconds + second.seconds, 3))


def _gave(problem: Problem, error: Thrown) -> bool:
    """Returns whether the exception is the CUDA error that this refusal or fault gave."""
    if isinstance(problem, KernelFault):
        return problem.noticed and (error.is_cuda_error or bool(error.native_call))
    is_refusal = bool(problem.refusal.error) or not problem.launched
    at_its_call = error.native_call == f"{problem.site.file}:{problem.site.line}"
    # A kernel that only traps is on record as hollow, and fails the next synchronisation.
    may_trap = problem.refusal.code == "hollow-kernel"
    return (is_refusal and at_its_call) or ((is_refusal or may_trap) and error.is_cuda_error)
