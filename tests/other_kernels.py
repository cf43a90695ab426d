"""Builds the programs that launch CUTLASS's and CUB's kernels."""

import shlex

from workshop import ROOT

REAL = ROOT / "tests/real"
CUTLASS_GEMMS = {"sm90": 3, "sm100": 9, "sm121": 6}


def cutlass_program(shop, downloads, target, number):
    headers = downloads.conda("cutlass-4.3.5", "cutlass=4.3.5") / "include"
    return shop.program(
        (REAL / "cutlass.cu").read_text(),
        [f"compute_{target[2:]}a"],
        *("-std=c++17", "-O1", "--expt-relaxed-constexpr", "-w", "-DNDEBUG"),
        *(f"-DTARGET={target[2:]}", f"-DNUMBER={number}", f"-I{headers}"),
    )


def cutlass_command(shop, downloads, target):
    """Returns a command that runs each of the target's GEMMs."""
    programs = (cutlass_program(shop, downloads, target, n) for n in range(CUTLASS_GEMMS[target]))
    return "sh", "-c", " && ".join(shlex.quote(str(each)) for each in programs)


def cub_program(shop, target):
    source = (REAL / "cub.cu").read_text()
    return shop.program(source, [f"compute_{target[2:]}"], "-std=c++17")
