"""The commands whose kernels are mutated, and their recordings."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import recordings

import caches
import vllm_inputs
from downloads import Downloads
from kernelgate.emulator.runtime import PUBLIC_HEADER
from kernelgate.support.files import file_digest
from other_kernels import cub_program, cutlass_command
from workshop import ROOT, Workshop

HERE = Path(__file__).parent
SOURCES = {
    "triton": HERE.parent / "triton_products.py",
    "cutlass": HERE.parent / "cutlass.cu",
    "cub": HERE.parent / "cub.cu",
    "flash-attention": HERE / "vllm_kernels.py",
    "vllm": HERE / "vllm_kernels.py",
}
MOST_CUB_ITEMS = 100_000


@dataclass(frozen=True)
class Workload:
    shop: Workshop
    downloads: Downloads
    suite: str
    target: str

    def command(self):
        if self.suite == "triton":
            tests = self.shop.write("products.py", SOURCES["triton"].read_text())
            return sys.executable, "-m", "pytest", "-q", tests
        if self.suite == "cutlass":
            return cutlass_command(self.shop, self.downloads, self.target)
        if self.suite == "cub":
            return cub_program(self.shop, self.target), MOST_CUB_ITEMS
        return vllm_inputs.python(), SOURCES[self.suite], self.suite

    def _run(self, action, path, **env):
        paths = os.pathsep.join(str(ROOT / each) for each in ("harness", "tests"))
        return self.shop.kernelgate(
            *("exec", f"--target={self.target}", "--", *self.command()),
            env={"PYTHONPATH": paths, **env},
            program=[sys.executable, recordings.__file__, action, path],
        )

    def recorded(self):
        """Returns one launch of each kernel. The checks are off while they are recorded."""

        def record(folder):
            run = self._run("record", folder, KERNELGATE_SANITIZE="none")
            # Some kernels of vLLM's wheel have no PTX, which gives exit code 3.
            assert run.code in (0, 3), run.stdout + run.stderr

        inputs = map(file_digest, (SOURCES[self.suite], recordings.RECORDER, PUBLIC_HEADER))
        return recordings.recordings_in(caches.fixture([self.suite, self.target, *inputs], record))

    def races_with(self, ptx):
        """Returns whether the whole command has a race when this PTX stands in for its kernel."""
        run = self._run("substitute", self.shop.write("mutant.ptx", ptx))
        return "data-race" in {each.code for each in run.findings(self.target, "launch", "error")}
