"""The JIT: compiles each kernel that is launched, or says why it cannot be run."""

import contextlib
import functools
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace as replace_fields

from kernelgate.binary.launch_bounds import cubin_parameters
from kernelgate.binary.names import demangle, parameter_types, qualified_name, shorten
from kernelgate.emulator.codegen.program import Located
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.compiled import CompiledKernel, PtxFile
from kernelgate.emulator.compilers import Compilers
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.emulator.ptx.model import SourceLine, Variable
from kernelgate.emulator.ptx.module import UnlinkedError
from kernelgate.emulator.sanitizer import Checks
from kernelgate.errors import CannotCheckError, CorruptError
from kernelgate.support import activity, diagnostics
from kernelgate.support.cache import using_the_cache
from kernelgate.support.deferred import DeferredFiles
from kernelgate.support.files import digest
from kernelgate.virtual.guest.protocol.messages import LaunchStatus, VariableReply, VariantReply
from kernelgate.virtual.guest.protocol.wire import Size
from kernelgate.virtual.host.assembly import refuse_assembly
from kernelgate.virtual.host.faults import Scene
from kernelgate.virtual.host.modules import BuiltPtx, Function, Module
from kernelgate.virtual.host.reasons import REASONS, Reason, how_to_get_ptx, no_ptx, other_arch
from kernelgate.virtual.host.rules import Error, Refusal
from kernelgate.virtual.host.settings import RunSettings
from kernelgate.virtual.host.sources import PtxFinder, Rebuild, Rebuilt

_log = logging.getLogger(__name__)

_POINTER_TO_CONST = re.compile(r"[^*]* const\*( restrict| const)*")


@dataclass(frozen=True)
class Emulation:
    """How the kernels of one session are run."""

    is_on: bool = True
    # The command's timeout, or zero. Compiling may take a third of it, and so may the kernels.
    timeout: int = 0
    built_ptx: BuiltPtx = lambda *_: ()
    rebuild: Rebuild = lambda *_: Rebuilt()
    # Returns a fatbin with the device code that a JIT build has deferred. With None, none defers.
    complete: Callable[[bytes, DeferredFiles], bytes] | None = None


@dataclass(frozen=True)
class KernelVariant:
    # The offset and the size of each kernel parameter, or None if they are not known.
    parameters: Sequence[tuple[int, int]] | None
    compiled: CompiledKernel | None = None
    reason: Reason | None = None
    refusal: Refusal | None = None

    @property
    def status(self) -> LaunchStatus:
        if not self.compiled:
            return LaunchStatus.NO_CODE
        return LaunchStatus.OTHER_ARCH if self.reason else LaunchStatus.RAN


@dataclass
class Jit:
    """Compiles and keeps kernel variants, whose ids count from one.

    A variant is a kernel compiled for blocks of one tiling, with one choice of checks. A sampled
    launch negates the id that it was given, and so gets that variant with its offsets checked.
    """

    emulation: Emulation
    # The folder for the files of coverage flags, which the command's processes set.
    folder: Path
    settings: RunSettings
    _ids: dict[tuple[Module, str, Tiling, Checks], int] = field(default_factory=dict)
    # The block that each variant was first launched with.
    _blocks: list[tuple[int, ...]] = field(default_factory=list)
    _variants: list[tuple[Function, KernelVariant]] = field(default_factory=list)
    _located: dict[int, list[Located]] = field(default_factory=dict)
    # The seconds during which any kernel was being compiled, up to `_since`.
    _seconds: float = 0
    _since: float = 0
    _under_way: int = 0
    # Whether several processes are connected, so that a compile in this process would slow them.
    is_shared: bool = False
    # The file into which each PTX text was first dumped.
    _dumped: dict[PtxFile, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.finder = PtxFinder(self.emulation.built_ptx, self.emulation.rebuild)
        self._find, self._ptx = functools.cache(self.finder.find), functools.cache(self._open_ptx)
        self._refuse_assembly = functools.cache(refuse_assembly)
        self.compilers, self.deferred = Compilers(), DeferredFiles(self.folder)
        # Lets other processes' messages be handled during a block. The device server sets this.
        self.unlocked: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext

    def id_of(self, module: Module, function: Function, block: tuple[int, ...]) -> int:
        return self._id_with(module, function, block, self.settings.checks)

    def _resolved(self, number: int) -> int:
        """Returns the id of the variant that a sampled launch's negative id stands for."""
        if number > 0:
            return number
        at = -number - 1
        module, function = list(self._ids)[at][0], self._variants[at][0]
        return self._id_with(module, function, self._blocks[at], Checks.OFFSETS)

    @using_the_cache()
    def _id_with(
        self, module: Module, function: Function, block: tuple[int, ...], checks: Checks
    ) -> int:
        key = module, function.name, Tiling.of(block), checks
        if key in self._ids:
            return self._ids[key]
        name = qualified_name(demangle(function.name))
        with self._timed(), activity.compiling(name), self.unlocked():
            variant = self._make(module, function, block, checks)
        # Another process may have launched the same kernel meanwhile.
        if key not in self._ids:
            if variant.reason and _log.isEnabledFor(logging.INFO):
                _log.info("%s is not emulated: %s", _readable(function), variant.reason.why)
            self._variants.append((function, variant))
            self._blocks.append(block)
            self._ids[key] = len(self._variants)
            if variant.compiled:
                flags = bytes(len(variant.compiled.block_lines) + 1)
                self._flags(self._ids[key]).write_bytes(flags)
        return self._ids[key]

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        self._count_compiles(+1)
        try:
            yield
        finally:
            self._count_compiles(-1)

    def _count_compiles(self, change: int) -> None:
        now = time.monotonic()
        self._seconds += now - self._since if self._under_way else 0
        self._since, self._under_way = now, self._under_way + change

    def _open_ptx(self, module: Module) -> tuple[PtxFile | None, Reason | None]:
        if (found := self._find(module)) is None:
            return None, None
        other = other_arch(module.image, found.other, self._advice(module)) if found.other else None
        return PtxFile(*found.texts), other

    def _advice(self, module: Module) -> str:
        return self.finder.advice.get(module) or how_to_get_ptx(module)

    @using_the_cache()
    def parameters(self, module: Module, name: str) -> Sequence[tuple[int, int]] | None:
        """Returns the offset and the size of each of a kernel's parameters, if they are known."""
        cubin = module.cubin if name in module.kernel_names else None
        if cubin and (found := cubin_parameters(cubin, name)) is not None:
            return found
        try:
            ptx, other = self._ptx(module)
            return ptx.parameters(name) if ptx and not other else None
        except (NotEmulatedError, CorruptError) as error:
            _log.info("the parameters of %s are not known: %s", name, error)
            return None

    def _flags(self, number: int) -> Path:
        return self.folder / f"covered-{number}"

    def _make(
        self, module: Module, function: Function, block: tuple[int, ...], checks: Checks
    ) -> KernelVariant:
        name, timeout = function.name, self.emulation.timeout
        cubin = module.cubin if name in module.kernel_names else None
        parameters = cubin_parameters(cubin, name) if cubin else None
        try:
            # The PTX is needed to emulate, or to find the parameters. Without the parameters, a
            # launch that is not run would mark all memory as uncomputed.
            if self.emulation.is_on or parameters is None:
                ptx, other = self._ptx(module)
                if ptx:
                    self._dump_ptx(function, ptx)
                # Under --fast, and for an image that is PTX, ptxas has not yet checked the PTX.
                is_unseen = not cubin and not other
                if (
                    ptx
                    and is_unseen
                    and (refusal := self._refuse_assembly(ptx, module.loaded_image))
                ):
                    return KernelVariant(parameters, refusal=refusal)
                if ptx and parameters is None:
                    parameters = ptx.parameters(name)
            if not self.emulation.is_on:
                return KernelVariant(parameters, reason=REASONS["off"])
            if timeout and self._seconds > timeout / 3:
                return KernelVariant(parameters, reason=REASONS[LaunchStatus.OUT_OF_TIME])
            if function.bounds.blocks_are_clusters:
                raise NotEmulatedError("the emulator lacks __block_size__")
            if not ptx or not ptx.module.has_routine(name):
                return KernelVariant(parameters, reason=no_ptx(function, self._advice(module)))
            # Under another arch's macros, a struct parameter may have another layout.
            if other and [s for _, s in ptx.parameters(name)] != [s for _, s in parameters or ()]:
                return KernelVariant(parameters, reason=no_ptx(function, self._advice(module)))
            # A fault in another arch's PTX is no finding, but the memory that it writes counts as
            # written.
            self._dump_ir(function, ptx, block)
            # With --verbose, the log is to say why the kernel was compiled.
            is_for_a_child = self.is_shared and not _log.isEnabledFor(logging.INFO)
            if is_for_a_child and not ptx.folder_of(name, block, checks).exists():
                self.compilers.compile(ptx, name, block, checks)
            compiled = ptx.compile(name, block, checks)
            return KernelVariant(ptx.parameters(name), compiled, other)
        except UnlinkedError as error:
            return KernelVariant(parameters, reason=Reason(str(error), self._advice(module)))
        except (NotEmulatedError, CorruptError) as error:
            return KernelVariant(parameters, reason=Reason(str(error), "Run it on a real GPU."))

    def _dump_ptx(self, function: Function, ptx: PtxFile) -> None:
        if stem := _dump_stem(function, ptx):
            file = Path(f"{stem}.ptx")
            first = self._dumped.setdefault(ptx, file)
            with _dumping(file):
                # A file's PTX may have a thousand kernels, which share one copy of it.
                if first == file:
                    file.write_bytes(ptx.data.rstrip(b"\0"))
                else:
                    file.symlink_to(first.name)

    def _dump_ir(self, function: Function, ptx: PtxFile, block: tuple[int, ...]) -> None:
        if stem := _dump_stem(function, ptx):
            text = ptx.llvm_ir(function.name, block, self.settings.checks)
            with _dumping(file := Path(f"{stem}.{'x'.join(map(str, block))}.ll")):
                file.write_text(text)

    def describe(self, number: int) -> VariantReply:
        is_checked = number < 0 or self.settings.checks is not Checks.NONE
        number = self._resolved(number)
        function, variant = self._variants[number - 1]
        places, types = variant.parameters or (), parameter_types(demangle(function.name))
        types = types if len(types) == len(places) else [""] * len(places)
        listed = (
            f"{offset} {size} {int(not _POINTER_TO_CONST.fullmatch(kind))}"
            for (offset, size), kind in zip(places, types, strict=True)
        )
        return VariantReply(
            error=0,
            status=variant.status,
            library=variant.compiled.library if variant.compiled else "",
            coverage=str(self._flags(number)),
            parameters=" ".join(listed),
            knows_parameters=variant.parameters is not None,
            budget=self.settings.budget,
            seconds=math.ceil(self.emulation.timeout / 3),
            is_checked=is_checked,
            seed=-1 if self.settings.seed is None else self.settings.seed,
        )

    def refusal(self, number: int) -> Refusal | None:
        return self._variants[number - 1][1].refusal

    def families(self, number: int) -> dict[str, bool]:
        compiled = self._variants[number - 1][1].compiled
        return compiled.families if compiled else {}

    def reason(self, number: int, status: LaunchStatus) -> Reason:
        own = self._variants[number - 1][1].reason
        return (
            own
            if own and status in (LaunchStatus.NO_CODE, LaunchStatus.OTHER_ARCH)
            else REASONS[status]
        )

    def scene(self, number: int) -> Scene:
        """Returns what is needed to describe a fault in a kernel variant that has run."""
        number = self._resolved(number)
        function, variant = self._variants[number - 1]
        assert variant.compiled
        if number not in self._located:
            self._located[number] = self._with_lines(number, variant.compiled)
        compiled = replace_fields(variant.compiled, instructions=self._located[number])
        return Scene(function, compiled, variant.parameters or (), self.settings.seed or 0)

    def _with_lines(self, number: int, compiled: CompiledKernel) -> list[Located]:
        module, _, tiling, checks = list(self._ids)[number - 1]
        function = self._variants[number - 1][0]
        own, found = compiled.instructions, self._find(module)
        if not found or compiled.block_lines:
            return own
        try:
            with using_the_cache():
                if texts := found.with_lines():
                    twin = PtxFile(*texts)
                    return twin.lend_lines(own, function.name, tiling, checks)
        except CannotCheckError as error:
            name = _readable(function)
            raise CannotCheckError(f"A fault in {name} could not be located. {error}") from error
        _log.info("%s has no source lines, and no build has kept its source", _readable(function))
        return own

    @using_the_cache()
    def variable(self, module: Module | None, name: str) -> VariableReply:
        if not module:
            return VariableReply(Error.NotSupported)
        try:
            ptx = self._ptx(module)[0] if self.emulation.is_on or not module.cubin else None
            if ptx and ptx.module.has_variable(name):
                return _describe_variable(ptx.variable(name))
            if not module.cubin:
                return VariableReply(Error.SymbolNotFound if ptx else Error.NotSupported)
        except (NotEmulatedError, CorruptError) as error:
            _log.info("the variable %s is not modelled: %s", name, error)
        if not module.cubin:
            return VariableReply(Error.NotSupported)
        if not (found := module.variable_in_cubin(name)):
            # A cubin of --fast has no code, and so does not tell which variables there are.
            is_known = module.kernel_names or (self.emulation.is_on and module.built_ptx)
            return VariableReply(Error.SymbolNotFound if is_known else Error.NotSupported)
        return VariableReply(Error.NotSupported, Size(found[0]), is_managed=found[1])

    def coverage(self) -> dict[SourceLine, bool]:
        """Returns whether each source line ran, for the PTX files with a runnable kernel."""
        files = {self._ptx(key[0])[0] for key, number in self._ids.items() if self._counts(number)}
        lines = {line: False for file in files if file for line in file.module.source_lines()}
        for line, ran in self._flagged_lines():
            lines[line] = lines.get(line, False) or ran
        return lines

    def _counts(self, number: int) -> bool:
        variant = self._variants[number - 1][1]
        return bool(variant.compiled and not variant.reason)

    def _flagged_lines(self) -> Iterator[tuple[SourceLine, bool]]:
        for number, (_, variant) in enumerate(self._variants, 1):
            if variant.compiled and self._counts(number):
                flags = self._flags(number).read_bytes()
                for lines, flag in zip(variant.compiled.block_lines, flags, strict=False):
                    yield from ((line, bool(flag)) for line in lines)


def _describe_variable(found: Variable) -> VariableReply:
    if found.space == "shared":
        return VariableReply(Error.SymbolNotFound)
    pointers = " ".join(f"{each.name} {each.offset} {each.addend}" for each in found.pointers)
    return VariableReply(0, Size(found.size), found.initial.hex(), pointers, found.is_managed)


def _readable(function: Function) -> str:
    return shorten(demangle(function.name))


def _dump_stem(function: Function, ptx: PtxFile) -> Path | None:
    """Returns the path of a kernel's dumps without their suffixes, or None if none is wanted.

    The digest in the name tells overloads and template instances apart.
    """
    if (folder := diagnostics.dump_folder()) is None:
        return None
    words = re.findall(r"\w+", qualified_name(demangle(function.name)), re.A)
    return folder / f"{'_'.join(words)[:120]}.{ptx.image}.{digest(function.name, ptx.digest)[:8]}"


@contextlib.contextmanager
def _dumping(file: Path) -> Iterator[None]:
    """Makes way for a dump, and keeps a failure to write it from being blamed on the cache."""
    try:
        file.unlink(missing_ok=True)
        yield
    except OSError as error:
        raise CannotCheckError(
            f"Cannot write {file}: {error.strerror}. Name another folder for the kernels."
        ) from error
    _log.info("%s is written", file)
