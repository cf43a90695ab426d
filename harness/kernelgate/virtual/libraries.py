"""Builds the two C libraries on first use, and keeps them."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from kernelgate.errors import CannotCheckError
from kernelgate.files import cache_dir, digest, locked, replacing

_SOURCES = Path(__file__).parent / "runtime"
_NAMES = Path(__file__).parents[1] / "data" / "api_names.txt"
_DEFINED = re.compile(r"^(?:API [^(=;]*?|[A-Z_]+\()(\w+)[(,)]", re.M)
# Builds with `--default-stream per-thread` call the same functions by these names.
_PER_THREAD = ("_ptsz", "_ptds")


def runtime(more: Iterable[str] = ()) -> Path:
    """The runtime, the driver and NVML in one. `more` names functions newer than our list."""
    source = _read("link.c", "device.c", "streams.c", "memory.c", "kernels.c", "nvml.c")
    defined = {name for name in _DEFINED.findall(source) if not name.startswith("kernelgate")}
    extra = {re.sub("_pt(sz|ds)$", "", name) for name in more if name.isidentifier()}
    names = sorted({*_NAMES.read_text().split(), *extra, *defined})
    # The real runtime alone knows these, and they register nothing that a launch needs.
    harmless = {"__cudaRegisterHostVar", "__cudaRegisterUnifiedTable"}
    lines = [
        f"ACCEPT({name})"
        if name in harmless
        else f"API int {name}(void) {{ return unmodelled(__func__); }}"
        for name in names
        if name not in defined
    ]
    lines += [f"ALIAS({n}{end}, {n})" for n in names if "nvml" not in n for end in _PER_THREAD]
    return _build("libcuda.so.1", "\n".join([source, *lines, ""]))


def tracer() -> Path:
    return _build("libkernelgate-tracer.so", _read("link.c", "tracer.c"))


def _read(*files: str) -> str:
    return "".join(f'#line 1 "{file}"\n{(_SOURCES / file).read_text()}' for file in files)


def _compiler() -> list[str]:
    commands = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    return next((words for words in commands if words and shutil.which(words[0])), [])


def has_compiler() -> bool:
    return bool(_compiler())


def _build(soname: str, source: str) -> Path:
    folder = cache_dir("virtual", digest(source, platform.machine(), platform.libc_ver()))
    with locked(folder):
        if not (folder / soname).exists():
            if not has_compiler():
                raise CannotCheckError(
                    "The virtual GPU needs a C compiler. Install one (apt install gcc), or name "
                    "it in CC."
                )
            # Tail calls would hide a library's caller, and -Bsymbolic keeps our own calls ours.
            flags = ["-shared", "-fPIC", "-O1", "-w", "-fvisibility=hidden", "-Wl,-Bsymbolic"]
            with replacing(folder / soname) as partial:
                files = ["-x", "c", "-", "-o", str(partial), f"-Wl,-soname,{soname}"]
                done = subprocess.run(
                    [*_compiler(), *flags, *files, "-pthread", "-ldl"],
                    input=source,
                    capture_output=True,
                    text=True,
                    errors="replace",
                )
                if done.returncode:
                    cause = re.search(r".*error.*", done.stderr)
                    raise CannotCheckError(
                        f"The virtual GPU does not compile ({cause[0] if cause else done.stderr}). "
                        "Name a working C compiler in CC."
                    )
    return folder / soname
