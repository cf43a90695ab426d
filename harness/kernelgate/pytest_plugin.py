"""The pytest plugin behind `pytest --kernelgate-target sm121`. It is idle without that option.

The virtual GPU must be in place before torch loads, so pytest is started again on the virtual GPU.
In that process, `virtual/guest/pytest_plugin.py` judges each test.
"""

import os
import sys
import traceback

import pytest

from kernelgate.cuda.targets import Target
from kernelgate.errors import OUR_FAULT, REPORT_IT, CannotCheckError, KernelgateError

_OPTION = "--kernelgate-target"
_SWITCHES = {
    "--kernelgate-no-emulate": "judge the launches, and run no kernel",
    "--kernelgate-vary": "call each op again with odd sizes, huge sizes and other strides",
    "--kernelgate-affected": "run only the tests that the change since the baseline can affect",
    "--kernelgate-verbose": "say why, on stderr: which PTX was chosen, and why a cache missed",
}
_PATHS = {
    "--kernelgate-matrix": "take [[allow]] from this file; default: the project's kernelgate.toml",
    "--kernelgate-baseline": "fail only on what is new since this report",
    "--kernelgate-out": "write the report into this folder",
    "--kernelgate-dump-kernels": "write each launched kernel's PTX and LLVM IR into this folder",
}
_SHARD = "--kernelgate-shard"
_RUNNING_NO_TEST = ("help", "collectonly", "version", "showfixtures", "markers", "setupplan")
# With these exit codes pytest did not get as far as a verdict, so its own exit code is kept.
_NO_VERDICT = (
    pytest.ExitCode.INTERRUPTED,
    pytest.ExitCode.USAGE_ERROR,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelgate")
    group.addoption(_OPTION, metavar="T", help="run the tests on a virtual GPU, such as sm121")
    for flag, meaning in _SWITCHES.items():
        group.addoption(flag, action="store_true", help=meaning)
    for flag, meaning in _PATHS.items():
        group.addoption(flag, metavar="PATH", help=meaning)
    group.addoption(_SHARD, metavar="K/N", help="run the Kth of N parts of the tests")


def _wanted(name: str | None) -> Target | None:
    """Returns the target to restart pytest on, or None if none is named or it is in use already."""
    try:
        target = Target.parse(name) if name is not None else None
    except KernelgateError as error:
        raise pytest.UsageError(str(error)) from None
    current = os.environ.get("KERNELGATE_TARGET")
    if target and current and current != str(target):
        raise pytest.UsageError(f"This process is on {current} already. Leave out {_OPTION}.")
    return None if current else target


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Keeps the outer pytest from reading any conftest, or any option that a conftest adds.

    A conftest may ask for the GPU as it loads, and only the restarted pytest has one.
    """
    options = early_config.known_args_namespace
    if target := _wanted(options.kernelgate_target):
        options.noconftest = True
        args[:] = [f"{_OPTION}={target}", "--noconftest"]
        for flag in (*_SWITCHES, *_PATHS, _SHARD):
            if value := getattr(options, flag.removeprefix("--").replace("-", "_")):
                args.append(flag if flag in _SWITCHES else f"{flag}={value}")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    target = _wanted(config.option.kernelgate_target)
    if target is None:
        return None
    try:
        return _run_on(target, config)
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        return error.exit_code
    except Exception:
        print(f"{traceback.format_exc()}kernelgate: {OUR_FAULT} {REPORT_IT}", file=sys.stderr)
        return CannotCheckError.exit_code


def _run_on(target: Target, config: pytest.Config) -> int:
    from kernelgate.commands.exec import run_command
    from kernelgate.commands.unbuilt import nearest_matrix_file
    from kernelgate.render import text
    from kernelgate.support import diagnostics

    # `python -m pytest` puts the current folder on the path, and `pytest` does not.
    flags = [] if sys.path[0] in ("", os.getcwd()) else ["-P"]
    command = [sys.executable, *flags, "-m", "pytest", *map(str, config.invocation_params.args)]
    options = config.option
    with diagnostics.enabled(options.kernelgate_verbose, options.kernelgate_dump_kernels):
        report, status = run_command(
            command,
            [target],
            matrix=options.kernelgate_matrix or nearest_matrix_file(config.rootpath),
            out=options.kernelgate_out,
            emulate=not options.kernelgate_no_emulate,
            devices=1,
            baseline=options.kernelgate_baseline,
            vary=options.kernelgate_vary,
            shard=options.kernelgate_shard,
            affected=options.kernelgate_affected,
        )
    if any(getattr(config.known_args_namespace, name, None) for name in _RUNNING_NO_TEST):
        return status if status >= 0 else 1
    (cell,) = report.cells
    lines = [text.count_line(cell)] if cell.test_counts else []
    lines += [f"since the baseline, {line}" for line in text.changes(report, most=2, width=40)]
    for finding in (*cell.findings, *report.findings):
        # pytest has already printed why a test failed.
        is_shown = finding.severity == "error" and finding.tests and status
        if (finding.severity != "note" and not is_shown) or finding.known:
            after = f"({finding.known})" if finding.known else finding.hint
            lines.append(f"{finding.code}: {finding.message} {after}")
            print(text.printable(finding.traceback), end="")
    for line in lines:
        print(text.one_line(f"kernelgate: {line}"))
    return status if report.exit_code and status in _NO_VERDICT else report.exit_code
