"""Finds the host compiler, and does short runs of that compiler or of nvcc."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from kernelgate.builder.wrapper import shims
from kernelgate.errors import CannotCheckError
from kernelgate.support.process import last_line


def host_compiler(variable: str = "CXX", default: str = "c++") -> str:
    """Returns the host compiler's path, skipping a ccache or sccache that `variable` puts first."""
    words = shlex.split(os.environ.get(variable, "")) or [default]
    name = next((w for w in words if Path(w).name not in shims.CACHES), words[0])
    if not (found := shutil.which(name)):
        raise CannotCheckError(
            f"No C++ compiler: {name} was not found. Install one (apt install g++), "
            f"or name it in {variable}."
        )
    return found


def build_stub(output: Path, symbols: Iterable[str], soname: str = "") -> None:
    """Builds a stub library in which each of `symbols` returns CUDA_ERROR_NO_DEVICE."""
    names = sorted({name for name in symbols if re.fullmatch(r"[\w.$]+", name)})
    source = "".join(
        f'int f{index}() __asm__("{name}");\nint f{index}() {{ return 100; }}\n'
        for index, name in enumerate(names)
    )
    flags = ["-shared", "-fPIC", "-x", "c++", "-", f"-Wl,-soname,{soname or output.name}"]
    run_tool([host_compiler(), *flags, "-o", str(output)], "cannot build a stub library", source)


def run_tool(command: list[str], failure: str, stdin: str = "") -> str:
    env = {k: v for k, v in os.environ.items() if not re.fullmatch(r"NVCC_\w+_FLAGS", k)}
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", env=env
        )
    except OSError as error:
        raise CannotCheckError(f"{failure} ({error.strerror})") from None
    if done.returncode:
        cause = re.search(r".*(error|cannot find).*", done.stderr)
        raise CannotCheckError(f"{failure} ({cause[0] if cause else last_line(done.stderr)})")
    return done.stdout + done.stderr
