"""Compiles each kernel that is launched, or says why it cannot be run."""

import functools
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace as replace_fields

from kernelgate.binary.launch_bounds import cubin_parameters
from kernelgate.binary.names import demangle, parameter_types, shorten
from kernelgate.emulator.codegen.program import Located
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.compiled import CompiledKernel, PtxFile
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.emulator.sanitizer import Checks
from kernelgate.errors import CannotCheckError, CorruptError
from kernelgate.support.cache import using_the_cache
from kernelgate.virtual.guest.protocol.messages import CodeReply, Fate, VariableReply
from kernelgate.virtual.guest.protocol.wire import Size
from kernelgate.virtual.host.assembly import refuse_assembly
from kernelgate.virtual.host.faults import Scene
from kernelgate.virtual.host.modules import Function, Module
from kernelgate.virtual.host.reasons import REASONS, Reason, no_ptx, other_arch
from kernelgate.virtual.host.rules import Error, Refusal
from kernelgate.virtual.host.settings import read_settings
from kernelgate.virtual.host.sources import find_ptx

_POINTER_TO_CONST = re.compile(r"[^*]* const\*( restrict| const)*")


@dataclass(frozen=True)
class Emulation:
    """How the kernels of one session are run."""

    is_on: bool = True
    # The command's timeout, or zero. Compiling may take a third of it, and so may the kernels.
    timeout: int = 0
    # The PTX that a build has kept of a fatbin, by the fatbin's SHA-256. With True, it has lines.
    built_ptx: Callable[[str, bool], Sequence[bytes]] = lambda *_: ()


@dataclass(frozen=True)
class _Code:
    # The offset and the size of each, where they are known.
    parameters: Sequence[tuple[int, int]] | None
    compiled: CompiledKernel | None = None
    reason: Reason | None = None
    refusal: Refusal | None = None


@dataclass
class Codes:
    """A code is a kernel for blocks of one tiling. Their ids count from one."""

    emulation: Emulation
    # Where the flags of coverage lie, which the command's processes set.
    folder: Path
    _ids: dict[tuple[Module, str, Tiling], int] = field(default_factory=dict)
    _codes: list[tuple[Function, _Code]] = field(default_factory=list)
    _located: dict[int, list[Located]] = field(default_factory=dict)
    _seconds: float = 0

    def __post_init__(self) -> None:
        self.settings, self._ptx = read_settings(), functools.cache(_open_ptx)
        self._refuse_assembly = functools.cache(refuse_assembly)

    @using_the_cache()
    def id_of(self, module: Module, function: Function, block: tuple[int, ...]) -> int:
        key = module, function.name, Tiling.of(block)
        if key not in self._ids:
            start = time.monotonic()
            code = self._make(module, function, block)
            self._seconds += time.monotonic() - start
            self._codes.append((function, code))
            self._ids[key] = len(self._codes)
            if code.compiled:
                self._flags(self._ids[key]).write_bytes(bytes(len(code.compiled.block_lines) + 1))
        return self._ids[key]

    def _flags(self, number: int) -> Path:
        return self.folder / f"covered-{number}"

    def _make(self, module: Module, function: Function, block: tuple[int, ...]) -> _Code:
        name, timeout = function.name, self.emulation.timeout
        cubin = module.cubin if name in module.kernel_names else None
        parameters = cubin_parameters(cubin, name) if cubin else None
        try:
            # With neither, all memory would count as unknown.
            if self.emulation.is_on or parameters is None:
                ptx, other = self._ptx(module)
                # Under --fast, and for an image that is PTX, ptxas has not seen it.
                is_unseen = not cubin and not other
                if (
                    ptx
                    and is_unseen
                    and (refusal := self._refuse_assembly(ptx, module.loaded_image))
                ):
                    return _Code(parameters, refusal=refusal)
                if ptx and parameters is None:
                    parameters = ptx.parameters(name)
            if not self.emulation.is_on:
                return _Code(parameters, reason=REASONS["off"])
            if timeout and self._seconds > timeout / 3:
                return _Code(parameters, reason=REASONS[Fate.OUT_OF_TIME])
            if function.bounds.blocks_are_clusters:
                raise NotEmulatedError("the emulator lacks __block_size__")
            if not ptx or (other and not ptx.module.has_routine(name)):
                return _Code(parameters, reason=no_ptx(function))
            # Under another arch's macros, a struct may be another struct.
            if other and [s for _, s in ptx.parameters(name)] != [s for _, s in parameters or ()]:
                return _Code(parameters, reason=no_ptx(function))
            # What another arch's PTX does wrong is no finding, but what it writes is written.
            compiled = ptx.compile(name, block, self.settings.checks)
            return _Code(ptx.parameters(name), compiled, other)
        except (NotEmulatedError, CorruptError) as error:
            return _Code(parameters, reason=Reason(str(error), "Run it on a real GPU."))

    def describe(self, number: int) -> CodeReply:
        function, code = self._codes[number - 1]
        places, types = code.parameters or (), parameter_types(demangle(function.name))
        types = types if len(types) == len(places) else [""] * len(places)
        listed = (
            f"{offset} {size} {int(not _POINTER_TO_CONST.fullmatch(kind))}"
            for (offset, size), kind in zip(places, types, strict=True)
        )
        return CodeReply(
            error=0,
            fate=Fate.NO_CODE
            if not code.compiled
            else Fate.OTHER_ARCH
            if code.reason
            else Fate.RAN,
            library=code.compiled.library if code.compiled else "",
            coverage=str(self._flags(number)),
            parameters=" ".join(listed),
            knows_parameters=code.parameters is not None,
            budget=self.settings.budget,
            seconds=-(-self.emulation.timeout // 3),
            is_checked=self.settings.checks is not Checks.NONE,
            seed=-1 if self.settings.seed is None else self.settings.seed,
        )

    def refusal(self, number: int) -> Refusal | None:
        return self._codes[number - 1][1].refusal

    def families(self, number: int) -> dict[str, bool]:
        compiled = self._codes[number - 1][1].compiled
        return compiled.families if compiled else {}

    def reason(self, number: int, fate: Fate) -> Reason:
        own = self._codes[number - 1][1].reason
        return own if own and fate in (Fate.NO_CODE, Fate.OTHER_ARCH) else REASONS[fate]

    def scene(self, number: int) -> Scene:
        """Of a code that has run."""
        function, code = self._codes[number - 1]
        assert code.compiled
        if number not in self._located:
            module, _, tiling = list(self._ids)[number - 1]
            self._located[number] = self._with_lines(module, function, tiling, code.compiled)
        compiled = replace_fields(code.compiled, instructions=self._located[number])
        return Scene(function, compiled, code.parameters or (), self.settings.seed or 0)

    def _with_lines(
        self, module: Module, function: Function, tiling: Tiling, compiled: CompiledKernel
    ) -> list[Located]:
        own, ptx = compiled.instructions, self._ptx(module)[0]
        if not ptx or compiled.block_lines:
            return own
        try:
            with using_the_cache():
                for twin in map(PtxFile, module.ptx_with_lines):
                    if twin.image == ptx.image:
                        return twin.lend_lines(own, function.name, tiling, self.settings.checks)
        except CannotCheckError as error:
            name = shorten(demangle(function.name))
            raise CannotCheckError(f"A fault in {name} could not be located. {error}") from error
        return own

    @using_the_cache()
    def variable(self, module: Module | None, name: str) -> VariableReply:
        try:
            ptx = self._ptx(module)[0] if module and self.emulation.is_on else None
            if not ptx or not ptx.module.has_variable(name):
                return VariableReply(Error.SymbolNotFound if ptx else Error.NotSupported)
            found = ptx.variable(name)
        except (NotEmulatedError, CorruptError):
            return VariableReply(Error.NotSupported)
        pointers = " ".join(f"{each.name} {each.offset} {each.addend}" for each in found.pointers)
        return VariableReply(0, Size(found.size), found.initial.hex(), pointers)

    def coverage(self) -> dict[SourceLine, bool]:
        """For each line of each file in which a kernel could be run: whether it ran."""
        files = {self._ptx(key[0])[0] for key, number in self._ids.items() if self._counts(number)}
        lines = {line: False for file in files if file for line in file.module.source_lines()}
        for line, ran in self._flagged_lines():
            lines[line] = lines.get(line, False) or ran
        return lines

    def _counts(self, number: int) -> bool:
        code = self._codes[number - 1][1]
        return bool(code.compiled and not code.reason)

    def _flagged_lines(self) -> Iterator[tuple[SourceLine, bool]]:
        for number, (_, code) in enumerate(self._codes, 1):
            if code.compiled and self._counts(number):
                flags = self._flags(number).read_bytes()
                for lines, flag in zip(code.compiled.block_lines, flags, strict=False):
                    yield from ((line, bool(flag)) for line in lines)


def _open_ptx(module: Module) -> tuple[PtxFile | None, Reason | None]:
    found = find_ptx(module)
    if found is None:
        return None, None
    return PtxFile(found.text), other_arch(module.image, found.other) if found.other else None
