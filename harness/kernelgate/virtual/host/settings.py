"""Reads the environment variables that say how kernels are run."""

import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from kernelgate.emulator.sanitizer import Checks
from kernelgate.errors import InputError

BUDGET_VARIABLE = "KERNELGATE_BUDGET"
CHECKS_VARIABLE = "KERNELGATE_SANITIZE"
JIT_VARIABLE = "KERNELGATE_JIT"
SEED_VARIABLE = "KERNELGATE_SEED"
TEST_SECONDS_VARIABLE = "KERNELGATE_TEST_SECONDS"
_BILLION, _USUAL_BUDGET, _USUAL_TEST_SECONDS = 10**9, 4, 60


class RunSettings(NamedTuple):
    # The budget of one launch, in warp instructions.
    budget: int
    checks: Checks
    seed: int | None
    # The seconds that one test's kernels and aten's ops may take together, or zero for no limit.
    test_seconds: float
    # Whether a JIT build may leave its device code until it is used.
    defers: bool


def read_settings(env: Mapping[str, str]) -> RunSettings:
    read = partial(_read, env)
    wanted = f"a number of billions of instructions, such as {_USUAL_BUDGET}"
    budget = read(BUDGET_VARIABLE, r"\d{1,9}(\.\d+)?", wanted)
    checks = read(CHECKS_VARIABLE, "all|addresses|none", "all, addresses or none")
    seed = read(SEED_VARIABLE, r"\d{1,9}", "a whole number of up to nine digits")
    seconds = read(TEST_SECONDS_VARIABLE, r"\d{1,9}(\.\d+)?", "a number of seconds, or 0 for none")
    jit = read(JIT_VARIABLE, "deferred|full", "deferred or full")
    return RunSettings(
        int(float(budget or _USUAL_BUDGET) * _BILLION),
        Checks(checks or "all"),
        int(seed) if seed else None,
        float(seconds or _USUAL_TEST_SECONDS),
        jit != "full",
    )


def _read(env: Mapping[str, str], name: str, pattern: str, wanted: str) -> str:
    given = env.get(name, "").strip()
    if given and not re.fullmatch(pattern, given):
        raise InputError(f"{name} is {given!r}. Give it {wanted}, or unset it.")
    return given
