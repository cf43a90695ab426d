"""Tries kernelgate's hooks on the installed torch. `kernelgate doctor` runs this on a virtual GPU.

Each problem is appended to the file that the argument names, as a JSON list of a `Feature`'s name
and a clause. So a crash in a later trial loses nothing.
"""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Iterator

import torch

from .protocol.link import library
from .torch_internals import DECLARED, Feature

# torch's allocator rounds this many bytes up, so the tensor's bounds differ from its block's.
_ODD_SIZE = 100


def _problems() -> Iterator[tuple[Feature, str]]:
    missing = [name for name in DECLARED if not name.exists()]
    for name in missing:
        yield name.feature, f"torch lacks {name}"
    # Without these features no hook is installed, so the later trials would show nothing.
    if any(name.feature in (Feature.OPS, Feature.VIRTUAL_GPU) for name in missing):
        return

    library.kernelgate_missing_pluggable_symbol.restype = ctypes.c_char_p
    if symbol := library.kernelgate_missing_pluggable_symbol():
        yield Feature.PLUGGABLE, f"torch lacks {symbol.decode()}"

    tensor = torch.ones(_ODD_SIZE, dtype=torch.uint8, device="cuda")
    if (total := tensor.sum().item()) != _ODD_SIZE:
        yield Feature.VIRTUAL_GPU, f"torch adds {_ODD_SIZE} ones up to {total}"

    library.kernelgate_allocator_failure.restype = ctypes.c_char_p
    library.kernelgate_allocator_failure.argtypes = [ctypes.c_uint64, ctypes.c_uint64]
    if failure := library.kernelgate_allocator_failure(tensor.data_ptr(), _ODD_SIZE):
        yield Feature.BOUNDS, f"torch's allocator cannot be hooked ({failure.decode()})"


def main(results: str) -> None:
    with open(results, "a", buffering=1) as file:
        for feature, clause in _problems():
            print(json.dumps([feature.name, clause]), file=file)


if __name__ == "__main__":
    main(sys.argv[1])
