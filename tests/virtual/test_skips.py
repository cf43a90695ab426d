"""A launch whose values nobody needs is left out, and the values and the verdict stay the same.

A run is told from a skip by the test's time, which only a run uses up.
"""

import json

import pytest

pytestmark = pytest.mark.compiles

KERNELS = """
import ctypes, sys, time, torch, triton, triton.language as tl
from kernelgate_guest.protocol.link import library

@triton.jit
def powers(out, x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    total = value
    for _ in range(4000):
        total = total * 0.5 + value
    tl.store(out + at, total)

@triton.jit
def product(out, a, b):
    at = tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)).to(tl.float16))

def has_run(launch):
    left = ctypes.c_int64.in_dll(library, "kernelgate_test_nanoseconds")
    before = left.value
    # The thread's time is read once a millisecond, and the launches take longer than that.
    time.sleep(0.002)
    launch()
    return left.value != before

x = torch.ones(2**18, device="cuda")
run = lambda out, x: powers[(256,)](out, x, 1024)
"""
REPEATS = """
def fresh():
    out = torch.empty_like(x)
    ran = has_run(lambda: run(out, x))
    return ran, out.unique().tolist()

print([fresh() for _ in range(4)])
x[5] = 3
print(fresh())
y = x.clone()
print([(has_run(lambda: run(y, y)), y[0].item()) for _ in range(4)])
"""
RACES = """
out, side = torch.empty_like(x), torch.cuda.Stream()
for _ in range(4):
    torch.cuda.synchronize()
    ran = has_run(lambda: run(out, x))
if sys.argv[1] == "waits":
    side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    x.zero_()
print(ran)
"""
CAPTURES = """
given = [torch.eye(64, device="cuda", dtype=torch.float16) * each for each in (1, 2, 3, 4)]
def layers():
    value = given[0]
    for weight in given[1:]:
        product[(1,)](out := torch.empty_like(value), value, weight)
        value = torch.mm(out, given[0])
    return value

layers()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    result = layers()
    if sys.argv[1] == "escapes":
        with torch.cuda.stream(torch.cuda.Stream()):
            given[3].zero_()
graph.replay()
print(result[7, 7].item(), result.sum().item())
"""
UNCOMPUTED = """
from kernelgate_guest.pytorch import uncomputed
ones = lambda: torch.ones(64, 64, 64, device="cuda", dtype=torch.float16)
outs, good, bad = [ones() for _ in range(4)], ones(), ones()
uncomputed.mark([bad])
for out, given in zip(outs, (bad, bad, bad, good)):
    product[(64,)](out, given, good)
print([uncomputed.is_in([out]) for out in outs], outs[3].unique().item())
"""


def test_a_repeat_on_the_same_bytes_is_left_out_and_any_other_runs(shop):
    run = shop.python("sm90", KERNELS + REPEATS)
    run.assert_clean()
    assert run.stdout.splitlines() == [
        str([(True, [2.0]), (True, [2.0]), (False, [2.0]), (False, [2.0])]),
        str((True, [2.0, 6.0])),
        str([(True, 2.0), (True, 4.0), (True, 8.0), (True, 16.0)]),
    ]


def test_a_launch_that_is_left_out_still_races_with_another_stream(shop):
    healthy, faulty = (shop.python("sm90", KERNELS + RACES, how) for how in ("waits", "races"))
    healthy.assert_clean()
    assert healthy.stdout == faulty.stdout == "False\n"
    assert "powers" in faulty.only("sm90", "launch", "data-race").message


def test_a_graph_of_products_has_its_values_and_its_faults(shop):
    healthy, faulty = (shop.python("sm121", KERNELS + CAPTURES, how) for how in ("", "escapes"))
    healthy.assert_clean()
    assert healthy.stdout == "24.0 1536.0\n"
    said = {each.code: each.message for each in faulty.findings("sm121", "launch")}
    assert "writes memory that the captured product" in said["capture-broken"]


def test_a_product_on_uncomputed_values_runs_once_and_does_not_count_as_run_again(shop):
    run = shop.python("sm121", KERNELS + UNCOMPUTED)
    assert run.stdout == "[True, True, True, False] 64.0\n", run.stderr
    log = (run.out / "launches.jsonl").read_text().splitlines()
    assert [json.loads(line)["ran"] for line in log] == [True, False, False, True]
