"""Emulated kernels beside torch's own CPU ops and Triton's interpreter. Prints Markdown tables.

The kernels of `tests/projects/everyday` run with the sanitizer off, on 2,048 rows of 4,096
elements. The products are of 512 by 512 matrices. Each time is the median of nine runs in turns,
and each result is compared with torch's. The first launch includes the JIT, with an empty cache.
"""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelgate.cuda.targets import Target
from kernelgate.emulator.runtime import runtime_library
from kernelgate.virtual.session import open_session
from workshop import PROJECTS, Workshop

FOLDER = PROJECTS / "everyday"
ROWS, WIDTH, MATMUL, ROUNDS, TINY_LAUNCHES = 2048, 4096, 512, 9, 20_000
# The peer runs in the virtual GPU's process, but allocates as torch does outside it.
TORCHS_DEFAULTS = {"THP_MEM_ALLOC_ENABLE": "0"}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(*functions, rounds=ROUNDS):
    """In turns. The pause lets the threads of torch's OpenMP stop spinning."""
    times = [[(time.sleep(0.02), seconds(each))[1] for each in functions] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def flip_a_bit(tensor):
    """With all checks on, a launch that repeats one on the same bytes would be left out."""
    import torch

    tensor.view(-1).view(torch.uint8)[:1].bitwise_xor_(1)


def measure_cuda(library, names):
    from cases import TORCH, Case

    library, found = ctypes.CDLL(library), {}
    for name in names or TORCH:
        rows, width = (MATMUL, MATMUL) if "matmul" in name else (ROWS, WIDTH)
        first = seconds(Case(name, 32, 32).cuda(library))
        case, larger = Case(name, rows, width), Case(name, 10 * rows, width)
        ours, peer, tenfold = medians(case.cuda(library), case.peer(), larger.cuda(library))
        case.check()
        larger.check()
        found[name] = first, ours, peer, tenfold
    tiny = Case("add", 1, 32).cuda(library)
    loops = medians(lambda: [tiny() for _ in range(TINY_LAUNCHES)], rounds=5)
    return found, loops[0] / TINY_LAUNCHES


def measure_triton(device):
    from cases import TRITON, Case

    found = {}
    for name in TRITON:
        case = Case(name, ROWS, WIDTH, device)
        case.triton()()
        case.check()
        (found[name],) = medians(case.triton(), rounds=ROUNDS if device == "cuda" else 3)
    return found


def in_child(env, function, *arguments, module="emulator"):
    call = f"import json, benchmarks.{module} as b; print(json.dumps(b.{function}(*{arguments})))"
    paths = {"PYTHONPATH": f"{env['PYTHONPATH']}:{FOLDER}", "PYTHONDONTWRITEBYTECODE": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", call], env=env | paths))


def main(folder):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    library = Workshop(folder).nvcc((FOLDER / "kernels.cu").read_text(), ["compute_90"])
    os.environ["KERNELGATE_CACHE"] = str(folder / "cache")
    os.environ.update(TORCHS_DEFAULTS, KERNELGATE_SANITIZE="none")
    print(f"The emulator's own library builds in {seconds(runtime_library):.1f} s.\n")
    with open_session(Target(90), os.environ) as session:
        found, tiny = in_child(session.env, "measure_cuda", str(library), sys.argv[1:])
        emulated = in_child(session.env, "measure_triton", "cuda")
    if not session.record.is_emulated:
        raise SystemExit(f"Not every launch was run: {session.record.not_run}")
    interpreted = in_child(os.environ | {"TRITON_INTERPRET": "1"}, "measure_triton", "cpu")

    print("| kernel | emulated | torch | times as long | 10 times the data | first launch |")
    print("|---|---|---|---|---|---|")
    for name, (first, ours, peer, tenfold) in found.items():
        times = f"{ours * 1e3:.1f} ms | {peer * 1e3:.1f} ms | {ours / peer:.1f}"
        print(f"| `{name}` | {times} | {tenfold / ours:.1f} | {first:.2f} s |")
    firsts, ours, peers, _ = zip(*found.values(), strict=True)
    mean = statistics.geometric_mean(ours) / statistics.geometric_mean(peers)
    print(f"\nThe geometric mean is {mean:.1f}. The median first launch takes", end=" ")
    print(f"{statistics.median(firsts):.2f} s, and a tiny launch {tiny * 1e6:.0f} µs.\n")
    print("| Triton kernel | emulated | interpreted | times faster |\n|---|---|---|---|")
    for name, own in emulated.items():
        times = f"{own * 1e3:.1f} ms | {interpreted[name] * 1e3:,.0f} ms"
        print(f"| `{name}` | {times} | {interpreted[name] / own:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
