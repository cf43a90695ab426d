"""The commands whose kernels are mutated, and their recordings."""

import os
import sys
from pathlib import Path

import recordings

import caches
import vllm_inputs
from kernelgate.emulator.runtime import PUBLIC_HEADER
from kernelgate.support.files import file_digest
from other_kernels import cub_program, cutlass_command
from workshop import ROOT

HERE = Path(__file__).parent
SUITES = ("triton", "cutlass", "cub", "flash-attention", "vllm")


def command_of(shop, downloads, suite, target):
    if suite == "triton":
        tests = shop.write("products.py", (HERE.parent / "triton_products.py").read_text())
        return sys.executable, "-m", "pytest", "-q", tests
    if suite == "cutlass":
        return cutlass_command(shop, downloads, target)
    if suite == "cub":
        return (cub_program(shop, target),)
    return vllm_inputs.python(), HERE / "vllm_kernels.py", suite


def recorded(shop, downloads, suite, target):
    """Returns one launch of each kernel. The checks are off while they are recorded."""

    def record(folder):
        paths = os.pathsep.join(str(ROOT / each) for each in ("harness", "tests"))
        run = shop.kernelgate(
            *("exec", f"--target={target}", "--", *command_of(shop, downloads, suite, target)),
            env={"PYTHONPATH": paths, "KERNELGATE_SANITIZE": "none"},
            program=[sys.executable, recordings.__file__, folder],
        )
        # Some kernels of vLLM's wheel have no PTX, which gives exit code 3.
        assert run.code in (0, 3), run.stdout + run.stderr

    sources = HERE / "vllm_kernels.py", *(HERE.parent / f for f in ("cub.cu", "cutlass.cu"))
    inputs = *sources, HERE.parent / "triton_products.py", recordings.RECORDER, PUBLIC_HEADER
    return recordings.recordings_in(
        caches.fixture([suite, target, *map(file_digest, inputs)], record)
    )
