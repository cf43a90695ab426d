"""Keeps the PTX of each cubin that NVRTC or a link has made while a command ran.

The PTX is kept in the cache under the cubin's digest, so a cubin that the program has stored runs
in later sessions too.
"""

import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelgate.cuda.toolkits import system_programs
from kernelgate.support.cache import has_grown
from kernelgate.support.files import cache_dir, load, store


def _entry(cubin: bytes) -> Path:
    # A fatbin pads the cubins in it with zeros.
    name = hashlib.sha256(cubin.rstrip(b"\0")).hexdigest()
    return cache_dir("objects") / f"{name}.made"


def keep(cubin: bytes, texts: Sequence[bytes]) -> None:
    store(_entry(cubin), msgspec.msgpack.encode(texts))
    has_grown()


def ptx_of(cubin: bytes) -> list[bytes]:
    data = load(_entry(cubin))
    return msgspec.msgpack.decode(data, type=list[bytes]) if data else []


def find_nvjitlink() -> str:
    """Returns the path of the nvJitLink that stands in for the driver's linker, or else ""."""
    name = "libnvJitLink.so.*"
    in_packages = (f for site in sys.path for f in Path(site).glob(f"nvidia/*/lib/{name}"))
    homes = (nvcc.resolve().parents[1] for nvcc in system_programs("nvcc"))
    in_toolkits = (file for home in homes for file in home.glob(f"lib*/{name}"))
    newest = max([*in_packages, *in_toolkits], key=lambda file: file.name, default=None)
    return os.path.abspath(newest) if newest else ""
