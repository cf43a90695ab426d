"""Finds the PTX of a module."""

import glob
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.cubin import virtual_arch
from kernelgate.binary.ptx import image_of_ptx
from kernelgate.cuda.targets import Image
from kernelgate.virtual.host.modules import Module

_log = logging.getLogger(__name__)
# With -lineinfo, ptxas keeps its input in this section, less the `.loc` lines. A zero byte ends
# each line.
_EMBEDDED = ".nv_debug_ptx_txt"


class FoundPtx(NamedTuple):
    text: bytes
    # Where the PTX was found, for the log.
    origin: str
    # The PTX's own image, if this is not the PTX that the target's cubin was made of.
    other: Image | None = None


def find_ptx(module: Module) -> FoundPtx | None:
    """Returns the best PTX for the module's chosen image, preferring PTX with source lines."""
    found = _search(module)
    origin = found.origin if found else "none, since neither the build nor the library has kept any"
    _log.info("The PTX for the %s image in %s is %s.", module.image, module.library, origin)
    return found


def _search(module: Module) -> FoundPtx | None:
    image, cubin = module.image, module.cubin
    if image is None or cubin is None:
        return FoundPtx(module.ptx_image, "that image itself") if image else None
    own = Image(virtual_arch(cubin), image.suffix, ptx=True)
    built = {image_of_ptx(text): text for text in module.built_ptx}
    # A cubin for `a` or `f` may be made of plain PTX.
    if text := built.get(own) or built.get(Image(own.arch, "", ptx=True)):
        return FoundPtx(text, "what the build has kept of that cubin")
    if own in module.built:
        return FoundPtx(module.unpack(own), f"the {own} image, of which that cubin was made")
    if text := next(filter(image_of_ptx, _beside_cubin(module)), None):
        return FoundPtx(text, "the file beside that cubin in Triton's cache")
    if image_of_ptx(text := cubin.contents_of(_EMBEDDED).replace(b"\0", b"\n")):
        return FoundPtx(text, "the text that -lineinfo has left in that cubin")
    # Fall back on the newest PTX that is no newer than the cubin, or else on the oldest.
    others = [each for each in module.built if each.ptx]
    other = min(others, key=lambda o: (o.arch > own.arch, abs(o.arch - own.arch)), default=None)
    if other is None:
        return None
    origin = f"the {other} image, which is another program: that cubin's own PTX was not kept"
    return FoundPtx(module.unpack(other), origin, other)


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
