"""Talks to a GitHub Actions runner, for `--github`."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator

from kernelgate.render.github import annotations, summary
from kernelgate.report.model import Report


@contextlib.contextmanager
def commands_off() -> Iterator[None]:
    """Stops the GitHub runner from obeying workflow commands while the block runs.

    The runner obeys commands in any output, and the package under test chooses its names and what
    its logs say. The runner reads stdout and stderr separately, so stderr is sent to stdout
    meanwhile.
    """
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        with contextlib.redirect_stderr(sys.stdout):
            yield
    finally:
        print(f"\n::{token}::", flush=True)


def publish(report: Report) -> None:
    for line in annotations(report):
        print(line)
    if file := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(file, "a", encoding="utf-8", errors="replace") as stream:
            stream.write(summary(report))
