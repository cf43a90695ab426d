"""Makes the findings for how a command ended, in addition to those of its launches."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelgate.checks.sessions import launch_findings
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Cell, Finding, TestResult
from kernelgate.support.process import describe_exit
from kernelgate.virtual.guest import uncomputed_errors
from kernelgate.virtual.host.outcomes import NO_TESTS
from kernelgate.virtual.host.record import Problem, Record

# pytest's statuses for a failed test, and for a file that it could not collect.
_TESTS_FAILED, _INTERRUPTED = 1, 2
_COMMAND = "command"
_ACCEPT = f'Or accept it with an [[allow]] for not-judged whose subject is "{_COMMAND}".'


def of_command(
    record: Record, status: int, said: str, launched: Counter[tuple[str, str]]
) -> list[Finding]:
    """Returns the findings of a command that has ended: of its launches, and of its exit.

    `said` is the command's last line of output, and `launched` counts the launches of the project's
    kernels.
    """
    findings = launch_findings.obstacles(record, must_run=True)
    if status and not _tests_explain(record, status):
        findings += _failure(record, status, said)
    elif "" in record.read_uncomputed_in:
        message = "What it printed or sent means nothing: it read values that no kernel computed."
        # A project's kernel that was not run has its own finding, which the user may accept.
        is_reported = any(f.code == "not-emulated" and f.unchecked for f in findings)
        is_note = is_reported or not record.emulates or bool(record.tests)
        hint = f"Its values need every kernel to run, or a real GPU. {'' if is_note else _ACCEPT}"
        finding = make_finding(
            "not-judged", message, _COMMAND, hint=hint.strip(), level="note" if is_note else None
        )
        findings.append(finding)
    has_no_test = status == NO_TESTS and status in record.pytest_statuses
    in_tests = (launched - record.launches_between_tests).total()
    findings += nothing_launched(record.tests, launched.total(), in_tests, has_no_test)
    if record.unfit_torch:
        message = (
            f"torch {record.unfit_torch} has no image for this GPU, so its own ops fail there."
        )
        hint = "Use a newer torch."
        findings.append(make_finding("no-image", message, "torch", hint=hint, level="warning"))
    return findings


def _tests_explain(record: Record, status: int) -> bool:
    """Returns whether the exit status only repeats what pytest's test results already say."""
    if record.died_in_a_test and not record.pytest_statuses:
        return True
    has_failure = record.died_in_a_test or any(test.own == "failed" for test in record.tests)
    has_fault = any(p.claimed for p in record.problems.values())
    is_failure = status in (_TESTS_FAILED, _INTERRUPTED) and (has_failure or has_fault)
    return status in record.pytest_statuses and (is_failure or status == NO_TESTS)


def _failure(record: Record, status: int, said: str) -> Iterator[Finding]:
    """Yields the finding for a failed command, which says whose fault the failure is."""
    error, ended = record.exception, f"The command {describe_exit(status)}"
    cause = f": {error.text or said}" if error.text or said else "."
    if any(not gap.site.test for gap in record.gaps):
        # A gap in the virtual GPU outside any test has its own finding, which cannot be accepted.
        return
    if any(gap.outlasts_its_test for gap in record.gaps):
        yield unchecked("could-not-check", f"{ended}, after what could not be checked{cause}")
    elif record.had_oom_kill:
        message = f"{ended}, after this machine had run out of memory{cause}"
        yield unchecked("could-not-check", message, "Use fewer processes, or a larger machine.")
    elif "" in record.short_of_memory:
        message = "The command needs more memory than the virtual GPU has."
        hint = "Use smaller tensors, or raise KERNELGATE_VIRTUAL_GIB."
        yield unchecked("could-not-check", message, hint)
    elif error.cpu_lacks or (
        "" in record.read_uncomputed_in and uncomputed_errors.may_explain(error)
    ):
        message = f"{ended} for lack of real values{cause}"
        hint = f"Its values need every kernel to run, or a real GPU. {_ACCEPT}"
        yield unchecked("not-judged", message, hint, _COMMAND)
    else:
        # The finding's subject lets the baseline tell one way of failing from another.
        named = re.match(r"\w+", error.text)
        how = f"signal {-status}" if status < 0 else named[0] if named else f"status {status}"
        has_cause = any(p.severity == "error" for p in record.problems.values()) or any(
            test.own == "failed" for test in record.tests
        )
        yield make_finding("command-failed", ended + cause.rstrip("."), how, may_follow=has_cause)


def nothing_launched(
    tests: Sequence[TestResult], launches: int, in_tests: int, has_no_test: bool = False
) -> list[Finding]:
    """Returns a finding if a command proves nothing. The counts are of the project's kernels."""
    results = {test.own for test in tests}
    if results == {"skipped"} or has_no_test:
        why = "Every test was skipped, or there is none, so the command proves nothing."
    elif not launches:
        why = "The command launched none of the project's kernels, so it proves nothing."
    elif "skipped" in results and not in_tests:
        why = "Tests were skipped, and no other launched any of the project's kernels."
    else:
        return []
    return [make_finding("nothing-launched", why, may_follow=True)]


def after_timeout(test: TestResult) -> TestResult:
    """Marks the test that the timeout killed as not judged, since it did not crash by itself."""
    if test.cause != "crash":
        return test
    return replace(test, own="not judged", cause="not-reached", message="the time ran out")


def why_accepted(
    decide: Callable[[Cell], Cell],
    target: str,
    relative: Callable[[Sequence[Finding]], list[Finding]],
    trouble: Problem | TestResult,
) -> str:
    """Asks the verdict about one problem or failed test, so that pytest can show it as accepted."""
    cell = Cell(target=target, check="launch", status="pass", evidence="virtual")
    if isinstance(trouble, TestResult):
        return decide(replace(cell, tests=(trouble,))).tests[0].known
    findings = relative(launch_findings.refusals([trouble]))
    return decide(replace(cell, findings=tuple(findings))).findings[0].known
