"""Compiles one kernel to a shared library, which is cached on disk."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

import msgspec

from kernelgate.binary.ptx import image_of_ptx
from kernelgate.cuda.targets import Image
from kernelgate.emulator.codegen.kernel import write_module
from kernelgate.emulator.codegen.layout import (
    MAX_PARAMETER_BYTES,
    KernelLayout,
    SharedVariable,
    place,
)
from kernelgate.emulator.codegen.native import llvm_version, object_code, this_processor
from kernelgate.emulator.codegen.program import Located
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.errors import check_size
from kernelgate.emulator.ptx.families import families_of
from kernelgate.emulator.ptx.linker import link
from kernelgate.emulator.ptx.model import Pointer, SourceLine, Variable
from kernelgate.emulator.ptx.module import MAX_PTX_BYTES, PtxModule, undefined
from kernelgate.emulator.runtime import runtime_library
from kernelgate.emulator.sanitizer import Checks
from kernelgate.support.c_library import run_compiler
from kernelgate.support.cache import Inputs, kept_folder
from kernelgate.support.files import cache_dir, digest, file_digest

_LIBRARY, _TABLES = "kernel.so", "tables.msgpack"


class CompiledKernel(msgspec.Struct, frozen=True):
    # The path of the shared library, which exports `kernelgate_program` and is linked to `kg_run`.
    # `runtime/emulator.h` declares both symbols.
    library: str
    # `instructions` lists the instructions that a fault may name. `block_lines` has the source
    # lines that each coverage flag stands for.
    instructions: list[Located]
    block_lines: list[list[SourceLine]]
    shared: list[SharedVariable]
    variables: list[str]
    families: dict[str, bool]


class PtxFile:
    """The PTX of one module: a file, or several relocatable files that are linked.

    The constructor and the methods raise NotEmulatedError for PTX that the emulator cannot run.
    """

    def __init__(self, *texts: bytes) -> None:
        check_size("bytes of PTX", sum(map(len, texts)), MAX_PTX_BYTES)
        self._texts = texts
        self.data = link(texts) if len(texts) > 1 else texts[0]
        self.digest = hashlib.sha256(self.data).hexdigest()

    @property
    def parts(self) -> list["PtxFile"]:
        """The files that were linked, each of which ptxas assembles by itself."""
        return list(map(PtxFile, self._texts)) if len(self._texts) > 1 else [self]

    @functools.cached_property
    def module(self) -> PtxModule:
        return PtxModule(self.data)

    @property
    def image(self) -> Image | None:
        return image_of_ptx(self.data)

    def compile(self, kernel: str, block: tuple[int, ...], checks: Checks) -> CompiledKernel:
        """Compiles the kernel, or takes it from the cache.

        The result serves every launch whose block shape has the same Tiling as `block`.
        """
        tiling, runtime = Tiling.of(block), runtime_library()

        def fill(folder: Path) -> None:
            text, tables = write_module(KernelLayout(self.module, kernel), tiling, checks)
            code = {"kernel.o": object_code(text, this_processor())}
            linked = ["-Wl,--no-as-needed", str(runtime), "-Wl,--as-needed", "-lm", "-Wl,-z,defs"]
            run_compiler(["-shared", *code, *linked, "-o", str(folder / _LIBRARY)], code)
            variables = tables.layout.shared_variables(), tables.layout.globals
            routines = tables.layout.routines.values()
            families = families_of(each for own in routines for each in own.instructions)
            made = CompiledKernel(
                str(folder / _LIBRARY), tables.blamed, tables.block_lines, *variables, families
            )
            (folder / _TABLES).write_bytes(msgspec.msgpack.encode(made))

        what = f"the kernel {kernel} ({self.image}, {tiling.name.lower()})"
        folder = kept_folder(
            self.folder_of(kernel, block, checks), fill, what, self._inputs(checks)
        )
        return msgspec.msgpack.decode((folder / _TABLES).read_bytes(), type=CompiledKernel)

    def _inputs(self, checks: Checks) -> Inputs:
        return {
            "its file's PTX": self.digest,
            "the choice of checks": checks.value,
            "the emulator": (runtime_library(), _translator()),
        }

    def folder_of(self, kernel: str, block: tuple[int, ...], checks: Checks) -> Path:
        """Returns the folder of the cache that `compile` fills."""
        return cache_dir("kernels") / digest(kernel, Tiling.of(block), self._inputs(checks))

    def llvm_ir(self, kernel: str, block: tuple[int, ...], checks: Checks) -> str:
        """Returns the LLVM IR that `compile` hands to LLVM, before any optimisation."""
        return write_module(KernelLayout(self.module, kernel), Tiling.of(block), checks)[0]

    def origin_of(self, line: int) -> tuple[str, tuple[SourceLine, ...]]:
        """Returns the routine, if any, that holds this PTX line, and the line's source lines."""
        return self.module.origin_after(b"\n".join(self.data.split(b"\n", line)[:line]))

    def lend_lines(
        self, bare: Sequence[Located], kernel: str, tiling: Tiling, checks: Checks
    ) -> list[Located]:
        """Returns the instructions in `bare` with source lines taken from this file.

        `bare` comes from the same source, compiled without -lineinfo. Most instructions are the
        same in both builds, so they are matched by mnemonic.
        """
        own = write_module(KernelLayout(self.module, kernel), tiling, checks)[1].blamed
        theirs, ours = ([each.mnemonic for each in side] for side in (bare, own))
        if theirs == ours:
            return own
        found = list(bare)
        for to, start, size in SequenceMatcher(None, theirs, ours).get_matching_blocks():
            found[to : to + size] = own[start : start + size]
        return found

    def parameters(self, kernel: str) -> list[tuple[int, int]]:
        """Returns the offset and size of each kernel parameter, without parsing the body."""
        declared = self.module.signature(kernel).parameters
        offsets, end = place(declared)
        check_size("bytes of parameters", end, MAX_PARAMETER_BYTES)
        return [(at, each.size) for at, each in zip(offsets, declared, strict=True)]

    def variable(self, name: str) -> Variable:
        """Returns a module variable with the function addresses in its initialiser filled in.

        Addresses of other variables stay unresolved, in `pointers`.
        """
        variable = self.module.variable(name)
        if variable.external:
            raise undefined(name)
        initial, pointers = bytearray(variable.initial), list(variable.pointers)
        for pointer in self._to_functions(variable.pointers):
            address = (self.module.number_of(pointer.name) + pointer.addend) % 2**64
            initial[pointer.offset : pointer.offset + 8] = address.to_bytes(8, "little")
            pointers.remove(pointer)
        return replace(variable, initial=bytes(initial), pointers=tuple(pointers))

    def _to_functions(self, pointers: Iterable[Pointer]) -> Iterable[Pointer]:
        for pointer in pointers:
            if self.module.has_routine(pointer.name):
                yield pointer
            elif not self.module.has_variable(pointer.name):
                raise undefined(pointer.name)


@functools.cache
def _translator() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return digest(llvm_version(), list(map(file_digest, sources)))
