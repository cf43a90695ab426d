"""What CUDA C++ can do, from nvcc's PTX, on the emulator alone."""

import numpy as np
import pytest

import features_ptx
from emulated import attempt, launch
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.sanitizer import Checks

pytestmark = [pytest.mark.emulates, pytest.mark.xdist_group("features")]
SOURCE = features_ptx.SOURCE.read_text()
STORED = PtxFile(features_ptx.FILE.read_bytes())
THREADS = np.arange(64)


@pytest.fixture(scope="module", params=["stored", pytest.param("-G", marks=pytest.mark.compiles)])
def ptx(module_shop, request):
    """The stored PTX is optimised. The installed nvcc gives the unoptimised PTX of a debug build."""
    if request.param == "stored":
        return STORED
    return PtxFile(module_shop.ptx(SOURCE, "compute_90", "-G"))


def test_the_stored_ptx_is_of_this_source():
    assert STORED.data.decode().startswith(features_ptx.first_line()), "Run scripts/features_ptx.py"


def zeros(count=64):
    return np.zeros(count, np.int32)


def line_of(name):
    (line,) = (n for n, text in enumerate(SOURCE.splitlines(), 1) if text.endswith(f"// {name}"))
    return line


def test_prints(ptx):
    said = launch(ptx, "prints", 1, 2, np.int32(0)).printed
    assert said == "".join(f"{n}| 2.50|text|0x10000000000|z|7  |%\n" for n in (0, -1))


def test_recurs(ptx):
    launch(ptx, "recurs", 1, 64, out := zeros())
    assert out.tolist() == ([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89] * 6)[:64]


def test_calls_virtuals(ptx):
    launch(ptx, "calls_virtuals", 1, 64, out := zeros())
    assert (out == THREADS**2 // (2 - THREADS % 2)).all()


def test_reads_variables(ptx):
    launch(ptx, "reads_variables", 1, 4, out := zeros(4))
    assert out.tolist() == [24, 17, 30, 13]


def test_takes_a_lock(ptx):
    launch(ptx, "takes_a_lock", 6, 96, zeros(1), total := zeros(1))
    assert total == 6 * 96


def test_a_lock_whose_holder_waits_for_its_own_warp_is_no_hang(ptx):
    """The kernel runs for long enough to be searched for a hang many times."""
    launch(ptx, "takes_a_lock", 1, 1024, zeros(1), total := zeros(1), seed=0)
    assert total == 1024


def test_passes_a_baton(ptx):
    launch(ptx, "passes_a_baton", 1, 64, out := zeros(65))
    assert (out[:64] == THREADS[::-1]).all()


def test_looks_back(ptx):
    launch(ptx, "looks_back", 3000, 64, sums := zeros(3000))
    assert (sums == 1 + np.arange(3000).cumsum()).all()


def test_synchronises_the_grid(ptx):
    out, between = zeros(264 * 64), zeros(264 * 64)
    launch(ptx, "synchronises_the_grid", 264, 64, out, between, cooperative=True)
    assert (out == np.arange(out.size).reshape(-1, 8).sum(1).repeat(8)[::-1]).all()


def test_uses_named_barriers(ptx):
    launch(ptx, "uses_named_barriers", 1, 64, out := zeros(96), shared=128)
    assert out.tolist() == [n * 100 + lane for n in range(3) for lane in range(31, -1, -1)]


def test_counts_atomically(ptx):
    launch(ptx, "counts_atomically", 4000, 256, count := zeros(1), total := np.zeros(1, np.float32))
    assert count == total == 4000 * 256


def test_only_the_lines_that_ran_are_covered(ptx):
    both = {line_of("taken"), line_of("not taken")}
    assert both <= {each.line for each in ptx.module.source_lines()}
    for which, name in ((3, "taken"), (0, "not taken")):
        ended = launch(ptx, "branches", 1, 64, zeros(), np.int32(which))
        assert ended.lines & both == {line_of(name)}


@pytest.mark.parametrize(
    ("name", "how", "thread", "words"),
    [
        ("writes_past_the_end", "illegal-address", 63, "writes 4 bytes of global memory"),
        ("reads_before_the_start", "illegal-address", 0, "reads 4 bytes of global memory"),
        ("gathers_past_the_end", "illegal-address", 9, "in no allocation"),
        ("overruns_shared", "illegal-address", 63, "writes 4 bytes of"),
        ("misaligns", "misaligned-address", 0, "no multiple of 16"),
        ("traps", "trap", 63, "traps"),
        ("asserts", "assert", 63, "`threadIdx.x + by < 64`"),
        ("frees_twice", "illegal-address", 0, "free already"),
        ("parts_at_a_barrier", "divergence", 0, "barrier 1"),
    ],
)
def test_a_fault_names_its_line_and_thread(name, how, thread, words):
    ptx, guarded = STORED, zeros(72)
    launch(ptx, name, 1, 64, guarded[4:68], np.int32(0), checks=Checks.NONE)
    ended = attempt(ptx, name, 1, 64, guarded[4:68], np.int32(1), checks=Checks.NONE)
    assert (ended.how, ended.result.fault.actor.thread[0]) == (how, thread)
    assert words in ended.description
    assert line_of(name) in {
        s.line for s in ended.kernel.instructions[ended.result.fault.actor.instruction].lines
    }
    assert not guarded[:4].any()
    assert not guarded[68:].any()


def test_a_loop_with_no_end_stops_at_the_budget(ptx):
    assert attempt(ptx, "spins", 2, 64, zeros(1), budget=10**6).how == "over-budget"
    launch(ptx, "spins", 2, 64, zeros(1) + 1, budget=10**6)


def test_a_huge_grid_is_refused_before_it_writes(ptx):
    count, total = zeros(1), np.zeros(1, np.float32)
    assert (
        attempt(ptx, "counts_atomically", (2**31 - 1, 999), 1024, count, total).how == "too-large"
    )
    assert count == 0
