"""Which driver has which CUDA, PTX and functions, and what a manylinux tag promises."""

import json
import re
import tomllib
from functools import cache
from pathlib import Path

Version = tuple[int, ...]

_DATA = Path(__file__).parents[1] / "data"
_TABLES = tomllib.loads((_DATA / "versions.toml").read_text())


def parse(text: str) -> Version:
    """Returns the numbers in a version such as `GLIBC_2.28` or `535.104.05`."""
    return tuple(map(int, re.findall(r"\d{1,9}", text)))


def show(version: Version) -> str:
    return ".".join(map(str, version))


def driver_for_cuda(release: Version) -> int | None:
    """Returns the minimum driver for a CUDA release.

    A major version alone gives that major's first driver, since a runtime or cubin works on any
    driver of its major. None, from this module's lookups of a driver, CUDA release or GLIBCXX
    version, means newer than the tables. For a driver, that is newer than `NEWEST_DRIVER`.
    """
    rows = _TABLES["cuda"].items()
    return min((row["driver"] for name, row in rows if parse(name) >= release), default=None)


@cache
def driver_for_ptx(version: Version) -> int | None:
    rows = _TABLES["cuda"].values()
    return min((row["driver"] for row in rows if parse(row["ptx"]) >= version), default=None)


def cuda_for_compression(codec: str) -> Version:
    return parse(_TABLES["compression"].get(codec, ""))


@cache
def driver_functions() -> dict[str, Version]:
    """Returns the CUDA release that added each symbol of the driver, in the order of releases."""
    table = json.loads((_DATA / "driver_functions.json").read_text())
    return {name: parse(release) for release, names in table.items() for name in names}


def cuda_for_function(symbol: str) -> Version | None:
    """Returns the CUDA release that added a driver function, or `OLDEST_CUDA` for an older one."""
    name = symbol.removesuffix("_ptsz").removesuffix("_ptds")
    release = driver_functions().get(name) or driver_functions().get(re.sub(r"_v\d$", "", name))
    return release and max(release, OLDEST_CUDA)


def glibcxx_for_cxxabi(version: Version) -> Version | None:
    return parse(_TABLES["cxxabi"].get(show(version), "")) or None


def glibc_of_tag(platform: str) -> Version | None:
    match = re.match(r"manylinux_(\d+_\d+)_", platform)
    return (
        parse(match[1] if match else _TABLES["manylinux"].get(platform.split("_")[0], "")) or None
    )


def glibcxx_with(glibc: Version, machine: str = "") -> Version:
    rows = (_TABLES["glibcxx"] | _TABLES.get(f"glibcxx-{machine}", {})).items()
    return max((parse(allowed) for tag, allowed in rows if parse(tag) <= glibc), default=())


OLDEST_CUDA = min(map(parse, _TABLES["cuda"]))
NEWEST_DRIVER: int = max(row["driver"] for row in _TABLES["cuda"].values())
NEWEST_GLIBCXX = max(map(parse, _TABLES["cxxabi"].values()))
