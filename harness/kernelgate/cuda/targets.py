"""Targets (GPUs) and images (compiled code), with the one set of rules for which runs where."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from kernelgate.errors import CannotCheckError, InputError

_GPUS = tomllib.loads((Path(__file__).parents[1] / "data" / "gpus.toml").read_text())
_TEGRA = {int(name[2:]) for name, row in _GPUS.items() if row.get("tegra")}


@dataclass(frozen=True)
class Image:
    """One compiled form of a source file: a cubin (`sm_90a`) or PTX (`compute_90`)."""

    arch: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", name)
        return cls(int(match[2]), match[3], match[1] == "compute") if match else None

    def __str__(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.arch}{self.suffix}"


@dataclass(frozen=True)
class Chip:
    """The resources of a target's chip. `data/gpus.toml` explains each field."""

    shared: int
    threads: int
    blocks: int
    like: str
    sms: int
    gib: int


@dataclass(frozen=True, order=True)
class Target:
    """A GPU, by its compute capability: 90 is SM90."""

    arch: int

    @classmethod
    def parse(cls, spelling: object) -> Self:
        """Parses a target that is spelt like `sm90`, `sm_90`, `SM90`, `90` or `9.0`."""
        text = str(spelling).strip().lower()
        match = re.fullmatch(r"(?:sm|compute)?[_ -]?(\d{1,2})\.?(\d)([af]?(?:\+ptx)?)", text)
        if match and _is_newer(int(match[1] + match[2])):
            raise CannotCheckError(
                f"{spelling!r} is newer than the GPUs that this kernelgate knows. Upgrade "
                f"kernelgate, or correct the target. {_nearest(text)}"
            )
        if not match or f"sm{match[1]}{match[2]}" not in _GPUS:
            raise InputError(f"Unknown target {spelling!r}. {_nearest(text)}")
        target = cls(int(match[1] + match[2]))
        if suffix := match[3].replace("ptx", "PTX"):
            raise InputError(
                f"{spelling!r} names an image, and a target is a GPU. Use {target}, and put "
                f'arch = "{target.capability}{suffix}" under [target.{target}] in a matrix file.'
            )
        return target

    @classmethod
    def parse_all(cls, spellings: Iterable[str]) -> tuple[Self, ...]:
        """Parses targets from strings that may each list several: `sm90,sm100` or `9.0 10.0`."""
        joined = (re.sub(r"(?i)\b(sm|compute)\s+", r"\1", str(each)) for each in spellings)
        words = [word for each in joined for word in re.findall(r"[^,;\s]+", each) or [each]]
        return tuple(dict.fromkeys(map(cls.parse, words)))

    def __str__(self) -> str:
        return f"sm{self.arch}"

    @property
    def capability(self) -> str:
        return f"{self.arch // 10}.{self.arch % 10}"

    @property
    def first_cuda(self) -> str:
        return str(_GPUS[str(self)]["cuda"])

    @property
    def host(self) -> str:
        """The only CPU architecture that this GPU ships with, or the empty string."""
        return str(_GPUS[str(self)].get("host", ""))

    @property
    def chip(self) -> Chip:
        return Chip(**{field.name: _GPUS[str(self)][field.name] for field in fields(Chip)})

    @property
    def has_clusters(self) -> bool:
        return self.arch >= 90

    @property
    def reserved_shared(self) -> int:
        """The bytes of a multiprocessor's shared memory that the driver keeps for each block."""
        return 1024 if self.arch >= 80 else 0

    def runs(self, image: Image) -> bool:
        if image.arch == self.arch:
            return True
        if image.suffix == "a" or image.arch > self.arch:
            return False
        if image.ptx and not image.suffix:
            return True
        return image.arch // 10 == self.arch // 10 and not {image.arch, self.arch} & _TEGRA

    def choose(self, images: Iterable[Image]) -> Image | None:
        """Returns the image that the driver would pick from one container, if any runs.

        The driver prefers a cubin, then the nearest arch, then the suffix `a`, then `f`.
        """
        return max(
            filter(self.runs, images),
            key=lambda image: (not image.ptx, image.arch, image.suffix == "a", image.suffix == "f"),
            default=None,
        )


def products(target: str) -> str:
    """Returns the best-known GPUs of a target, given its name in a report, or the empty string."""
    return str(_GPUS.get(target, {}).get("gpus", ""))


def _is_newer(arch: int) -> bool:
    """Returns whether `arch` is of a later generation than any in `data/gpus.toml`.

    A number of 200 or more is taken for a product's name or a typing error.
    """
    return max(int(name[2:]) for name in _GPUS) // 10 < arch // 10 < 20


def _nearest(text: str) -> str:
    """Returns advice for an unknown target: the nearest known one, and the list of all.

    A nearest target is named only if `text` looks like a compute capability, since a product's
    number says nothing about its arch.
    """
    digits = re.fullmatch(r"(?:sm|compute)?[_ -]?(\d{2,3})\d?", text.replace(".", ""))
    distances = {name: abs(int(name[2:]) - int(digits[1])) for name in _GPUS if digits}
    near = sorted(filter(lambda name: distances[name] < 3, distances), key=distances.__getitem__)
    return (f"Did you mean {near[0]}? " if near else "") + f"Use one of: {', '.join(_GPUS)}."


DEFAULT_TARGETS = (Target(90), Target(100), Target(121))
