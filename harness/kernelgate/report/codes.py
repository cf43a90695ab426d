"""The registry of finding codes, which is `data/findings.toml`, and how a finding is made."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kernelgate.report.model import Finding, Severity

# `unchecked` is a warning that makes its cell "could not check".
Level = Literal[Severity, "unchecked"]


@dataclass(frozen=True)
class CodeEntry:
    checks: list[str]
    levels: list[Level]
    cause: str
    fix: str


_FILE = Path(__file__).parents[1] / "data" / "findings.toml"
REGISTRY = {
    code: CodeEntry(**entry) for code, entry in tomllib.loads(_FILE.read_text("utf-8")).items()
}
# These codes are about the run and not about the project, so an [[allow]] cannot name them.
RUN_CODES = tuple(code for code, entry in REGISTRY.items() if not entry.checks)
# An [[allow]] for one of these codes accepts that a kernel was not run, or a test not judged.
NOT_RUN_CODES = ("not-emulated", "not-judged")


def make_finding(
    code: str,
    message: str,
    subject: str = "",
    library: str = "",
    hint: str = "",
    file: str = "",
    line: int = 0,
    *,
    level: Level | None = None,
    **more: Any,
) -> Finding:
    """Makes a finding with its code's usual level and fix, unless others are given."""
    entry = REGISTRY[code]
    level = level or entry.levels[0]
    severity: Severity = "warning" if level == "unchecked" else level
    return Finding(
        code,
        severity,
        message,
        subject,
        library,
        hint or entry.fix,
        file,
        line,
        unchecked=level == "unchecked",
        **more,
    )


def unchecked(code: str, message: str, hint: str = "", subject: str = "") -> Finding:
    """Makes a finding for what could not be checked: neither a pass nor the project's fault."""
    return make_finding(code, message, subject, hint=hint, level="unchecked")
