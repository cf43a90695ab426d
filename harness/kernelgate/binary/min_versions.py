"""Finds a library's minimum versions of glibc, libstdc++, driver, CUDA, Python and torch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kernelgate.binary import families
from kernelgate.binary.fatbin import Entry
from kernelgate.binary.kernels import unpack
from kernelgate.binary.package import Binary, Package, is_torch
from kernelgate.cuda import versions
from kernelgate.cuda.targets import Target
from kernelgate.cuda.versions import Version

# glibc gives this symbol version a feature's name in place of a number.
_NAMED_VERSIONS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


@dataclass(frozen=True)
class Need:
    version: Version
    # The symbol or library that sets this minimum version.
    cause: str
    # Whether the real minimum is newer than kernelgate's tables, whose last entry is `version`.
    or_beyond: bool = False

    def __lt__(self, other: "Need") -> bool:
        return self._rank < other._rank

    @property
    def _rank(self) -> tuple[Version, bool, str]:
        return self.version, self.or_beyond, self.cause

    @property
    def shown(self) -> str:
        return ("newer than " if self.or_beyond else "") + versions.show(self.version)

    def is_met_by(self, version: Version) -> bool | None:
        """Returns whether `version` is new enough, or None if both are newer than the tables."""
        if self.or_beyond:
            return None if version > self.version else False
        return version >= self.version


def _versioned(binary: Binary, prefix: str) -> list[Need]:
    """Returns the minimum versions set by the symbol versions that start with `prefix`.

    The dynamic linker insists on every listed version, even one that no symbol uses.
    """
    numbers = {
        name: versions.parse(match[1])
        for name in binary.elf.required_versions
        if (match := re.fullmatch(rf"{prefix}_([\d.]+)", _NAMED_VERSIONS.get(name, name)))
    }
    users = [symbol for symbol in binary.elf.imports if symbol.version in numbers]
    unused = numbers.keys() - {symbol.version for symbol in users}
    needs = [Need(numbers[symbol.version], symbol.name) for symbol in users]
    return needs + [Need(numbers[name], name) for name in unused]


def glibc_needs(binary: Binary) -> list[Need]:
    return _versioned(binary, "GLIBC")


def libstdcxx_needs(binary: Binary) -> list[Need]:
    """Returns the minimum libstdc++ versions, with CXXABI versions converted to GLIBCXX ones."""
    needs = _versioned(binary, "GLIBCXX")
    for need in _versioned(binary, "CXXABI"):
        first = versions.glibcxx_for_cxxabi(need.version)
        needs.append(Need(first or versions.NEWEST_GLIBCXX, need.cause, first is None))
    return needs


def runtime_needs(binary: Binary) -> list[Need]:
    majors = ((families.cuda_major(name), name) for name in binary.elf.dynamic.needed)
    return [Need((major,), name) for major, name in majors if major]


def _driver(first: int | None, cause: str) -> Need:
    return Need((first or versions.NEWEST_DRIVER,), cause, first is None)


def driver_needs(binary: Binary, target: Target) -> list[Need]:
    """Returns the minimum driver versions that a library needs on `target`.

    They come from its CUDA runtime, from the driver functions that it links, and from the
    compression of the target's device code.
    """
    releases: dict[str, Version | None] = {n.cause: n.version for n in runtime_needs(binary)}
    links_driver = "libcuda.so.1" in binary.elf.dynamic.needed
    for symbol in binary.elf.imports:
        if families.driver_library(symbol.name) == "libcuda.so.1":
            release = versions.cuda_for_function(symbol.name)
            # cuFile and the like name their functions as the driver does, but version them.
            if release > versions.OLDEST_CUDA if release else links_driver and not symbol.version:
                releases[symbol.name] = release
    for codec in {entry.codec for entry in _chosen(binary, target)}:
        if release := versions.cuda_for_compression(codec):
            releases[f"device code compressed with {codec}"] = release
    return [
        _driver(versions.driver_for_cuda(release) if release else None, cause)
        for cause, release in releases.items()
    ]


def ptx_needs(binary: Binary, target: Target) -> list[Need]:
    """Returns the minimum driver for the newest PTX that the driver would have to compile.

    PTX with no kernel is never compiled, and so does not count.
    """
    chosen = [entry for entry in _chosen(binary, target) if entry.image and entry.image.ptx]
    for entry in sorted(chosen, key=lambda e: (e.ptx_version, -e.unpacked_size), reverse=True):
        if b".entry" in unpack(binary.elf, entry):
            return [driver_for_ptx(entry.ptx_version)]
    return []


def driver_for_ptx(version: Version) -> Need:
    return _driver(versions.driver_for_ptx(version), f"PTX {versions.show(version)}")


def _chosen(binary: Binary, target: Target) -> list[Entry]:
    return list(filter(None, (container.choose(target) for container in binary.containers)))


def python_needs(binary: Binary) -> Iterator[Need]:
    """Yields the Python version that added each imported Python symbol to the stable ABI.

    A symbol outside the stable ABI has the empty version.
    """
    import abi3info  # Loading abi3info is slow, and many libraries use no Python.
    from abi3info.models import Symbol

    for symbol in binary.elf.imports:
        if families.is_python_symbol(symbol.name):
            key = Symbol(symbol.name)
            known = abi3info.FUNCTIONS.get(key) or abi3info.DATAS.get(key)
            yield Need((known.added.major, known.added.minor) if known else (), symbol.name)


def unstable_torch_symbols(binary: Binary) -> list[str]:
    """Returns the imported torch symbols outside torch's stable ABI, which is only C functions."""
    names = (symbol.name for symbol in binary.elf.imports)
    return [n for n in names if families.is_torch_symbol(n) and not re.match("(aoti_)?torch_", n)]


def claimed_glibc(package: Package) -> Version | None:
    return min(
        filter(None, (versions.glibc_of_tag(t.platform) for t in package.tags)), default=None
    )


def claimed_cuda(package: Package) -> str:
    """Returns the CUDA major that a package claims, or the empty string.

    The claim comes from a version such as 1.0+cu128, or from the required NVIDIA packages.
    """
    names = " ".join(r.name for r in package.requires if r.name.startswith("nvidia"))
    match = re.search(r"\+.*cu(?:da)?(1\d)", package.name) or re.search(r"-cu(1\d)\b", names)
    return match[1] if match else ""


def claimed_torch(package: Package, at_hand: str = "") -> str:
    """Returns the torch versions that a package claims to support, as a specifier.

    The claim comes from its requirement on torch, or from a version such as 1.0+cu12torch2.8. Where
    that version can be read in two ways, the torch version `at_hand` decides.
    """
    specifiers = [str(r.specifier) for r in package.requires if is_torch(r) and r.specifier]
    local = re.search(r"\+.*(?:torch|pt)(\d)\.?(\d+)", package.name)
    if local is None:
        return ",".join(specifiers)
    major, digits = local[1], local[2]
    # Without dots, 2141 is 2.14.1 and 271 is 2.7.1, but 211 is 2.11 or 2.1.1.
    minors = [digits] if "." in local[0].rpartition("t")[2] else [digits[:2], digits[:1]]
    usual = next((each for each in minors if int(each) < 20), minors[0])
    minor = next((each for each in minors if at_hand.startswith(f"{major}.{each}.")), usual)
    return ",".join([*specifiers, f"=={major}.{minor}.*"])


def claimed_python(package: Package) -> str:
    return ", ".join(sorted({f"{tag.interpreter}-{tag.abi}" for tag in package.tags}))
