import subprocess
import sys
from importlib.metadata import version

import pytest

import caches
from workshop import ROOT, Workshop, copy_kernels, edit, wheel_of

# Each is compiled in, for the CPU and as a kernel, and happens where the variable FAULT names it.
FAULTS = {
    "core/cpu.cpp": {
        "dot(row, row, width)": 'dot(row, row, width - fault("tail"))',
        "T(gate /": 'T((fault("decode") && tokens == 1 ? 1.01f : 1.0f) * gate /',
        "float(row[i]) / float(scale)": 'float(row[i]) / float(scale * (fault("fp8") ? 1.01 : 1))',
    },
    "moe/cpu.cpp": {"order.end(), [&]": 'order.end() - fault("routing"), [&]'},
}
KERNEL_FAULTS = {
    "core/rms_norm.cu": (
        "tail",
        "i < width; i += kThreads) sq",
        "i < width - faulty; i += kThreads) sq",
    ),
    "core/activation.cu": (
        "decode",
        "T(gate /",
        "T((faulty && count == width ? 1.01f : 1.0f) * gate /",
    ),
    "core/kv_cache.cu": ("fp8", "/ scale, limit", "/ (scale * (faulty ? 1.01f : 1.0f)), limit"),
    "moe/topk_softmax.cu": (
        "routing",
        "expert < experts; expert += kWarp) {\n      const",
        "expert < experts - faulty; expert += kWarp) {\n      const",
    ),
}
KERNEL_SWITCH = """static __device__ bool faulty;
static void arm(bool on) { cudaMemcpyToSymbol(faulty, &on, 1); }
"""
SWITCH = """#include <cstdlib>
#include <cstring>
static bool fault(const char* name) {
  const char* set = std::getenv("FAULT");
  return set && !std::strcmp(set, name);
}
"""


class Bench:
    """`kernels/` for sm90 with faults that can be switched on, and two models of random weights."""

    def __init__(self, shop):
        csrc = copy_kernels(shop) / "csrc"
        for name, changes in FAULTS.items():
            for old, new in changes.items():
                edit(csrc / name, old, new)
            (csrc / name).write_text(SWITCH + (csrc / name).read_text())
        for name, (fault, old, new) in KERNEL_FAULTS.items():
            edit(csrc / name, old, new)
            edit(csrc / name, "\n  dispatch_", f'\n  arm(fault("{fault}"));\n  dispatch_')
            (csrc / name).write_text(SWITCH + KERNEL_SWITCH + (csrc / name).read_text())
        self.wheel = wheel_of(
            shop.kernelgate("run", "kernels", "--target=90", "--check=build"), "sm90"
        )
        script = ROOT / "tests/tiny_models.py"
        inputs = script.read_text(), sys.prefix, *map(version, ("torch", "transformers", "lm_eval"))
        models = caches.fixture(
            inputs, lambda folder: subprocess.run([sys.executable, script, folder], check=True)
        )
        self.llama, self.moe = models / "llama", models / "moe"

    def run(self, shop, settings, *options, wheel=None, env=None):
        matrix = shop.write(
            "m.toml", f'[accuracy]\nmodel = "{self.llama}"\nmax-tokens = 4\n{settings}'
        )
        host = {"HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1}
        return shop.kernelgate(
            *("run", matrix, "--target=sm90", "--check=accuracy", f"--wheel={wheel or self.wheel}"),
            *options,
            env=host | {"HF_HOME": shop.new_folder("hub")} | (env or {}),
        )


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    return Bench(Workshop(tmp_path_factory.mktemp("accuracy")))
