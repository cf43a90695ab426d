"""Barriers, warp collectives, flags, residency and cluster launch control, with faults and without."""

import re
import sys

import pytest

from hardware.sanitizer import FOLDER, ON_SM90, cases_of, marked_lines

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("ordering")]
ORDERING = ON_SM90["ordering"]
CANCELLATIONS = (FOLDER / "cancellations.cu").read_text()
RESIDENCY = (FOLDER / "residency.cu").read_text()
TOO_MANY = "the grid has 132 blocks, and only 48 fit on this GPU's 48 SMs at once"
HANGS = [
    "spins",
    "counts_and_backs_off_beside_another_stream",
    "times_out_after_an_hour",
    "cluster_spins",
]
WORDS = {
    **dict.fromkeys(HANGS, TOO_MANY),
    "runs_ahead_of_a_named_barrier": "arrives at barrier 2 with nothing to make it wait",
    "counts_of_a_barrier_disagree": "arrives at barrier 1 for 96 threads",
    "mixes_a_reduction_with_a_plain_barrier": "arrives at barrier 1 without a reduction",
    "cluster_arrives_twice": "with no barrier.cluster.wait",
    "cluster_waits_without_arriving": "with no barrier.cluster.arrive",
    "sums_lanes_that_have_exited": "and the undefined value reaches a result",
    "broadcasts_from_a_lane_that_has_exited": "shuffles from a lane that has exited",
    "asks_again_after_a_failure": "has seen one fail",
    "uses_the_id_of_a_failure": "a try_cancel that has failed",
    "cluster_reads_the_response_too_early": "of the shared variable `response` while the asynchronous",
}


def assert_clean(run, source):
    cell = run.report.cells[0]
    assert ([each.message for each in cell.findings], cell.evidence) == ([], "emulated")
    names = re.findall(r"^KERNEL\((\w+)\)", source, re.M)
    assert run.stdout == "".join(f"{name}\tcudaSuccess\n" for name in names)


def assert_found(run, source, names):
    findings = run.report.cells[0].findings
    assert sorted(each.subject for each in findings) == sorted(names), run.stderr
    for finding in findings:
        marked = marked_lines(finding.subject, source)
        named = {int(each) for each in re.findall(r"code\.cu:(\d+)", finding.message)}
        assert (finding.code in marked, named) == (True, set(marked.values())), finding.message
        assert WORDS.get(finding.subject, "") in finding.message


def test_each_fault_of_order_is_found_at_its_lines_and_its_twin_is_clean(shop):
    program = shop.program(ORDERING, ["compute_90a"], "-lineinfo")
    assert_clean(shop.execute("sm90", program, 0), ORDERING)
    assert_found(shop.execute("sm90", program, 1), ORDERING, cases_of(ORDERING))


def test_the_verdicts_on_order_hold_when_the_warps_run_backwards(shop):
    program = shop.program(ORDERING, ["compute_90a"], "-lineinfo")
    healthy, faulty = (
        shop.execute("sm90", program, bad, env={"KERNELGATE_SEED": "1"}) for bad in (0, 1)
    )
    assert_clean(healthy, ORDERING)
    found = {each.subject: each.code for each in faulty.report.cells[0].findings}
    expected = cases_of(ORDERING)
    # On this schedule, the other warps' fences do come before the flag.
    del expected["cluster_block_signals_before_its_other_warps"]
    assert found == expected


def test_blocks_are_cancelled_and_each_tile_is_done_once(shop):
    program = shop.program(CANCELLATIONS, ["compute_100a"], "-lineinfo")
    healthy = shop.execute("sm100", program, 0)
    assert_clean(healthy, CANCELLATIONS)
    started = [int(each) for each in re.findall(r"(\d+) blocks started", healthy.stderr)]
    assert len(started) == len(cases_of(CANCELLATIONS))
    assert all(2 <= each <= 12 for each in started)
    assert_found(shop.execute("sm100", program, 1), CANCELLATIONS, cases_of(CANCELLATIONS))


def test_a_barrier_of_flags_hangs_only_where_its_grid_does_not_fit(shop):
    program = shop.program(RESIDENCY, ["compute_90"], "-lineinfo")
    race = "races_between_two_grid_barriers"
    assert_clean(shop.execute("sm121", program, 0, env={"KERNELGATE_SEED": "3"}), RESIDENCY)
    assert_found(shop.execute("sm90", program, 1), RESIDENCY, [race])
    small = shop.execute("sm121", program, 1)
    assert_found(small, RESIDENCY, [*HANGS, race])
    assert re.findall(r"(\w+)\tcudaErrorLaunchTimeout", small.stdout) == HANGS


TRITON = """
import sys, torch, triton, triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.blackwell import clc, mbarrier

@triton.jit
def run_ptx(text: tl.constexpr, values):
    return tl.inline_asm_elementwise(text, "=r,r", [values], tl.int32, is_pure=False, pack=1)

@triton.jit
def shares_a_named_barrier(out, BAD: tl.constexpr):
    at = tl.arange(0, 128)
    run_ptx("bar.sync $1, 64; mov.b32 $0, 0;", 4 + (0 * at if BAD else at // 64))

@triton.jit
def shuffles_past_its_mask(out, BAD: tl.constexpr):
    text: tl.constexpr = "{ .reg .b32 m; and.b32 m, $1, 16; shl.b32 m, 0xffff, m; shfl.sync.bfly.b32 $0, $1, %d, 31, m; }"
    at = tl.arange(0, 128)
    tl.store(out + at, run_ptx(text % (16 if BAD else 8), at))

@triton.jit
def arrives_twice_at_a_named_barrier(out, BAD: tl.constexpr):
    arrives: tl.constexpr = "{ .reg .pred p; setp.lt.u32 p, $1, 64; @p bar.arrive 2, 128; @!p bar.sync 2, 128; mov.b32 $0, 0; }"
    at = tl.arange(0, 128)
    run_ptx(arrives, at)
    if not BAD:
        tl.debug_barrier()
    run_ptx(arrives, at)

@triton.jit
def trusts_a_vote(out, BAD: tl.constexpr):
    at = tl.arange(0, 128)
    tl.store(out + at, at)
    run_ptx("bar.warp.sync -1; mov.b32 $0, $1;" if not BAD else "{ .reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; }", at)
    tl.store(out + 128 + at, tl.load(out + (at ^ 1)))

@gluon.jit
def takes_over_tiles(out, BAD: gl.constexpr):
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    response = gl.allocate_shared_memory(gl.int64, [2], layout)
    bar = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(bar, count=1)
    tile, phase, goes_on = gl.program_id(0), 0, True
    while goes_on:
        gl.atomic_add(out + tile, 1)
        mbarrier.expect(bar, 16)
        clc.try_cancel(response, bar)
        mbarrier.wait(bar, phase)
        result = clc.load_result(response)
        tile, phase, goes_on = result.program_id(0), phase ^ 1, result.is_canceled()
    if BAD:
        gl.atomic_add(out + tile, 1)

@triton.jit
def waits_for_all_blocks(out):
    tl.atomic_add(out, 1)
    while tl.atomic_add(out, 0) < tl.num_programs(0):
        pass

bad = int(sys.argv[1])
for kernel in shares_a_named_barrier, shuffles_past_its_mask, arrives_twice_at_a_named_barrier, trusts_a_vote:
    kernel[(1,)](out := torch.zeros(256, dtype=torch.int32, device="cuda"), bad)
takes_over_tiles[(9,)](out.zero_(), bad)
print(out[:10].tolist())
waits_for_all_blocks[(48 + bad,)](out.zero_(), num_warps=32)
"""


def test_tritons_kernels_are_checked_alike(shop):
    healthy, faulty = (shop.python("sm121", TRITON, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert healthy.stdout == f"{[1] * 9 + [0]}\n"
    assert {each.subject: each.code for each in faulty.findings("sm121", "launch")} == {
        "shares_a_named_barrier": "barrier-divergence",
        "shuffles_past_its_mask": "barrier-divergence",
        "arrives_twice_at_a_named_barrier": "barrier-divergence",
        "trusts_a_vote": "data-race",
        "takes_over_tiles": "uninitialised-read",
        "waits_for_all_blocks": "kernel-hang",
    }, faulty.stderr


WAITING = """
import pytest, torch, triton, triton.language as tl

@triton.jit(do_not_specialize=["count"])
def waits(out, count):
    tl.atomic_add(out, 1)
    while tl.atomic_add(out, 0) < count:
        pass

@pytest.mark.parametrize("blocks", range(20, 49, 2))
@pytest.mark.parametrize("absent", [0, 1])
def test_it(blocks, absent):
    waits[(blocks,)](torch.zeros(1, dtype=torch.int32, device="cuda"), blocks + absent, num_warps=32)
"""


def test_a_hang_is_found_however_many_blocks_one_worker_has(shop):
    """The number of blocks decides which warps refuel, and where in their loop."""
    command = sys.executable, "-m", "pytest", shop.write("test_it.py", WAITING)
    run = shop.execute("sm121", *command, env={"KERNELGATE_SEED": 0, "KERNELGATE_BUDGET": 0.02})
    hung = run.only("sm121", "launch", "kernel-hang").tests
    assert hung == tuple(f"test_it.py::test_it[1-{blocks}]" for blocks in range(20, 49, 2))


# The second turn's store may overtake the other warp's load of the first, but never does on a GPU.
EXCHANGE = r"""
#include <cstdio>
__global__ void exchanges() {
  __shared__ int slots[64];
  __shared__ unsigned long long ready;
  unsigned at = __cvta_generic_to_shared(&ready), sum = 0;
  if (!threadIdx.x) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at));
  __syncthreads();
  for (int turn = 1; turn <= 2; turn++) {
    asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 1; @!p bra L; }" ::"r"(at));
    slots[threadIdx.x] = turn;
    asm volatile("bar.sync 1, 64;" ::: "memory");
    sum += slots[threadIdx.x ^ 32];
  }
  if (threadIdx.x % 32 == 0) printf("%d", sum);
}
int main() { exchanges<<<1, 64>>>(); cudaDeviceSynchronize(); }
"""


def test_a_race_across_a_pipelines_stage_is_found_and_leaves_the_values_of_a_gpu(shop):
    run = shop.execute("sm90", shop.program(EXCHANGE, ["compute_90a"]))
    assert (run.stdout, [each.code for each in run.report.cells[0].findings]) == (
        "33",
        ["data-race"],
    )
