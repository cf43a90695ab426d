"""The pytest plugin of a process that runs on a kernelgate GPU.

The plugin sends the facts of each test to `host/outcomes.py`, and shows the outcome that it gets
back.
"""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from types import TracebackType
from typing import Any, NamedTuple

import pytest

from . import thrown, time_limit, uses, wheel_only
from .calls import calls_in_test, doubts
from .errors import forward, ours
from .protocol import link, messages, wire
from .protocol.messages import Use
from .pytorch import uncomputed
from .torch_internals import Comparison, wrap_comparison

NOT_JUDGED = "not judged"
# pytest imports this plugin before any conftest.py, whose code the tests depend on.
if uses.IS_WANTED and not os.environ.get("PYTEST_CURRENT_TEST"):
    uses.start()


class _Inherited(NamedTuple):
    """What a fixture or a module has done that casts doubt on each test that uses it."""

    read_uncomputed: bool = False
    compared_uncomputed: bool = False
    stood_in: bool = False
    is_too_large: bool = False


_IS_NESTED = pytest.StashKey[bool]()
_doubts_of: dict[object, _Inherited] = {}
# The scope in `uses` of each fixture that is set up, and that outlives a test.
_live_fixtures: dict[Any, str] = {}
# The tracebacks of the exceptions that the last test ended with.
_tracebacks: list[TracebackType] = []


def _take_doubts() -> _Inherited:
    """Returns the doubts that host code has raised so far, and clears them."""
    taken = _Inherited(
        uncomputed.has_read.value, doubts.compared_uncomputed, doubts.stood_in, doubts.is_too_large
    )
    uncomputed.has_read.value = doubts.compared_uncomputed = False
    doubts.stood_in = doubts.is_too_large = False
    return taken


def _add_doubts(*inherited: _Inherited) -> None:
    for each in inherited:
        uncomputed.has_read.value |= each.read_uncomputed
        doubts.compared_uncomputed |= each.compared_uncomputed
        doubts.stood_in |= each.stood_in
        doubts.is_too_large |= each.is_too_large


def _keeping_doubts(key: object) -> Generator[None, Any, Any]:
    before = _take_doubts()
    outcome = yield
    _doubts_of[key] = _take_doubts()
    _add_doubts(before, _doubts_of[key])
    return outcome


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Keeps a search for tests out of the reproducers that `vary` has written into a report."""
    is_ours = collection_path.name == "reproducers" and any(collection_path.glob("test_sm*_*.py"))
    return True if is_ours else None


@ours("import the wheel's package")
def pytest_load_initial_conftests(early_config: Any) -> None:
    """Imports each package of the wheel in whose sources the tests lie.

    pytest's importlib mode would otherwise load that package from the sources.
    """
    options = early_config.known_args_namespace
    if options.importmode == "importlib":
        paths = options.file_or_dir or early_config.getini("testpaths")
        parts = {part for path in paths for part in Path(os.path.relpath(path)).parts}
        for name in parts.intersection(wheel_only.NAMES):
            forward(importlib.import_module, name)


@ours("follow pytest's start")
def pytest_configure(config: Any) -> None:
    is_nested = config.stash[_IS_NESTED] = bool(os.environ.get("PYTEST_CURRENT_TEST"))
    link.tell(messages.PytestStarted(is_nested))


def pytest_report_header() -> str:
    return f"kernelgate: {'virtual' if link.IS_VIRTUAL else 'real'} {link.TARGET}"


# This hook is the outermost wrapper, so that the report already has the captured output.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report(collector: Any) -> Generator[None, Any, None]:
    is_file = isinstance(collector, pytest.File)
    uses.state.collecting = os.path.realpath(collector.path) if is_file else ""
    with uses.based_on(Use.SCOPE + collector.nodeid):
        outcome = yield from _keeping_doubts(collector)
    uses.state.collecting = ""
    if not outcome.excinfo:
        _review_collection(outcome.get_result(), _doubts_of[collector])


@ours("judge a file that pytest could not collect", goes_on=True)
def _review_collection(report: Any, inherited: _Inherited) -> None:
    if report.passed:
        return
    raised = getattr(getattr(report, "call", None), "excinfo", None) if report.failed else None
    cause = raised and raised.value
    # pytest wraps an ImportError or a SyntaxError in an error of its own.
    if isinstance(cause, pytest.Collector.CollectError):
        cause = cause.__cause__ or cause
    error = thrown.describe(cause, _printed(report)) if cause else messages.Thrown()
    facts = messages.Review(
        test=report.nodeid,
        phase="collect",
        outcome=report.outcome,
        reason=_reason(report),
        error=error,
        **inherited._asdict(),
    )
    reply: messages.ReviewReply = link.ask(facts)
    # A single collection error would keep pytest from running any test at all.
    if reply.doubt or reply.known:
        why = f"{NOT_JUDGED}: {reply.doubt}" if reply.doubt else f"kernelgate, {reply.known}"
        report.outcome, report.longrepr = "skipped", (report.nodeid, 1, why)


# This hook is the outermost wrapper, so that `-k` and the like have already been applied.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config: Any, items: list[Any]) -> Generator[None, Any, None]:
    yield
    if not config.stash[_IS_NESTED] and not config.option.collectonly:
        _select(config, items)


@ours("choose the tests to run")
def _select(config: Any, items: list[Any]) -> None:
    names = tuple(wire.encode(item.nodeid) for item in items)
    path, settings = os.pathsep.join(map(str, sys.path)), str(config.inipath or "")
    left_out = set(link.ask(messages.Select(sys.version, path, settings, names)).left_out)
    if left_out:
        config.hook.pytest_deselected(items=[i for i, n in zip(items, names) if n in left_out])
        items[:] = [item for item, name in zip(items, names) if name not in left_out]


@ours("list pytest's tests")
def pytest_collection_finish(session: Any) -> None:
    if not session.config.option.collectonly:
        link.tell(messages.Collected(tuple(item.nodeid for item in session.items)))


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any) -> Generator[None, Any, None]:
    if fixturedef.scope == "function":
        yield from _keeping_doubts(fixturedef)
        return
    scope = _live_fixtures[fixturedef] = Use.FIXTURE + os.urandom(8).hex()
    with uses.based_on(scope):
        yield from _keeping_doubts(fixturedef)


def pytest_fixture_post_finalizer(fixturedef: Any) -> None:
    _live_fixtures.pop(fixturedef, None)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: Any) -> Generator[None, Any, None]:
    if item.config.stash[_IS_NESTED] or not uses.state.is_on:
        yield
        return
    with uses.based_on(Use.TEST + item.nodeid):
        for each in item.listchain():
            uses.note(Use.SCOPE + each.nodeid)
        # Another kind of test, such as a doctest, may be any text of its file.
        if not isinstance(item, pytest.Function):
            uses.note(f"{Use.FILE}{item.path}")
        yield


@pytest.hookimpl(tryfirst=True)
@ours("prepare for a test")
def pytest_runtest_setup(item: Any) -> None:
    link.tell(messages.CaseStarted(item.nodeid))
    _take_doubts()
    doubts.rounded = doubts.differ_by_rounding = False
    if link.IS_VIRTUAL:
        # Clear any sticky error, so that a kernel's fault in one test does not fail the later
        # tests.
        link.library.kernelgate_recover()
        link.library.kernelgate_close_device_memory()
        calls_in_test.clear()
        time_limit.start()
        while _tracebacks:
            _release_locals(_tracebacks.pop())


def _release_locals(of: TracebackType) -> None:
    """Frees a failed test's tensors, which pytest keeps, and which may fill the virtual GPU."""
    traceback.clear_frames(of)
    # Before Python 3.13, `f_locals` is a copy that is renewed only when it is read.
    for frame, _line in traceback.walk_tb(of):
        _ = frame.f_locals


@pytest.hookimpl(tryfirst=True)
@ours("end a test's time limit", goes_on=True)
def pytest_runtest_teardown(item: Any) -> None:
    time_limit.lift()
    # The request also knows the fixtures that the test has asked for as it ran.
    request = (getattr(item, "funcargs", None) or {}).get("request", item)
    names = set(getattr(request, "fixturenames", ()))
    for fixture, scope in _live_fixtures.items():
        if fixture.argname in names:
            uses.note(scope)


@pytest.hookimpl(tryfirst=True)
@ours("intercept a test's comparisons")
def pytest_runtest_call(item: Any) -> None:
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    sources = [*item.listchain(), *(each for group in fixtures for each in group)]
    _add_doubts(*(_doubts_of[source] for source in sources if source in _doubts_of))
    wrap_comparison(_comparing_computed_values)


def _comparing_computed_values(original: Comparison, mismatch: type[Exception]) -> Comparison:
    """Returns a comparison that skips uncomputed values, and that tolerates the CPU's rounding.

    The test then goes on to its later launches. Shapes and dtypes are still compared.
    """
    from .pytorch import rounding

    @ours("compare two tensors")
    def compare(self: Any, actual: Any, expected: Any) -> None:
        if uncomputed.has_read.value or uncomputed.is_in(
            each for each in (actual, expected) if each.is_cuda
        ):
            doubts.compared_uncomputed = True
            return
        # Read the flag first: torch divides to word a mismatch, and a division sets the flag.
        rounded = doubts.rounded
        try:
            forward(original, self, actual, expected)
        except mismatch:
            if not (rounded and rounding.explains(actual, expected)):
                raise
            doubts.differ_by_rounding = True

    return compare


# This hook is the outermost wrapper, so that `xfail` has already been applied to the report.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: Any, call: Any) -> Generator[None, Any, None]:
    _review(item, call, (yield).get_result())


@ours("judge a test", goes_on=True)
def _review(item: Any, call: Any, report: Any) -> None:
    outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
    error = messages.Thrown()
    if report.failed and call.excinfo:
        error = thrown.describe(call.excinfo.value, _printed(report), item.nodeid)
    if call.excinfo and link.IS_VIRTUAL:
        _tracebacks.append(call.excinfo.tb)
    # pytest raises a fixture's exception again in each test that uses the fixture.
    is_stopped = bool(call.excinfo and call.excinfo.errisinstance(time_limit.TooLargeError))
    facts = messages.Review(
        test=item.nodeid,
        phase=report.when,
        outcome=outcome,
        reason=_reason(report),
        milliseconds=round(1000 * report.duration),
        error=error,
        read_uncomputed=uncomputed.has_read.value,
        compared_uncomputed=doubts.compared_uncomputed,
        stood_in=doubts.stood_in,
        differs_by_rounding=doubts.differ_by_rounding,
        is_too_large=is_stopped or (doubts.is_too_large and report.when != "teardown"),
    )
    reply: messages.ReviewReply = link.ask(facts)
    if reply.faults:
        said = "\n".join(f"kernelgate, {link.TARGET}: {text}" for text in reply.faults)
        if report.failed:
            report.sections.append(("the test's own failure", report.longreprtext))
        # pytest does not count the failure of a test whose report has `wasxfail`.
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", said
    elif reply.doubt:
        line = (item.location[1] or 0) + 1
        report.outcome = "skipped"
        report.longrepr = str(item.path), line, f"{NOT_JUDGED}: {reply.doubt}"
    elif reply.known:
        report.outcome, report.wasxfail = "skipped", f"kernelgate, {reply.known}"


def _printed(report: Any) -> str:
    return f"{report.capstdout}\n{report.capstderr}"


def _reason(report: Any) -> str:
    """Returns why the test did not pass, in one line."""
    if report.passed:
        return ""
    if report.skipped and hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".removesuffix(": ")
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).removeprefix("Skipped: ")[:300]
    return str(report.longreprtext).strip().rpartition("\n")[2].removeprefix("E ").strip()[:300]


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: Any) -> tuple[str, str, Any] | None:
    reason = report.longrepr[2] if report.skipped and isinstance(report.longrepr, tuple) else ""
    if reason.startswith(NOT_JUDGED):
        return NOT_JUDGED, "n", (NOT_JUDGED.upper(), {"yellow": True})
    return None


@pytest.hookimpl(trylast=True)
@ours("follow pytest's end")
def pytest_sessionfinish(session: Any) -> None:
    if not session.config.stash[_IS_NESTED]:
        uses.finish()
    status = link.ask(messages.PytestEnded(int(session.exitstatus))).value
    if status != session.exitstatus:
        session.exitstatus = status


@ours("sum up the tests", goes_on=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    if link.IS_VIRTUAL:
        terminalreporter.section(f"kernelgate: virtual {link.TARGET}")
        terminalreporter.line(os.environ["KERNELGATE_CAVEAT"])
        reasons = [report.longrepr[2] for report in terminalreporter.stats.get(NOT_JUDGED, ())]
        for reason in dict.fromkeys(reasons):
            terminalreporter.line(f"{reasons.count(reason)} {reason}", yellow=True)
