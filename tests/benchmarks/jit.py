"""FlashInfer's JIT build of its MoE module for SM100, deferred and in full, in CPU time.

The module has 270 files, and takes hours. So ninja builds a library of a seeded sample of its .cu
files, and no kernel is launched. The second deferred build finds the objects in the cache.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLE = 3


def build():
    """Runs under kernelgate, in vLLM's environment."""
    from flashinfer.jit.fused_moe import gen_cutlass_fused_moe_sm100_module

    module = gen_cutlass_fused_moe_sm100_module()
    sources = sorted(each for each in module.sources if each.suffix == ".cu")
    module.sources = random.Random(0).sample(sources, SAMPLE)
    before = sum(os.times()[2:4])
    module.build(verbose=False)
    print(f"built {SAMPLE} of {len(sources)} files in {sum(os.times()[2:4]) - before:.1f} s")


def main(folder):
    import vllm_inputs

    def seconds(name, how):
        env = vllm_inputs.variables() | {"KERNELGATE_JIT": how, "MAX_JOBS": "1"}
        env |= {
            "FLASHINFER_WORKSPACE_BASE": f"{folder}/{how}",
            "KERNELGATE_CACHE": f"{folder}/cache",
        }
        python = vllm_inputs.python()
        command = [python, "-m", "kernelgate", "exec", "--target=sm100", "--", python, "-P"]
        done = subprocess.run(
            [*command, __file__, "build"], env=env, cwd=folder, capture_output=True, text=True
        )
        if not (found := re.search(r"built .* in (.*) s", done.stdout)):
            raise SystemExit(done.stdout + done.stderr)
        print(f"{name}: {found[0]}", flush=True)
        return float(found[1])

    full = seconds("in full", "full")
    first, second = seconds("deferred", "deferred"), seconds("deferred again", "deferred")
    print(f"Deferring is {full / first:.1f} times as fast, and {full / second:.0f} from the cache.")


if __name__ == "__main__":
    if sys.argv[1:] == ["build"]:
        build()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
