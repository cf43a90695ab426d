"""Finds what a package holds beyond its fatbins: run-time compilers and op schemas."""

import re

from kernelgate.binary.package import RUN_TIME_COMPILERS, Binary, Package

_SCHEMA = re.compile(
    rb"([A-Za-z_][\w:]*(?:\.\w+)?)\([^\0]*\)\s*->\s*(?:\(|Tensor|\w+(?:\[\])?\??\s*$)"
)
_LONGEST_SCHEMA = 8192


def run_time_compilers(package: Package) -> list[str]:
    found = {
        "NVRTC"
        for binary in package.binaries
        if any(symbol.name == "nvrtcCompileProgram" for symbol in binary.elf.imports)
    }
    for name in package.present:
        if name.endswith(".py"):
            text = (package.root / name).read_bytes()
            found |= {compiler for mark, compiler in RUN_TIME_COMPILERS.items() if mark in text}
    return sorted(found)


def schema_names(binary: Binary) -> set[str]:
    """Returns the names of the ops whose schemas appear as text in a library.

    The namespace in which an op is registered cannot be seen in that text.
    """
    data = binary.elf.contents_of(".rodata") if binary.uses_torch else b""
    names, end = set(), 0
    while (arrow := data.find(b"->", end)) >= 0:
        start = data.rfind(b"\0", 0, arrow) + 1
        end = data.find(b"\0", arrow) % (len(data) + 1)
        if end - start < _LONGEST_SCHEMA and (match := _SCHEMA.match(data[start:end])):
            names.add(match[1].decode())
    return names
