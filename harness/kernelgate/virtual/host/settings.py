"""Reads the environment variables that say how kernels are run."""

import os
import re
from typing import NamedTuple

from kernelgate.emulator.sanitizer import Checks
from kernelgate.errors import InputError

BUDGET_VARIABLE = "KERNELGATE_BUDGET"
CHECKS_VARIABLE = "KERNELGATE_SANITIZE"
SEED_VARIABLE = "KERNELGATE_SEED"
_BILLION, _USUAL_BUDGET = 10**9, 4


class RunSettings(NamedTuple):
    # The budget of one launch, in warp instructions.
    budget: int
    checks: Checks
    seed: int | None


def read_settings() -> RunSettings:
    wanted = f"a number of billions of instructions, such as {_USUAL_BUDGET}"
    budget = _read(BUDGET_VARIABLE, r"\d{1,9}(\.\d+)?", wanted)
    checks = _read(CHECKS_VARIABLE, "all|addresses|none", "all, addresses or none")
    seed = _read(SEED_VARIABLE, r"\d{1,9}", "a whole number of up to nine digits")
    return RunSettings(
        int(float(budget or _USUAL_BUDGET) * _BILLION),
        Checks(checks or "all"),
        int(seed) if seed else None,
    )


def _read(name: str, pattern: str, wanted: str) -> str:
    given = os.environ.get(name, "").strip()
    if given and not re.fullmatch(pattern, given):
        raise InputError(f"{name} is {given!r}. Give it {wanted}, or unset it.")
    return given
