"""`kernelgate audit` beside unzip and cuobjdump, on two cores. Prints Markdown tables.

The audit has three targets and an empty cache. The peer is `unzip`, and then `cuobjdump -res-usage`
on each library. Times are wall time, the median of five alternating runs, with the input in the
page cache. Memory is the peak of all processes added up, sampled every 0.1 s.
"""

import contextlib
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from downloads import Downloads
from kernelgate.binary.torch import installed_torch

ROUNDS = 5
WHEELS = [("xformers", "0.0.30"), ("sgl-kernel", "0.1.2"), ("vllm", "0.33.0")]


def measure(command, path):
    """Wall seconds, and the peak of the resident megabytes of all its processes added up."""
    # Both sides start with the input in the page cache, so that neither is timed on the disk.
    with path.open("rb") as file:
        while file.read(2**20):
            pass
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {"KERNELGATE_CACHE": f"{scratch}/cache"}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start, peaks, done = time.perf_counter(), [0], threading.Event()
        child = psutil.Popen(command, shell=True, cwd=scratch, env=env, **quiet)

        def watch():
            while not done.wait(0.1):
                with contextlib.suppress(psutil.Error):
                    family = [child, *child.children(recursive=True)]
                    peaks.append(sum(each.memory_info().rss for each in family))

        threading.Thread(target=watch).start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        done.set()
    # Exit 1 is a verdict on the wheel. Anything else means that the work was not done.
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"failed: {command}")
    return seconds, max(*peaks, usage.ru_maxrss * 1024) / 1e6


def compare(name, path, peer):
    ours = shlex.join([sys.executable, "-m", "kernelgate", "audit", str(path)])
    rounds = [(measure(ours, path), measure(peer, path)) for _ in range(ROUNDS)]
    (seconds, memory), (peer_seconds, peer_memory) = (
        (statistics.median(s for s, _ in side), max(m for _, m in side))
        for side in zip(*rounds, strict=True)
    )
    size = path.stat().st_size / 1e6
    print(
        f"| {name} | {size:.0f} | {seconds:.1f} s, {memory:,.0f} MB | {peer_seconds:.1f} s, "
        f"{peer_memory:,.0f} MB | {peer_seconds / seconds:.1f} | {1000 * seconds / size:.0f} |",
        flush=True,
    )


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    downloads = Downloads()
    dump = f"{shlex.quote(str(downloads.tool('cuobjdump')))} -res-usage"
    print("| input | MB | audit | peer | times faster | ms per MB |\n|---|---|---|---|---|---|")
    for name, version in WHEELS:
        wheel = downloads.wheel(name, version)
        # The backslash-semicolon form runs it once a library, and passes over those with no code.
        peer = f"unzip -q {shlex.quote(str(wheel))} && find . -name '*.so' -exec {dump} {{}} \\;"
        compare(f"{name} {version}", wheel, peer)
    library = Path(installed_torch().folder, "lib", "libtorch_cuda.so")
    compare(library.name, library, f"{dump} {shlex.quote(str(library))}")
    plugin_drift(downloads)


def plugin_drift(downloads):
    core, plugin = downloads.wheel("vllm", "0.33.0"), downloads.wheel("vllm-ascend", "0.9.1")
    plain = shlex.join([sys.executable, "-m", "kernelgate", "audit", str(core)])
    commands = plain, f"{plain} --plugin {shlex.quote(str(plugin))}"
    rounds = [[measure(command, core)[0] for command in commands] for _ in range(ROUNDS)]
    alone, both = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"\nvllm 0.33.0 with --plugin vllm-ascend 0.9.1: {both:.1f} s, beside {alone:.1f} s without."
    )


if __name__ == "__main__":
    main()
