"""Finds the PTX of a module."""

import glob
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.cubin import virtual_arch
from kernelgate.binary.elf import Elf
from kernelgate.binary.ptx import image_of_ptx
from kernelgate.cuda.targets import Image, Target
from kernelgate.errors import CorruptError
from kernelgate.virtual.host.modules import BuiltPtx, Module
from kernelgate.virtual.host.sources import made_cubins
from kernelgate.virtual.host.sources.link_inputs import device_code_in, relocatable_fatbins

_log = logging.getLogger(__name__)
# With -lineinfo, ptxas keeps its input in this section, less the `.loc` lines. A zero byte ends
# each line. A linked cubin has one such section for each file, with a number after this name.
_EMBEDDED = ".nv_debug_ptx_txt"
# Matches the linkage and the name of a function or variable, and what lies between them.
_EXTERNAL = re.compile(
    rb"^[ \t]*\.(weak|visible)(?:\s*+(?:\.\w++|\d++|\([^)]*+\)))*+\s*+([\w$]+)", re.M
)


class FoundPtx(NamedTuple):
    # The module's PTX, or that of each file of a device link.
    texts: Sequence[bytes]
    # Where the PTX was found, for the log.
    origin: str
    # The PTX's own image, if this is not the PTX that the target's cubin was made of.
    other: Image | None = None
    # Returns the same texts with source lines, or none if those cannot be had.
    with_lines: Callable[[], Sequence[bytes]] = tuple


class Rebuilt(NamedTuple):
    """The PTX that a library's own build recipe gives for one of its modules."""

    texts: Sequence[bytes] = ()
    # What would give the PTX, if there are no texts and the library's surroundings tell.
    advice: str = ""


# Compiles a module's source again. If the flag is True, the PTX has source lines.
Rebuild = Callable[[Module, bool], Rebuilt]


@dataclass
class PtxFinder:
    built_ptx: BuiltPtx
    rebuild: Rebuild
    # The advice from `rebuild`, for each module of which some or all of the PTX is missing.
    advice: dict[Module, str] = field(default_factory=dict)

    def find(self, module: Module) -> FoundPtx | None:
        """Returns the best PTX for the module's chosen image, preferring PTX with source lines."""
        found = self._own(module) or _of_other_arch(module)
        if found and module.may_be_linked and (names := _overridden(module, found.texts)):
            _log.info("A file with no PTX overrides the weak %s.", ", ".join(sorted(names)))
            found = None
        origin = found.origin if found else "none, since nothing has kept any"
        _log.info("The PTX for the %s image in %s is %s.", module.image, module.library, origin)
        return found

    def note_cubin(self, cubin: bytes, inputs: Sequence[bytes], target: Target) -> None:
        """Keeps the PTX of a cubin that NVRTC or a link has just made of `inputs`."""
        try:
            made = Module(cubin, "", target)
            # A program may compile for another GPU than the one that it has.
            target = Target(made.built[0].arch)
            codes = (code for each in inputs for code in device_code_in(each))
            parts = self._of_files([Module(code, "", target, self.built_ptx) for code in codes])
            texts = [text for part in parts if part for text in part.texts]
            # LTO-IR has no PTX, but -lineinfo leaves what the link made of it in the cubin.
            if texts and (all(parts) or len(texts) >= len(_embedded(Elf(cubin)))):
                made_cubins.keep(cubin, texts)
        except CorruptError:
            _log.info("The inputs of a cubin could not be read.", exc_info=True)

    def _own(self, module: Module) -> FoundPtx | None:
        image, cubin = module.image, module.cubin
        if image is None:
            return None
        if cubin is None:
            return _kept(module, image) or FoundPtx([module.code], "that image itself")
        own = Image(virtual_arch(cubin), image.suffix, ptx=True)
        # A cubin for `a` or `f` may be made of plain PTX.
        if found := _kept(module, own) or _kept(module, Image(own.arch, "", ptx=True)):
            return found
        if texts := made_cubins.ptx_of(module.code):
            return FoundPtx(texts, "what NVRTC or a link has made that cubin of")
        if text := next(filter(image_of_ptx, _beside_cubin(module)), None):
            return FoundPtx([text], "the file beside that cubin in Triton's cache")

        def with_lines() -> Sequence[bytes]:
            return self.rebuild(module, True).texts

        if own in module.built:
            origin = f"the {own} image, of which that cubin was made"
            return FoundPtx([module.unpack(own)], origin, with_lines=with_lines)
        if found := self._of_device_link(module):
            return found
        if texts := _embedded(cubin):
            origin = "the text that -lineinfo has left in that cubin"
            return FoundPtx(texts, origin, with_lines=with_lines)
        rebuilt = self.rebuild(module, False)
        if rebuilt.texts:
            return FoundPtx(rebuilt.texts, "what its build recipe gives", with_lines=with_lines)
        self.advice.setdefault(module, rebuilt.advice)
        return None

    def _of_files(self, files: Sequence[Module]) -> list[FoundPtx | None]:
        return [self._own(each) for each in files if not each.is_device_runtime]

    def _of_device_link(self, module: Module) -> FoundPtx | None:
        """Returns the PTX of the files that nvlink made this module of, which its library holds."""
        if module.is_bare or not module.may_be_linked or not (library := module.library_elf):
            return None
        fatbins = relocatable_fatbins(library)
        files = [Module(each, module.library, module.target, self.built_ptx) for each in fatbins]
        kernels = {name for each in files for name in each.all_kernels}
        if not kernels.issuperset(module.kernel_names):
            return None
        found = list(filter(None, self._of_files(files)))
        if advice := next(filter(None, map(self.advice.get, files)), ""):
            self.advice[module] = advice

        def with_lines() -> list[bytes]:
            return [text for each in found for text in each.with_lines() or each.texts]

        texts = [text for each in found for text in each.texts]
        return FoundPtx(texts, "that of its -rdc files", with_lines=with_lines) if texts else None


def _overridden(module: Module, texts: Sequence[bytes]) -> set[str]:
    """Returns the names that are only weak in the PTX, and strong in the linked cubin."""
    found = {pair for text in texts for pair in _EXTERNAL.findall(text)}
    weak = {name.decode() for _, name in found if (b"visible", name) not in found}
    return weak & module.strong_symbols


def _of_other_arch(module: Module) -> FoundPtx | None:
    """Returns the newest PTX that is no newer than the cubin, or else the oldest."""
    others = [each for each in module.built if each.ptx]
    if not module.cubin or not others:
        return None
    arch = virtual_arch(module.cubin)
    other = min(others, key=lambda each: (each.arch > arch, abs(each.arch - arch)))
    origin = f"the {other} image, which is another program: that cubin's own PTX was not kept"
    return FoundPtx([module.unpack(other)], origin, other)


def _kept(module: Module, image: Image) -> FoundPtx | None:
    texts, with_lines = module.kept_ptx(image), partial(module.kept_ptx, image, with_lines=True)
    return FoundPtx(texts, "what the build has kept", with_lines=with_lines) if texts else None


def _embedded(cubin: Elf) -> list[bytes]:
    sections = (each for each in cubin.sections if cubin.is_named(each, _EMBEDDED))
    return list(filter(image_of_ptx, (cubin.contents(s).replace(b"\0", b"\n") for s in sections)))


def _beside_cubin(module: Module) -> Iterator[bytes]:
    """Yields the PTX that lies beside this cubin in Triton's cache.

    Triton keeps each kernel's cubin and PTX in one folder.
    """
    home = os.environ.get("TRITON_HOME") or os.path.expanduser("~")
    cache = Path(module.triton_cache or Path(home, ".triton", "cache"))
    names = module.kernel_names if module.is_bare else []
    for file in cache.glob(f"*/{glob.escape(names[0])}.ptx") if len(names) == 1 else ():
        twin = file.with_suffix(".cubin")
        if twin.is_file() and twin.read_bytes().startswith(module.code):
            yield file.read_bytes()
