"""What the virtual GPU adds to `import torch`, and to a launch. Prints a Markdown table.

The import is a whole process, and the median of 15 alternating runs. The launch is a call of a
one-kernel op from Python, with its line in the log and no PTX to run, in runs of 20,000.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session
from launching import tiny_package
from workshop import Workshop

ROUNDS, LAUNCHES = 15, 20_000
LOOP = f"""
import time, torch, tiny
x, op = torch.zeros(8, device="cuda"), torch.ops.tiny.fits
op(x)
start = time.perf_counter()
for _ in range({LAUNCHES}):
    op(x)
print(time.perf_counter() - start)
"""


def seconds(env):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], env=env, check=True)
    return time.perf_counter() - start


def main(folder):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    tiny_package(Workshop(folder))
    plain = os.environ | {"PYTHONPATH": str(folder / "site")}
    with open_session(Target(90), plain, folder / "launches.jsonl") as session:
        rounds = [(seconds(plain), seconds(session.env)) for _ in range(ROUNDS + 1)][1:]
        loop = [sys.executable, "-c", LOOP]
        loops = [float(subprocess.check_output(loop, env=session.env)) for _ in range(5)]
    if session.record.total != 5 * (LAUNCHES + 1):
        raise SystemExit("Not every launch was recorded.")
    before, after = map(statistics.median, zip(*rounds, strict=True))
    print("| | plain | on the virtual GPU | added |\n|---|---|---|---|")
    print(f"| `import torch` | {before:.2f} s | {after:.2f} s | {after / before - 1:.0%} |")
    print(f"| a repeated launch | | {statistics.median(loops) / LAUNCHES * 1e6:.0f} µs | |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
