"""Finds the PTX of a module."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.cubin import virtual_arch
from kernelgate.binary.ptx import image_of_ptx
from kernelgate.cuda.targets import Image
from kernelgate.virtual.host.modules import Module

# With -lineinfo, ptxas keeps its input in this section, less the `.loc` lines. A zero byte ends
# each line.
_EMBEDDED = ".nv_debug_ptx_txt"


class FoundPtx(NamedTuple):
    text: bytes
    # The PTX's own image, if this is not the PTX that the target's cubin was made of.
    other: Image | None = None


def find_ptx(module: Module) -> FoundPtx | None:
    """Returns the best PTX for the module's chosen image, preferring PTX with source lines."""
    image, cubin = module.image, module.cubin
    if image is None or cubin is None:
        return FoundPtx(module.ptx_image) if image else None
    own = Image(virtual_arch(cubin), image.suffix, ptx=True)
    built = {image_of_ptx(text): text for text in module.built_ptx}
    # A cubin for `a` or `f` may be made of plain PTX.
    if text := built.get(own) or built.get(Image(own.arch, "", ptx=True)):
        return FoundPtx(text)
    if own in module.built:
        return FoundPtx(module.unpack(own))
    for text in (*_beside_cubin(module), cubin.contents_of(_EMBEDDED).replace(b"\0", b"\n")):
        if image_of_ptx(text):
            return FoundPtx(text)
    # Fall back on the newest PTX that is no newer than the cubin, or else on the oldest.
    others = [each for each in module.built if each.ptx]
    other = min(others, key=lambda o: (o.arch > own.arch, abs(o.arch - own.arch)), default=None)
    return FoundPtx(module.unpack(other), other) if other else None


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
