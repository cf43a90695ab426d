"""Dates each driver function, from the toolkit's `cudaTypedefs.h` and its like.

Usage: python scripts/driver_functions.py PATH/TO/include/*Typedefs.h
"""

import json
import re
import sys
from pathlib import Path

import kernelgate

FILE = Path(kernelgate.__file__).parent / "data" / "driver_functions.json"


def first_releases(header: str) -> dict[str, list[str]]:
    """CUDA release -> the symbols that came with it. A function's second typedef is its `_v2`."""
    versions: dict[str, set[int]] = {}
    for name, version in re.findall(r"\*PFN_(cu\w+?)_v(\d{4,5})(?:_pt[sd][zs])?\)", header):
        versions.setdefault(name, set()).add(int(version))
    releases: dict[int, list[str]] = {}
    for name, numbers in sorted(versions.items()):
        # 7000 marks the per-thread form of an older function, and is no new version of it.
        distinct = sorted(numbers - {7000} or numbers)
        for position, number in enumerate(distinct, 1):
            symbol = f"{name}_v{position}" if position > 1 else name
            releases.setdefault(number, []).append(symbol)
    return {f"{n // 1000}.{n % 1000 // 10}": releases[n] for n in sorted(releases)}


if __name__ == "__main__":
    table = first_releases("".join(Path(name).read_text() for name in sys.argv[1:]))
    rows = ",\n".join(f' "{release}": {json.dumps(names)}' for release, names in table.items())
    FILE.write_text(f"{{\n{rows}\n}}\n")
