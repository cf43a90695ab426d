"""Describes an exception of the project's to the device server."""

from __future__ import annotations

import dis
import os
import re
import traceback

from .calls import is_plumbing, lack_behind
from .errors import first_line, is_cuda_error, is_out_of_memory
from .protocol.messages import Thrown
from .uncomputed_errors import is_assertion, is_mistake_in_source

_FIRST_TEST = "_kernelgate_first_test"
_COMPILER_ERROR = re.compile(r"^(?P<file>[^\s:(]+)(?P<rest>[:(][\d:)]+ (fatal )?error: .*)", re.M)
_RAISE = dis.opmap["RAISE_VARARGS"]


def describe(error: BaseException, printed: str = "", test: str = "") -> Thrown:
    """`printed` is the output of the test that has raised the error."""
    lack = lack_behind(error)
    return Thrown(
        text=_text(error, printed)[:300],
        is_assertion=is_assertion(error),
        is_mistake_in_source=is_mistake_in_source(error),
        is_out_of_memory=is_out_of_memory(error),
        is_cuda_error=is_cuda_error(error),
        native_call=_native_call(error) if type(error) is RuntimeError else "",
        cpu_lacks=str(lack).partition("\n")[0] if lack else "",
        first_test=vars(error).setdefault(_FIRST_TEST, test),
    )


def _text(error: BaseException, printed: str) -> str:
    """Returns the exception in one line. A missing module comes before the error that wraps it."""
    own = first_line(error).strip()
    # A JIT's error has only a heading on its first line. The compiler's output follows that, or
    # has been printed.
    output = str(error).partition("\n")[2]
    if any(type(each).__name__ == "CalledProcessError" for each in (error, error.__cause__)):
        output += f"\n{printed}"
    if diagnostic := _COMPILER_ERROR.search(output):
        own = f"{own[:80]} {os.path.basename(diagnostic['file'])}{diagnostic['rest']}"
    inner = error.__cause__ or (error.__context__ if isinstance(error, ImportError) else None)
    if isinstance(inner, ModuleNotFoundError) and "No module named" not in own:
        return f"{first_line(inner)}, and so {own}"
    return own


def _native_call(error: BaseException) -> str:
    """Returns the `file:line` whose native call raised the error, as `calls.site` finds it.

    The result is empty if a Python `raise` made the exception.
    """
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_code[last.tb_lasti] == _RAISE:
        return ""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [f"{frame.f_code.co_filename}:{n}" for frame, n in frames if not is_plumbing(frame)]
    return lines[-1] if lines else ""
