"""Makes the recordings of host calls anew: `python -m host.record [SEED [NAME...]]`."""

import functools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import torch

from host import (
    aten_corners,
    aten_opinfo,
    blas_cases,
    draws,
    recordings,
    runtime_calls,
    runtime_cases,
)

WORKERS = min(14, os.cpu_count())
BLAS_CASES, RUNTIME_CASES = 4000, 380


def aten_cases(seed):
    count = len(aten_opinfo.infos())
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        parts = pool.map(functools.partial(aten_opinfo.cases_of, seed=seed), range(count), 1)
    parts += [source(random.Random(seed)) for source in aten_corners.SOURCES]
    distinct = {json.dumps(case): case for part in parts for case in part}
    # A broken capture may spoil a library's handle, so the captures come last.
    return sorted(distinct.values(), key=lambda case: "captured" in case)


def compile_kernels():
    from workshop import toolkit

    source, nvcc = Path(__file__).with_name("kernels.cu"), toolkit() / "bin/nvcc"
    subprocess.run([nvcc, "-fatbin", "-arch=sm_90", source, "-o", runtime_calls.IMAGE], check=True)


SETS = {
    "aten": (aten_cases, "host.aten_calls"),
    "blas": (lambda seed: blas_cases.cases(random.Random(seed), BLAS_CASES), "host.blas_calls"),
    "draws": (lambda seed: draws.cases(random.Random(seed)), "host.draws"),
    "runtime": (
        lambda seed: runtime_cases.cases(random.Random(seed), RUNTIME_CASES),
        "host.runtime_calls",
    ),
}


def main(seed, names):
    all_cases = {name: SETS[name][0](seed) for name in names}
    if torch.cuda.get_device_capability() != (9, 0):
        sys.exit("This needs an SM90 GPU.")
    about = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "seed": seed}
    for name, cases in all_cases.items():
        start = time.monotonic()
        answers = recordings.answers_of(SETS[name][1], cases, os.environ, WORKERS)
        recordings.save(name, about | {"cases": cases, "answers": answers})
        print(f"{name}: {len(cases)} cases in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    if not sys.argv[2:]:
        compile_kernels()
    main(int(sys.argv[1]) if sys.argv[1:] else random.randrange(10**6), sys.argv[2:] or SETS)
