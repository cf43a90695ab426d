"""Digests of a wheel's host code, and of each of its kernels.

Host code decides which kernels are launched, and any part of it may run as a library loads. So
every test depends on all the host code.
"""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from kernelgate.binary.names import stable_name
from kernelgate.binary.package import Package
from kernelgate.builder.record import Build
from kernelgate.builder.wrapper import ptx
from kernelgate.builder.wrapper.main import Invocation
from kernelgate.checks.selection.c_sources import CSource
from kernelgate.checks.selection.files import MISSING, c_source
from kernelgate.cuda.targets import Image, Target
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.emulator.ptx.fingerprints import fingerprint
from kernelgate.errors import CannotCheckError
from kernelgate.support.files import digest, file_digest
from kernelgate.virtual.host.assembly import refuse_assembly

_log = logging.getLogger(__name__)
# A build may put a file with one of these suffixes into a library, unseen by the compiler wrapper.
_UNSEEN = (
    *(".a", ".o", ".so", ".ld", ".lds", ".map", ".ptx", ".cubin", ".fatbin"),
    *(".s", ".S", ".asm", ".rs", ".go", ".f", ".f90", ".zig", "Cargo.lock"),
)


class CompiledCode:
    def __init__(self, package: Package, build: Build | None, target: Target) -> None:
        self._package, self._build, self._target = package, build, target
        self._compiles: dict[str, list[Invocation]] = defaultdict(list)
        # A build tries some compiles to learn what the compiler can do.
        self._done = [each for each in build.invocations if not each.status] if build else []
        for each in self._done:
            if build and each.key:
                self._compiles[build.display(each.sources[0])].append(each)
        self._source, self._outside = functools.cache(c_source), functools.cache(_of_outside_file)
        self._kernels = functools.cache(self._read_kernels)
        self._inputs = functools.cache(self._digest_of_inputs)

    def source_of(self, module: str) -> str:
        """Returns the file that alone was compiled into the device code with this fingerprint."""
        made = self._build.compile_of(module) if self._build else None
        if not self._build or not made or not made.key or not made.ptx:
            return ""
        return self._build.display(made.sources[0])

    def host_code(self) -> dict[str, str]:
        """Returns digests of the host code, by the name of a source file or of a library."""
        build, others = self._build, [each for each in self._done if not each.key]
        is_followed = build and not build.unseen and not any(each.sources for each in others)
        linked = {Path(each.output).name.partition(".")[0] for each in others if is_followed}
        found = {
            each.path: digest(file_digest(each.file))
            for each in self._package.binaries
            if each.file.name.partition(".")[0] not in linked
        }
        found |= {name: self._inputs(name, True) for name in self._compiles}
        if build:
            root, names = build.sources.root, build.sources.files
            unseen = [self._outside(str(root / each)) for each in names if each.endswith(_UNSEEN)]
            links = sorted((e.flags, sorted(map(self._outside, e.outside))) for e in others)
            found["the links"] = digest(sorted(self._compiles), links, unseen)
        return found

    def variables(self) -> set[str]:
        """Returns the environment variables that the host code reads by name."""
        files = {name for each in self._done for name in each.inputs}
        sources = (self._source(Path(name)) for name in files if os.path.isfile(name))
        return {name for source in sources for name in source.variables}

    def _digest_of_inputs(self, source: str, for_host: bool) -> str:
        """Returns a digest of a file's flags and inputs, without comments."""

        def of(compile: Invocation) -> object:
            # A build may delete its generated files, and the object's key then stands for them.
            if not all(map(os.path.isfile, compile.inputs)):
                return compile.key
            is_cuda = compile.nvcc and bool(compile.ptx or source.endswith(".cu"))
            own: Iterator[CSource] = (self._source(Path(name)) for name in compile.inputs)
            texts = [each.host if for_host and is_cuda else each.whole for each in own]
            outside = sorted(set(map(self._outside, compile.outside)))
            return compile.flags, bool(compile.ptx), texts, outside

        compiles = self._compiles.get(source, ())
        return digest(sorted(digest(of(each)) for each in compiles)) if compiles else MISSING

    def kernel(self, source: str, name: str, before: str = "") -> str:
        """Returns two digests of a kernel: of its file's inputs, and of its own PTX.

        If either is as it was, the kernel is. The PTX of `before`, an earlier result, is not
        compiled again if the inputs are the same.
        """
        inputs = self._inputs(source, False)
        if " " in before and inputs.startswith(before.partition(" ")[0] or " "):
            return before
        try:
            found = self._kernels(source).get(name, ())
            code = [fingerprint(file.module, symbol) for file, symbol in found]
        except (CannotCheckError, NotEmulatedError) as error:
            _log.info("the PTX of %s is not known: %s", source, error)
            code = []
        return f"{inputs} {digest(sorted(code)) if code else ''}"

    def _read_kernels(self, source: str) -> dict[str, list[tuple[PtxFile, str]]]:
        """Returns a file's kernels by their stable names, or none if ptxas refuses the file."""
        archives = (Path(each.ptx) for each in self._compiles.get(source, ()) if each.ptx)
        found = defaultdict(list)
        for file in (PtxFile(text) for each in archives for text in ptx.read(each)):
            image = file.image and Image(self._target.arch, file.image.suffix)
            is_unchecked = self._build and self._build.fast and image and self._target.runs(image)
            if image and is_unchecked and refuse_assembly(file, image):
                return {}
            for symbol in file.module.kernels:
                found[stable_name(symbol)].append((file, symbol))
        return found


def _of_outside_file(name: str) -> str:
    return file_digest(Path(name)) if os.path.isfile(name) and os.access(name, os.R_OK) else ""
