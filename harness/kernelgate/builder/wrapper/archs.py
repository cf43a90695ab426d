"""Works out which images nvcc's arch options ask for, and which of those a target needs."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernelgate.cuda.targets import Image, Target

_QUOTES = re.compile(r"""["'\\\[\]]""")


class Code(NamedTuple):
    """One output of nvcc for a source file, such as `sm_90`, `compute_90` or `lto_90`."""

    name: str
    # The virtual arch that the output is made from.
    virtual: str

    @property
    def image(self) -> Image:
        """The image that the output is, or that a device link makes of LTO code."""
        image = Image.parse(self.name.replace("lto_", "sm_"))
        assert image
        return image

    @property
    def flag(self) -> str:
        return f"-gencode=arch={self.virtual},code={self.name}"


def _codes(virtual: str, names: str) -> list[Code] | None:
    listed = _QUOTES.sub("", names).split(",")
    if not all(re.fullmatch(r"(sm|compute|lto)_\d+[af]?", name) for name in (virtual, *listed)):
        return None
    return [Code(name, virtual) for name in listed]


def of_gencodes(values: Sequence[str]) -> list[Code] | None:
    """Returns the outputs that these values of `-gencode` name, or None if one is not known."""
    found = []
    for value in values:
        match = re.fullmatch(r"arch=(compute_\w+),code=(.+)", _QUOTES.sub("", value))
        if not match or not (codes := _codes(match[1], match[2])):
            return None
        found += codes
    return found


def of_arch(arch: str, codes: Sequence[str], supported: Collection[int]) -> list[Code] | None:
    """Returns the outputs of `-arch` with these values of `-code`, or None if one is not known.

    `supported` holds the archs that nvcc can compile for.
    """
    if codes:
        return _codes(arch, ",".join(codes))
    if arch in ("all", "all-major") and supported:
        majors = [each for each in supported if each % 10 == 0 or each == min(supported)]
        real = sorted(supported if arch == "all" else majors)
        newest = f"compute_{max(majors)}"
        return [*(Code(f"sm_{n}", f"compute_{n}") for n in real), Code(newest, newest)]
    if not (image := Image.parse(arch)):
        return None
    own, plain = str(Image(image.arch, image.suffix, ptx=True)), f"compute_{image.arch}"
    # `-arch=sm_90a` makes the plain PTX too.
    implied = [] if image.ptx else [Code(own, own), Code(plain, plain)]
    return list(dict.fromkeys([Code(arch, own), *implied]))


def needed(codes: Sequence[Code], target: Target, is_for_device_link: bool) -> list[Code]:
    """Returns the one output that `target` would choose, or the last if it can use none.

    One must stay, because with no flag at all nvcc makes PTX that runs anywhere. A device link and
    its objects keep all outputs of that arch, since each may name them in another form.
    """
    image = target.choose(code.image for code in codes) or codes[-1].image
    if is_for_device_link:
        return list(dict.fromkeys(code for code in codes if code.image.arch == image.arch))
    return [code for code in codes if code.image == image][-1:]
