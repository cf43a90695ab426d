"""A digest of one kernel's PTX, which an edit to another kernel of the file does not change."""

import re

from kernelgate.binary.names import stable_name
from kernelgate.emulator.ptx.module import PtxModule
from kernelgate.emulator.ptx.syntax import NAME
from kernelgate.support.files import digest

_LINES = re.compile(r"\.loc\s[^\n]*|\$L__(?:tmp|func_begin|func_end)\d+:")
# The third argument of a failed `assert` is its line.
_ASSERTS_LINE = re.compile(r"(\[param2(?:\+0)?\],\s*)\d+(?=;[^{}]*?__assertfail)")
# nvcc numbers these names through the whole file.
_NUMBERED = re.compile(r"\$L__BB|__local_depot|\$str|__unnamed_|prototype_|\$L_brx_|__const_\$")


def fingerprint(module: PtxModule, kernel: str) -> str:
    """Returns a digest of a kernel, and of all functions and variables that it refers to."""
    reached, numbers, texts = [kernel], dict[str, str](), []

    def canonical(match: re.Match[str]) -> str:
        name = match[0]
        if name not in reached and (module.has_routine(name) or module.has_variable(name)):
            reached.append(name)
        if _NUMBERED.match(name):
            return numbers.setdefault(name, f"${len(numbers)}")
        return stable_name(name) if len(name) > 20 else name

    for name in reached:
        text = _ASSERTS_LINE.sub(r"\1", _LINES.sub("", module.text_of(name)))
        texts.append(" ".join(re.sub(NAME, canonical, text).split()))
    return digest(module.target, texts)
