"""Builds the virtual GPU's C libraries on first use, and caches them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kernelgate.binary.linker import DRIVER_LIBRARIES
from kernelgate.emulator.runtime import PUBLIC_HEADER
from kernelgate.support.c_library import STRICT_C, c_library
from kernelgate.virtual.host.exports import NATIVE, VERSION_SCRIPT, Exports

# A tail call would take a library's frame off the stack, where we look for the caller.
COMPILE_FLAGS = (*STRICT_C, "-O1", "-fno-optimize-sibling-calls")
# -Bsymbolic binds the library's calls of its own functions to its own definitions.
_LINK_FLAGS = ("-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs", f"-Wl,--version-script={VERSION_SCRIPT}")
_SYSTEM_LIBRARIES = ("-pthread", "-ldl", "-lm")


def virtual(more: Iterable[str] = ()) -> tuple[Path, list[Path]]:
    """Builds and returns the library to preload, and the libraries that replace the driver's.

    `more` names functions that are newer than our list.
    """
    exports = Exports(more)
    apis = "driver", "cudart", "nvml", "cublas", "nccl", "compilers"
    parts = (
        "link",
        "api",
        "streams",
        "protection",
        "memory",
        "peers",
        "exec",
        "skips",
        "transfers",
        "graphs",
    )
    core = _build("libkernelgate-virtual.so", _sources(*parts, *apis), exports.of_virtual())
    return core, [
        _build(name, _sources(), exports.of_driver(name), core) for name in DRIVER_LIBRARIES
    ]


def tracer() -> Path:
    return _build("libkernelgate-tracer.so", _sources("link", "tracer"), Exports().of_tracer())


def _sources(*folders: str) -> list[Path]:
    """Returns the C files of these folders, and all headers, since a C file may include any."""
    own = [file for name in folders for file in sorted(NATIVE.glob(f"{name}/*.c"))]
    return [PUBLIC_HEADER, *sorted(NATIVE.glob("*/*.h")), *own]


def _build(soname: str, sources: Sequence[Path], made: Mapping[str, str], *linked: Path) -> Path:
    flags = [*COMPILE_FLAGS, *_LINK_FLAGS, f"-Wl,-soname,{soname}"]
    return c_library(soname, sources, made, flags, [*map(str, linked), *_SYSTEM_LIBRARIES])
