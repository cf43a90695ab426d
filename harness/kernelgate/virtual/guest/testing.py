"""The pytest plugin of a process that runs on a kernelgate GPU."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from . import link, messages, unknown
from .calls import lack_behind, values

NOT_JUDGED = "not judged"
_NO_VALUES = "it reads values that no kernel computed"
_ROUNDING = "it compares last bits with aten's, which computes on the CPU and rounds otherwise"
# The fixtures and modules whose host code has read unknown values.
_suspect: set[object] = set()


def pytest_report_header() -> str:
    return f"kernelgate: {'virtual' if link.IS_VIRTUAL else 'real'} {link.TARGET}"


def _watch(key: object) -> Generator[None, Any, None]:
    before, values.read = values.read, False
    yield
    (_suspect.add if values.read else _suspect.discard)(key)
    values.read |= before


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    yield from _watch(collector)


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Generator[None, Any, None]:
    yield from _watch(fixturedef)


def pytest_collectreport(report: Any) -> None:
    if report.failed:
        cause = report.longreprtext.strip().rpartition("\n")[2]
        link.tell(messages.Failed(report.nodeid, cause.removeprefix("E ").strip()[:300]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    values.read = values.rounded = values.differ_by_rounding = False
    if link.IS_VIRTUAL:
        # A kernel that faulted in one test does not take the rest down.
        link.library.kernelgate_recover()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: Any) -> None:
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    sources = [*item.listchain(), *(each for group in fixtures for each in group)]
    values.read |= any(source in _suspect for source in sources)
    comparison = sys.modules.get("torch.testing._comparison")
    if comparison and not hasattr(comparison.TensorLikePair._compare_values, "original"):
        _compare_only_real_values(comparison.TensorLikePair, comparison.ErrorMeta)


def _compare_only_real_values(pair: Any, mismatch: type[Exception]) -> None:
    """So the test goes on to its later launches. Shapes and dtypes are still compared."""
    from . import rounding

    original = pair._compare_values

    def compare(self: Any, actual: Any, expected: Any) -> None:
        values.note_read(unknown.is_in(each for each in (actual, expected) if each.is_cuda))
        # Asked first, since torch divides to word a mismatch.
        rounded = values.rounded
        try:
            if not values.read:
                original(self, actual, expected)
        except mismatch:
            if not (rounded and rounding.explains(actual, expected)):
                raise
            values.differ_by_rounding = True

    compare.original = original  # type: ignore[attr-defined]
    pair._compare_values = compare


# The outermost wrapper, so that `xfail` has been applied.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    report = (yield).get_result()
    review: messages.ReviewReply = link.ask(messages.Review(item.nodeid, report.passed))
    error = call.excinfo.value if call.excinfo else None
    judged = report.failed or (report.passed and report.when == "call")
    if hasattr(report, "wasxfail") and report.skipped:
        link.tell(messages.Forgive(item.nodeid))
    elif review.refused:
        said = "\n".join(f"kernelgate, {link.TARGET}: {text}" for text in review.refused)
        if report.failed:
            report.sections.append(("the test's own failure", report.longreprtext))
        report.outcome, report.longrepr = "failed", said
    elif judged and (why := _why_not_judged(review, error)):
        link.tell(messages.Unjudged(item.nodeid))
        report.outcome = "skipped"
        report.longrepr = str(item.path), (item.location[1] or 0) + 1, f"{NOT_JUDGED}: {why}"
    elif report.failed:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        link.tell(messages.Failed(item.nodeid, cause))


def _why_not_judged(review: messages.ReviewReply, error: BaseException | None) -> str:
    if gap := review.gap or (review.lasting_gap if error else ""):
        return gap
    if link.IS_VIRTUAL and type(error).__name__ == "OutOfMemoryError":
        return "it needs more memory than the virtual GPU has"
    if lack := lack_behind(error):
        return str(lack).partition("\n")[0]
    if values.read and (error is None or values.explain(error)):
        return _NO_VALUES
    return _ROUNDING if values.differ_by_rounding and error is None else ""


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: Any) -> tuple[str, str, Any] | None:
    reason = report.longrepr[2] if report.skipped and isinstance(report.longrepr, tuple) else ""
    if reason.startswith(NOT_JUDGED):
        return NOT_JUDGED, "n", (NOT_JUDGED.upper(), {"yellow": True})
    return None


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if link.IS_VIRTUAL:
        terminalreporter.section(f"kernelgate: virtual {link.TARGET}")
        terminalreporter.line(os.environ["KERNELGATE_CAVEAT"])
        reasons = [report.longrepr[2] for report in terminalreporter.stats.get(NOT_JUDGED, ())]
        for reason in dict.fromkeys(reasons):
            terminalreporter.line(f"{reasons.count(reason)} {reason}", yellow=True)
