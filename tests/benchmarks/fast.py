"""`--fast` beside full builds, for three targets on two cores. Prints a Markdown table.

The checks are `symbols`, `import` and `ops`. `full` is the sum of three builds of one arch, each
with an empty cache, as three jobs would have. `fast` is one run with an empty cache, which is then
repeated with one `.cu` edited. The run with no change and `import torch` are medians of five.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from downloads import Downloads
from kernelgate.report.storage import read_report
from workshop import ROOT


def timed(*command, **options):
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, capture_output=True, **options)
    return time.perf_counter() - start


def measure(name, source, edited, variables, folder):
    project = shutil.copytree(source, folder / "project")

    def run(cache, *options):
        env = os.environ | variables | {"KERNELGATE_CACHE": str(folder / cache)}
        arguments = ["run", project, "--check=symbols,import,ops", "--out", folder / "out"]
        return timed("-m", "kernelgate", *arguments, *options, env=env)

    def compiled():
        cells = read_report(folder / "out").cells
        counts = [c.summary.partition("; ")[2].split() for c in cells if c.check == "build"]
        return sum(int(words[0]) - int(words[3]) for words in counts)

    fast = run("fast", "--fast")
    rounds = [(run("fast", "--fast"), timed("-c", "import torch")) for _ in range(5)]
    again, torch = map(statistics.median, zip(*rounds, strict=True))
    with (project / edited).open("a") as file:
        file.write("\nint edited_for_the_benchmark() { return 1; }\n")
    edit, files = run("fast", "--fast"), compiled()
    # Each has an empty cache, as three jobs of a CI would.
    full = sum(run(target, "--target", target) for target in ("sm90", "sm100", "sm121"))
    print(
        f"| {name} | {full:.0f} s | {fast:.0f} s | {full / fast:.1f} | {edit:.0f} s, {files} compiled "
        f"| {again:.1f} s, {again / torch:.1f} times `import torch` |",
        flush=True,
    )


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print("| project | full | fast | times faster | one `.cu` edited | no change |")
    print("|---|---|---|---|---|---|")
    for project in (
        (
            "causal-conv1d 1.7.0",
            Downloads().source("causal-conv1d", "1.7.0"),
            "csrc/causal_conv1d_update.cu",
            {"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"},
        ),
        ("`kernels/`", ROOT / "kernels", "csrc/core/rms_norm.cu", {}),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            measure(*project, Path(scratch))


if __name__ == "__main__":
    main()
