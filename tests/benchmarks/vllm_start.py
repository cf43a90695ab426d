"""The time until `vllm serve` gives its first answer, with its defaults and with `--enforce-eager`.

The server is the published wheel, with SmolLM2-135M-Instruct on two cores. For each target, an
untimed eager start fills the caches of FlashInfer and kernelgate. vLLM's own compile cache is empty
at the first default start, and filled at the second.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import vllm_inputs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def seconds_to_answer(folder, target, *switches):
    (client := folder / "client.py").write_text(vllm_inputs.CLIENT)
    command = [vllm_inputs.python(), "-m", "kernelgate", "exec", f"--target={target}", "--"]
    command += [sys.executable, client, "vllm", "serve", MODEL, *switches]
    env, start = vllm_inputs.variables() | {"VLLM_CACHE_ROOT": str(folder)}, time.perf_counter()
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    if "tokens: 8" not in done.stdout:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--target", action="append")
    options, _ = parser.parse_known_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print("| target | eager | defaults | defaults again |\n|---|---|---|---|")
    for target in options.target or ("sm90", "sm100", "sm121"):
        with tempfile.TemporaryDirectory() as scratch:
            starts = ["--enforce-eager"], ["--enforce-eager"], [], []
            _, eager, *others = (seconds_to_answer(Path(scratch), target, *each) for each in starts)
        shown = (f"{each:.0f} s, or {each / eager:.1f} times |" for each in others)
        print(f"| {target} | {eager:.0f} s |", *shown, flush=True)


if __name__ == "__main__":
    main()
