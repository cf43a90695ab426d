"""Finds the programs of an installed CUDA toolkit."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path


def system_programs(name: str) -> Iterator[Path]:
    """Yields each copy of a program outside pip's packages, in the order in which builds look."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [f"{home}/bin/{name}" for home in homes if home]
    for place in (*places, name, f"/usr/local/cuda/bin/{name}"):
        if found := shutil.which(place):
            yield Path(found).absolute()
