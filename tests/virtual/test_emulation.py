"""Kernels run on the virtual GPU, whichever way they are launched, or else are named."""

import os
import subprocess
from pathlib import Path

import pytest

from kernelgate.cuda.targets import Target
from kernelgate.virtual.host.jit import Emulation
from kernelgate.virtual.session import open_session

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("emulation")]
SOURCE = Path(__file__).with_name("ways.cu").read_text()
BLAMED = SOURCE[: SOURCE.index("the line to blame")].count("\n") + 1
UNTOUCHED = "1 1 1 1\n"


@pytest.fixture(scope="module")
def program(module_shop):
    return module_shop.program(SOURCE, ["compute_90"], "-lineinfo")


def cell(run):
    return run.report.cells[0]


def unrun(run):
    found = run.only("sm90", "launch", "not-emulated", "warning")
    assert run.code == 3
    assert cell(run).evidence == "virtual"
    assert all(not each["ran"] and each["why"] in found.message for each in run.launches)
    return found


@pytest.mark.parametrize(
    ("way", "printed"),
    [
        ("chevrons", "3 3 3 3"),
        ("driver", "7 7 3 3"),
        ("module", "7 1 1 1"),
        ("variables", "26 27 117 118"),
        ("streams", "30 30 3 3"),
        ("graph", "610 610 7 7"),
        ("threads", "4001 4001 4001 4001"),
        ("child", "3 3 3 3"),
        ("cooperative", "4 3 2 1"),
        ("parts 0", "1 1 1 1"),
        ("printf", "thread 0\n0 1 1 1"),
        ("long", "1000000 1000000 1000000 1000000"),
    ],
)
def test_every_way_in_gives_real_values(shop, program, way, printed):
    run = shop.execute("sm90", program, *way.split())
    assert (run.code, run.stdout, cell(run).findings) == (0, f"{printed}\n", ())
    assert cell(run).evidence == "emulated"
    assert all(each["ran"] and "why" not in each for each in run.launches)
    assert sum(cell(run).coverage.kernels.values()) == len(run.launches)


def test_no_emulate_runs_nothing_and_passes(shop, program):
    matrix = shop.write("m.toml", "emulate = false")
    for option in ("--no-emulate", f"--matrix={matrix}"):
        run = shop.kernelgate("exec", "--target=sm90", option, "--", program, "chevrons")
        run.assert_clean()
        assert (run.stdout, [f.code for f in cell(run).findings]) == (UNTOUCHED, ["not-judged"])
        assert (cell(run).evidence, cell(run).coverage) == ("virtual", None)
        assert [(each["ran"], each["why"]) for each in run.launches] == [
            (False, "emulation is off")
        ]


def test_only_the_ptx_of_the_chosen_image_is_evidence(shop):
    both = shop.program(SOURCE, ["sm_90", "compute_80", "sm_120", "compute_120", "sm_100"])
    own = shop.execute("sm121", both, "arch")
    assert (own.stdout, cell(own).evidence) == ("1200 1200 1200 1200\n", "emulated")
    other = shop.execute("sm90", both, "arch")
    assert other.stdout == "800 800 800 800\n"
    assert "says_its_arch was not run" in unrun(other).message
    assert "compute_80 is another program" in unrun(other).message


def test_a_cubin_has_ptx_only_with_lineinfo(shop):
    bare = shop.execute("sm90", shop.program(SOURCE, ["sm_90"]), "arch")
    assert bare.stdout == UNTOUCHED
    assert "there is no PTX of its sm_90 image" in unrun(bare).message
    run = shop.execute("sm90", shop.program(SOURCE, ["sm_90"], "-lineinfo"), "variables")
    assert (run.stdout, cell(run).evidence) == ("26 27 117 118\n", "emulated")


def test_an_instruction_that_we_lack_is_named(shop, program):
    run = shop.execute("sm90", program, "texture")
    assert run.stdout == UNTOUCHED
    assert "the emulator lacks tex.1d" in unrun(run).message
    assert unrun(run).subject == "reads_a_texture"


def test_a_launch_over_the_budget_is_named_and_the_command_finishes(shop, program):
    huge = shop.execute("sm90", program, "huge")
    assert huge.stdout == UNTOUCHED
    long = shop.execute("sm90", program, "long", env={"KERNELGATE_BUDGET": "0.001"})
    for run in (huge, long):
        assert "over the budget" in unrun(run).message
        assert "KERNELGATE_BUDGET" in unrun(run).hint
    bad = shop.execute("sm90", program, "long", env={"KERNELGATE_BUDGET": "lots"})
    bad.assert_refused(2, "KERNELGATE_BUDGET is 'lots'")


def test_a_large_launch_is_left_out_only_where_its_values_are_unknown(shop, program):
    run = shop.execute("sm90", program, "unknown")
    assert [each["ran"] for each in run.launches] == [False, True, *[False] * 4, True]
    assert run.launches[2]["why"].startswith("it is large, and works on values from an earlier")
    assert (run.code, cell(run).evidence) == (3, "virtual")


@pytest.mark.parametrize(
    ("words", "code", "error", "line"),
    [
        ("write 16", "illegal-address", "cudaErrorIllegalAddress", BLAMED),
        ("host", "illegal-address", "cudaErrorIllegalAddress", BLAMED),
        ("freed", "illegal-address", "cudaErrorIllegalAddress", BLAMED),
        ("write 2", "misaligned-address", "cudaErrorMisalignedAddress", BLAMED),
        ("write 3", "kernel-trap", "cudaErrorAssert", BLAMED - 1),
    ],
)
def test_a_fault_fails_the_cell_at_its_line(shop, program, words, code, error, line):
    run = shop.execute("sm90", program, *words.split())
    assert (run.code, run.stdout, cell(run).evidence) == (1, f"{error}\n", "emulated")
    found = run.only("sm90", "launch", code)
    assert (Path(found.file).name, found.line, found.subject) == ("code.cu", line, "writes_at")


def test_a_barrier_that_some_threads_never_reach_fails_the_cell(shop, program):
    found = shop.execute("sm90", program, "parts", "32").only(
        "sm90", "launch", "barrier-divergence"
    )
    assert "bar.sync 1" in SOURCE.splitlines()[found.line - 1]


def test_a_launch_with_no_arguments_is_refused(shop, program):
    run = shop.execute("sm90", program, "unargued")
    assert "none of its arguments" in run.only("sm90", "launch", "launch-limit").message


def test_kernels_get_only_their_share_of_a_timeout(program):
    with open_session(Target(90), os.environ, emulation=Emulation(timeout=3)) as session:
        subprocess.run([program, "hours"], env=session.env, check=True, timeout=300)
    ((*_, reason),) = session.record.not_run
    assert "share of the timeout" in reason.why
    assert session.record.total == 20000


def test_the_same_kernel_is_healthy_within_its_bounds(shop, program):
    run = shop.execute("sm90", program, "write", "12")
    run.assert_clean()
    assert run.stdout == "2 2 2 10\n"
    (source,) = cell(run).coverage.files
    assert BLAMED in source.ran
    assert SOURCE[: SOURCE.index("__global__ void greets")].count("\n") + 1 in source.missed
    assert f"\nDA:{BLAMED},1\n" in (run.out / "coverage/sm90.lcov").read_text()


def test_a_gpu_that_shares_the_hosts_memory_may_reach_it(shop, program):
    run = shop.execute("sm121", program, "host")
    run.assert_clean()
    assert run.stdout == "9 1 1 1\n"
