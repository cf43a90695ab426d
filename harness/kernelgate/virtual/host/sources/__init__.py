"""Finds the PTX of a module."""

import glob
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.cubin import virtual_arch
from kernelgate.binary.elf import Elf
from kernelgate.binary.ptx import image_of_ptx
from kernelgate.cuda.targets import Image
from kernelgate.virtual.host.modules import Module

_log = logging.getLogger(__name__)
# With -lineinfo, ptxas keeps its input in this section, less the `.loc` lines. A zero byte ends
# each line. A linked cubin has one such section for each file, with a number after this name.
_EMBEDDED = ".nv_debug_ptx_txt"


class FoundPtx(NamedTuple):
    # The module's PTX, or that of each file of a device link.
    texts: Sequence[bytes]
    # Where the PTX was found, for the log.
    origin: str
    # The PTX's own image, if this is not the PTX that the target's cubin was made of.
    other: Image | None = None
    # Returns the same texts with source lines, or none if those cannot be had.
    with_lines: Callable[[], Sequence[bytes]] = tuple


def find_ptx(module: Module) -> FoundPtx | None:
    """Returns the best PTX for the module's chosen image, preferring PTX with source lines."""
    found = _search(module)
    origin = found.origin if found else "none, since neither the build nor the library has kept any"
    _log.info("The PTX for the %s image in %s is %s.", module.image, module.library, origin)
    return found


def _search(module: Module) -> FoundPtx | None:
    image, cubin = module.image, module.cubin
    if image is None:
        return None
    if cubin is None:
        return _kept(module, image) or FoundPtx([module.code], "that image itself")
    own = Image(virtual_arch(cubin), image.suffix, ptx=True)
    # A cubin for `a` or `f` may be made of plain PTX.
    if found := _kept(module, own) or _kept(module, Image(own.arch, "", ptx=True)):
        return found
    if own in module.built:
        return FoundPtx([module.unpack(own)], f"the {own} image, of which that cubin was made")
    if text := next(filter(image_of_ptx, _beside_cubin(module)), None):
        return FoundPtx([text], "the file beside that cubin in Triton's cache")
    if texts := list(filter(image_of_ptx, _embedded(cubin))):
        return FoundPtx(texts, "the text that -lineinfo has left in that cubin")
    # Fall back on the newest PTX that is no newer than the cubin, or else on the oldest.
    others = [each for each in module.built if each.ptx]
    other = min(others, key=lambda o: (o.arch > own.arch, abs(o.arch - own.arch)), default=None)
    if other is None:
        return None
    origin = f"the {other} image, which is another program: that cubin's own PTX was not kept"
    return FoundPtx([module.unpack(other)], origin, other)


def _kept(module: Module, image: Image) -> FoundPtx | None:
    texts, with_lines = module.kept_ptx(image), partial(module.kept_ptx, image, with_lines=True)
    return FoundPtx(texts, "what the build has kept", with_lines=with_lines) if texts else None


def _embedded(cubin: Elf) -> Iterator[bytes]:
    for section in cubin.sections:
        if cubin.is_named(section, _EMBEDDED):
            yield cubin.contents(section).replace(b"\0", b"\n")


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
