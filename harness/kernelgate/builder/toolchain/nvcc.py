"""Finds an nvcc that works."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.binary.torch import Torch
from kernelgate.builder.toolchain.compilers import host_compiler, run_tool
from kernelgate.builder.toolchain.cuda_home import LAYOUT, assemble
from kernelgate.builder.wrapper import fast, shims
from kernelgate.cuda.toolkits import system_programs
from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest, program_digest

_log = logging.getLogger(__name__)

_TRIAL = "#include <cuda_runtime.h>\n__global__ void k(int* p) { *p = 0; }\n"


@dataclass(frozen=True)
class Toolchain:
    home: Path
    # nvcc's version, such as "13.0.88".
    version: str
    # Both compilers in words, such as "nvcc 13.0.88 (pip), c++ (Debian 12.2.0) 12.2.0".
    description: str
    archs: frozenset[int]

    @cached_property
    def fast_way(self) -> str:
        """The way in which this nvcc can leave out device code: `host`, `syntax`, or empty if none.

        `builder/wrapper/fast.py` describes the two ways.
        """
        wanted = os.environ.get("KERNELGATE_FAST", "")
        if wanted not in ("", "syntax"):
            raise InputError(f"KERNELGATE_FAST is {wanted!r}. Unset it, or set it to syntax.")
        if self.version.rpartition(".")[0] in fast.TESTED and not wanted:
            return "host"
        options = run_tool([str(self.home / "bin/nvcc"), "--help"], "nvcc does not run")
        return "syntax" if fast.SYNTAX_ONLY in options else ""


def find_toolchain(torch: Torch) -> Toolchain:
    """Returns the first nvcc toolchain that has torch's CUDA major and passes a trial build."""
    compiler = host_compiler()
    problems = []
    for nvcc in dict.fromkeys(_candidates(torch)):
        try:
            return _prepare(nvcc, torch, compiler)
        except CannotCheckError as error:
            _log.info("%s is not used: it %s", nvcc, error)
            problems.append(f" {nvcc} {error}.")
    remedy = (
        f"pip install 'cuda-toolkit[nvcc,cccl]=={torch.cuda}.*'"
        if (torch.cuda_major or 0) >= 13
        else f"install the CUDA {torch.cuda} toolkit and set CUDA_HOME"
    )
    raise CannotCheckError(
        f"No working nvcc for torch {torch.version}.{''.join(problems)} To get one, {remedy}."
    )


def completed_toolkit(torch: Torch) -> Path | None:
    """Returns a complete CUDA_HOME for the nvcc that a program would find first.

    Returns None if there is no nvcc, or if that nvcc does not work with torch.
    """
    nvcc = next(_candidates(torch), None)
    try:
        return _prepare(nvcc, torch, host_compiler()).home if nvcc else None
    except CannotCheckError as error:
        _log.info("the command gets no CUDA toolkit around %s: %s", nvcc, error)
        return None


def _candidates(torch: Torch) -> Iterator[Path]:
    if chosen := os.environ.get("KERNELGATE_NVCC"):
        yield Path(chosen).absolute()
        return
    yield from system_programs("nvcc")
    for site in (torch.site, *map(Path, sys.path)):
        yield from site.absolute().glob(f"nvidia/cu{torch.cuda_major}/bin/nvcc")


def _prepare(nvcc: Path, torch: Torch, compiler: str) -> Toolchain:
    version = re.search(r"V((\d+)\.\d+\.\d+)", run_tool([str(nvcc), "--version"], "does not run"))
    if not version or int(version[2]) != torch.cuda_major:
        found = f"is CUDA {version[1]}" if version else "gives no version"
        raise CannotCheckError(f"{found}, and torch needs CUDA {torch.cuda_major}")
    # The nvcc on PATH may be a script. A dry run says where the real nvcc is.
    steps = run_tool([str(nvcc), "--dryrun", "-ccbin", compiler, "-c", "k.cu"], "does not run")
    here = re.search(r"^#\$ _HERE_=(.*)$", steps, re.M)
    real = (Path(here[1]) / "nvcc" if here else nvcc).resolve()
    host = run_tool([compiler, "--version"], f"cannot run {compiler}").partition("\n")[0]
    parts = (real, real.with_name("ptxas"), real.parents[1] / "nvvm/bin/cicc")
    contents = [program_digest(part) for part in parts if part.exists()]
    inputs = {
        "nvcc": (real, contents, version[1]),
        "the host compiler": host,
        "torch": torch,
        "kernelgate": (shims.NVCC, LAYOUT),
    }

    def fill(home: Path) -> None:
        assemble(home, real, torch)
        (home / "trial.cu").write_text(_TRIAL)
        flags = ["-ccbin", compiler, "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-lcudart"]
        trial = [str(home / "trial.cu"), "-o", str(home / "trial.so")]
        run_tool([str(home / "bin/nvcc"), *flags, *trial], "fails a trial build")

    home = kept_folder(cache_dir("toolchains") / digest(inputs), fill, "the CUDA toolkit", inputs)
    archs = re.findall(r"sm_(\d+)", run_tool([str(nvcc), "--list-gpu-code"], "lists no GPU"))
    kind = "pip" if real.match("nvidia/*/bin/nvcc") else "system"
    description = f"nvcc {version[1]} ({kind}), {host}"
    _log.info("the toolchain is %s, from %s", description, real)
    return Toolchain(home, version[1], description, frozenset(map(int, archs)))
