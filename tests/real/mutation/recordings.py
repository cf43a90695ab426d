"""Records the launches of a command, and runs them again on the emulator alone.

`python recordings.py record FOLDER exec ...` is kernelgate's command line, with `recorder.c` in front
of each kernel. A replay maps the recorded memory at its old addresses, since the parameters hold
those. With `substitute FILE`, the one kernel in that PTX file runs in place of its namesake.
"""

import contextlib
import ctypes
import json
import mmap
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from emulated import Ended, Prepared
from kernelgate import cli
from kernelgate.binary.names import demangle, qualified_name
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.ptx.routines import HEADER
from kernelgate.emulator.ptx.statements import Kind, statements_of, without_comments
from kernelgate.emulator.ptx.syntax import NAME
from kernelgate.emulator.runtime import PUBLIC_HEADER
from kernelgate.support.c_library import STRICT_C, run_compiler
from kernelgate.support.files import digest

RECORDER = Path(__file__).with_name("recorder.c")
MAP_FIXED_NOREPLACE = 0x100000
LIBC = ctypes.CDLL(None)
LIBC.mmap.restype = ctypes.c_uint64


def only_kernel(ptx, kernel):
    """Returns a file's PTX with only this kernel, the functions that it calls, and the variables."""
    text = without_comments(ptx)
    statements = [each for each in statements_of(text) if each.kind is not Kind.SECTION]
    routines = {HEADER.search(s.head)["name"]: s for s in statements if s.kind is Kind.ROUTINE}
    used = [routines.pop(kernel)]
    for routine in used:
        names = set(re.findall(NAME, text[routine.body : routine.end]))
        used += map(routines.pop, names & routines.keys())
    kept = (each for each in statements if each.kind is not Kind.ROUTINE or each in used)
    return "".join(f"{text[each.start : each.end]}\n" for each in kept)


def record_into(recordings):
    compile_kernel = PtxFile.compile

    def compile_behind_recorder(file, kernel, *options):
        compiled = compile_kernel(file, kernel, *options)
        folder = recordings / digest(compiled.library)
        library = folder / "recorder.so"
        if not library.exists():
            folder.mkdir(parents=True)
            (folder / "kernel.ptx").write_text(only_kernel(file.data, kernel))
            names = f'-DRECORDINGS="{folder}"', f'-DKERNEL="{compiled.library}"'
            inputs = f"-I{PUBLIC_HEADER.parent}", RECORDER, "-Wl,--no-as-needed", compiled.library
            run_compiler([*STRICT_C, "-shared", *names, *inputs, "-o", library], {})
        return replace(compiled, library=str(library))

    PtxFile.compile = compile_behind_recorder


def substitute(path):
    compile_kernel, other = PtxFile.compile, PtxFile(path.read_bytes())

    def compile_other(file, kernel, *options):
        return compile_kernel(other if kernel in other.module.kernels else file, kernel, *options)

    PtxFile.compile = compile_other


@contextlib.contextmanager
def mapped(files):
    """Maps each file at the address that is its name, and yields the regions."""
    regions = [(int(file.stem, 16), file.stat().st_size) for file in files]
    size = mmap.PAGESIZE
    pages = {
        page
        for start, count in regions
        for page in range(start // size * size, start + count, size)
    }
    access = mmap.PROT_READ | mmap.PROT_WRITE
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED_NOREPLACE
    for page in pages:
        made = LIBC.mmap(ctypes.c_void_p(page), size, access, flags, -1, 0)
        assert made == page, "This process uses an address of the recording. Run it again."
    try:
        for file, (start, count) in zip(files, regions, strict=True):
            ctypes.memmove(start, file.read_bytes(), count)
        yield regions
    finally:
        for page in pages:
            LIBC.munmap(ctypes.c_void_p(page), size)


@dataclass(frozen=True)
class Recording:
    """One launch, whose folder lies beside its kernel's PTX."""

    folder: Path

    @property
    def ptx(self):
        return self.folder.with_name("kernel.ptx").read_text()

    @property
    def name(self):
        (kernel,) = PtxFile(self.ptx.encode()).module.kernels
        return qualified_name(demangle(kernel))

    @contextlib.contextmanager
    def replayed(self, ptx, *more_arguments, **options):
        """Runs the launch with this PTX in place of its own. Its memory lasts until the exit."""
        launch = json.loads((self.folder / "launch.json").read_text())
        file, parameters = PtxFile(ptx.encode()), (self.folder / "parameters").read_bytes()
        (kernel,) = file.module.kernels
        places = [(at, size) for at, size in file.parameters(kernel) if at < len(parameters)]
        arguments = [np.void(parameters[at : at + size]) for at, size in places]
        given = launch.pop("grid"), launch.pop("block"), *arguments, *more_arguments
        with mapped(sorted(self.folder.glob("*.memory"))) as regions:
            prepared = Prepared(file, kernel, *given, memory=regions, **launch, **options)
            yield Ended(prepared.kernel, prepared.run(), prepared.covered, "")


def recordings_in(folder):
    """Returns each kernel's launch with the most blocks."""
    kernels = sorted({file.parents[1] for file in folder.glob("*/*/launch.json")})
    launches = (max(each.glob("*/"), key=lambda at: int(at.name)) for each in kernels)
    return sorted(map(Recording, launches), key=lambda each: digest(each.ptx))


if __name__ == "__main__":
    action = {"record": record_into, "substitute": substitute}[sys.argv.pop(1)]
    action(Path(sys.argv.pop(1)))
    raise SystemExit(cli.main())
