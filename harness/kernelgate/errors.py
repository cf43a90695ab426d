"""The fatal errors, with their exit codes. Each message names the cause and the next step."""

import difflib
from collections.abc import Iterable

# The explanation and the advice in every report of an exception in kernelgate's own code.
OUR_FAULT = "This is an internal error in kernelgate's own code, and no fault of the project."
REPORT_IT = "Report it to kernelgate's maintainers, with its traceback."


class KernelgateError(Exception):
    exit_code = 2


class InputError(KernelgateError):
    """Bad usage, or input that kernelgate cannot accept."""


class CorruptError(InputError):
    """A file that is not what its format says."""

    def __init__(self, file: object, problem: str) -> None:
        super().__init__(file, problem)

    def __str__(self) -> str:
        file, problem = self.args
        return f"{file} is corrupt or truncated: {problem}. Download or build it again."


class CannotCheckError(KernelgateError):
    """This machine lacks something that a check needs. The project is not shown to be at fault."""

    exit_code = 3


class ProbeError(Exception):
    """kernelgate's own code has failed in a child process. The argument is the traceback."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the choice nearest to `name`, or else lists all choices."""
    names = list(choices)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Use one of: {', '.join(names)}."


def misspelt(wanted: str, given: Iterable[str]) -> str:
    """Returns a sentence about a given key that looks like the missing key `wanted`, if any."""
    nearest = difflib.get_close_matches(wanted, [name for name in given if name != wanted], n=1)
    return f'Is "{nearest[0]}" meant to be "{wanted}"?' if nearest else ""
