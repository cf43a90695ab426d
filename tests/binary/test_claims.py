from pathlib import Path

import pytest

from kernelgate.binary.min_versions import claimed_torch
from kernelgate.binary.package import Package


@pytest.mark.parametrize(
    ("local", "at_hand", "release"),
    [
        ("torch2141cu130", "", "2.14"),
        ("cu12torch2.8cxx11abiTRUE", "", "2.8"),
        ("cu130torch2.10", "2.1.0", "2.10"),
        ("pt271cu126", "", "2.7"),
        ("pt28cu128", "", "2.8"),
        ("pt113cu117", "", "1.13"),
        ("torch2110", "", "2.11"),
        ("torch211", "2.14.1", "2.11"),
        ("torch211", "2.1.1", "2.1"),
    ],
)
def test_the_torch_in_a_local_version(local, at_hand, release):
    package = Package(Path(), Path(), {}, (), (), f"tiny 1.0+{local}")
    assert claimed_torch(package, at_hand) == f"=={release}.*"
