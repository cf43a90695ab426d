"""A 1024-cubed bf16 GEMM on each target's tensor cores, beside torch.mm in fp32. Prints a table.

The GEMM is Triton's, with tensor descriptors. Each time is the median of nine runs in turns, and
each ratio is to torch.mm in its own run.
"""

import os
import tempfile

from benchmarks.emulator import flip_a_bit, in_child, medians, seconds
from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session

SIZE = 1024


def measure():
    import torch
    from triton.tools.tensor_descriptor import TensorDescriptor

    from real.triton_products import by_descriptors, whole_numbers

    a, b = (
        whole_numbers(SIZE, SIZE, torch.float32),
        whole_numbers(SIZE, SIZE, torch.float32).flip(0),
    )
    c, wanted = torch.empty(SIZE, SIZE, dtype=torch.float16, device="cuda"), torch.empty(SIZE, SIZE)
    given = [TensorDescriptor.from_tensor(each.bfloat16().cuda(), [128, 64]) for each in (a, b)]
    given.insert(0, TensorDescriptor.from_tensor(c, [128, 128]))

    def emulated():
        by_descriptors[SIZE // 128, SIZE // 128](*given, SIZE, 64, False, num_stages=2)

    first = seconds(emulated)
    others = lambda: torch.mm(a, b.T, out=wanted), lambda: flip_a_bit(given[1].base)
    times = medians(emulated, *others, rounds=8)[:2]
    emulated()
    assert torch.equal(c.cpu(), wanted.half())
    return first, *times


def on(target, checks):
    os.environ["KERNELGATE_SANITIZE"] = checks
    with open_session(Target(target), os.environ) as session:
        found = in_child(session.env, "measure", module="products")
    if not session.record.is_emulated or session.record.problems:
        raise SystemExit(f"{session.record.not_run} {session.record.problems}")
    return found


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(
        "| target | `torch.mm` | no checks | times as long | all checks | times as long | first launch |"
    )
    print("|---|---|---|---|---|---|---|")
    for target in (90, 100, 121):
        (_, bare, peer), (first, checked, again) = on(target, "none"), on(target, "all")
        times = f"{bare * 1e3:.0f} ms | {bare / peer:.1f} | {checked * 1e3:.0f} ms | {checked / again:.1f}"
        print(f"| `sm{target}` | {peer * 1e3:.1f} ms | {times} | {first:.1f} s |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["KERNELGATE_CACHE"]:
        main()
