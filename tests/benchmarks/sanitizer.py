"""What the checks inside kernels cost, beside the emulator without them and torch's CPU ops.

The kernels and sizes are those of `emulator.py`. Each figure is the median of three processes,
which take turns. Use a quiet machine: when a shared host slows the run with no checks by half, the
ratios for all checks rise by about a quarter. The two products cost most, since nearly all their
work is reads of shared memory. Prints Markdown tables.
"""

import ctypes
import os
import re
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.emulator import (
    FOLDER,
    MATMUL,
    ROWS,
    TORCHS_DEFAULTS,
    WIDTH,
    flip_a_bit,
    in_child,
    medians,
    seconds,
)
from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session
from workshop import Workshop

LEVELS, TURNS = ("none", "addresses", "all"), 3
MIB = 2**20


def measure(library, names):
    from cases import TORCH, Case

    library, found = ctypes.CDLL(library), {}
    for name in names or TORCH:
        first = seconds(Case(name, 32, 32).cuda(library))
        case = Case(name, *((MATMUL, MATMUL) if "matmul" in name else (ROWS, WIDTH)))
        flip = partial(flip_a_bit, case.tensors[1])
        found[name] = first, *medians(case.cuda(library), case.peer(), flip, rounds=8)[:2]
        case.check()
    return found


def growth(library, reserved, touched):
    """The MiB that the peak gains, beyond the data, when `add` fills part of a torch.empty."""
    import torch

    out = torch.empty(reserved * MIB // 4, device="cuda")
    given = torch.ones(touched * MIB // 4, device="cuda")
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in (out, given, given)]
    add, peaks = ctypes.CDLL(library).launch_add, []
    for count in (1, given.numel()):
        # This makes the kernel forget the peak so far.
        Path("/proc/self/clear_refs").write_text("5")
        add(*pointers, 1, count)
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
    return (peaks[1] - peaks[0]) / 1024 - touched


def with_checks(level, function, *arguments):
    os.environ["KERNELGATE_SANITIZE"] = level
    os.environ.update(TORCHS_DEFAULTS)
    with open_session(Target(90), os.environ) as session:
        found = in_child(session.env, function, *arguments, module="sanitizer")
    if not session.record.is_emulated or session.record.problems:
        raise SystemExit(
            f"{session.record.not_run} {list(map(str, session.record.problems.values()))}"
        )
    return found


def main(folder):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    library = str(Workshop(folder).nvcc((FOLDER / "kernels.cu").read_text(), ["compute_90"]))
    os.environ["KERNELGATE_CACHE"] = str(folder / "cache")
    turns = [
        [with_checks(each, "measure", library, sys.argv[1:]) for each in LEVELS]
        for _ in range(TURNS)
    ]
    times = {
        name: [statistics.median(turn[at][name][1] for turn in turns) for at in range(len(LEVELS))]
        for name in turns[0][0]
    }
    for name, own in times.items():
        own.append(statistics.median(level[name][2] for turn in turns for level in turn))
    means = list(map(statistics.geometric_mean, zip(*times.values(), strict=True)))
    print("| kernel | no checks | torch | addresses / none | all / none | all / torch |")
    print("|---|---|---|---|---|---|")
    for name, (bare, bounds, every, peer) in (times | {"geometric mean": means}).items():
        ratios = (f"{each:.2f} |" for each in (bounds / bare, every / bare, every / peer))
        print(f"| {name} | {bare * 1e3:.1f} ms | {peer * 1e3:.1f} ms |", *ratios)
    firsts = (statistics.median(first for first, *_ in level.values()) for level in turns[0])
    print("\nThe median first launch takes {:.2f}, {:.2f} and {:.2f} s.\n".format(*firsts))

    print("| reserved | touched | shadow memory |\n|---|---|---|")
    for reserved, touched in ((16, 16), (4096, 16), (4096, 256)):
        gained = with_checks("all", "growth", library, reserved, touched)
        print(f"| {reserved:,} MiB | {touched} MiB | {gained:.0f} MiB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
