"""Feeds bytes to the readers. The property tests use these too.

To fuzz: pip install atheris; python tests/fuzz.py {library,wheel,cubin,text} CORPUS_DIR
"""

import sys
import tempfile
from pathlib import Path

from kernelgate.binary import contents, floors, names
from kernelgate.binary.coverage import read_units
from kernelgate.binary.cubin import read_cubin
from kernelgate.binary.elf import Elf
from kernelgate.binary.package import open_package
from kernelgate.binary.ptx import read_ptx
from kernelgate.errors import InputError
from kernelgate.targets import DEFAULT_TARGETS


def read_file(data, path):
    path.write_bytes(data)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            binaries = open_package(path, Path(scratch)).binaries
            read_units({binary: {} for binary in binaries}, DEFAULT_TARGETS)
            for binary in binaries:
                floors.glibc_needs(binary)
                floors.driver_needs(binary)
                contents.schema_names(binary)
    except InputError:
        return "refused"
    return "read"


def read_cubin_bytes(data):
    try:
        read_cubin(Elf(data), 90)
    except InputError:
        return "refused"
    return "read"


def read_text(data):
    read_ptx(data)
    names.qualified_name(names.shorten(names.demangle(names.stable_name(data.decode("latin-1")))))
    return "read"


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    folder = Path(tempfile.mkdtemp())
    readers = {
        "library": lambda data: read_file(data, folder / "a.so"),
        "wheel": lambda data: read_file(data, folder / "a-1-py3-none-any.whl"),
        "cubin": read_cubin_bytes,
        "text": read_text,
    }
    reader = readers[sys.argv.pop(1)]
    atheris.Setup(sys.argv, reader)
    atheris.Fuzz()
