"""`pytest --kernelgate-target sm121`. Without that option, this does nothing.

The virtual GPU must be there before torch loads, so pytest is started again on it. There,
`virtual/guest/testing.py` judges each test.
"""

import os
import sys
from pathlib import Path

import pytest

from kernelgate.cuda.targets import Target
from kernelgate.errors import KernelgateError

_OPTION, _NO_EMULATE = "--kernelgate-target", "--kernelgate-no-emulate"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelgate")
    group.addoption(_OPTION, metavar="T", help="run the tests on a virtual GPU, such as sm121")
    group.addoption(_NO_EMULATE, action="store_true", help="judge the launches, and run no kernel")


def _wanted(name: str | None) -> Target | None:
    """None where it was not asked for, or this process is on it already."""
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
    """A conftest may ask for the GPU as it loads, so this pytest reads none, nor their options."""
    options = early_config.known_args_namespace
    if target := _wanted(options.kernelgate_target):
        options.noconftest = True
        args[:] = [f"{_OPTION}={target}", "--noconftest"]
        args += [_NO_EMULATE] if options.kernelgate_no_emulate else []


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    target = _wanted(config.option.kernelgate_target)
    if target is None:
        return None
    from kernelgate.commands.exec import run_command
    from kernelgate.render.text import one_line

    # `python -m pytest` puts the current folder on the path, and `pytest` does not.
    flags = [] if sys.path[0] in ("", os.getcwd()) else ["-P"]
    command = [sys.executable, *flags, "-m", "pytest", *map(str, config.invocation_params.args)]
    try:
        cell, status = run_command(
            command, target, Path(os.devnull), not config.option.kernelgate_no_emulate
        )
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        return error.exit_code
    given = config.known_args_namespace
    if any(getattr(given, name, None) for name in ("help", "collectonly", "version")):
        return status if status >= 0 else 1
    for finding in cell.findings:
        # pytest has said why it failed.
        if (finding.severity != "note" and not status) or finding.code == "not-emulated":
            print(one_line(f"kernelgate: {finding.code}: {finding.message} {finding.hint}"))
    if status:
        return max(status, 1)
    return {"fail": 1, "error": 3}.get(cell.status, 0)
