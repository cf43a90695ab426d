"""`--affected` and `--shard`, on edits of a really compiled project."""

import random
import sys

import pytest

from edited_projects import NARROW, TESTS, WIDE, Trial, ran
from workshop import Workshop, edit

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("affected")]
ARCHS = ["one arch's branch", "the other branch"]
HARMLESS = [name for name, each in NARROW.items() if not each.runs]


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    return Trial(Workshop(tmp_path_factory.mktemp("affected")), "--fast", "--target=sm90")


def groups(seed, number):
    """Deals the narrow edits into groups, in each of which no two run the same test."""
    names, dealt = sorted(NARROW.keys() - HARMLESS), [[] for _ in range(number)]
    random.Random(seed).shuffle(names)
    for name in names:
        free = (g for g in dealt if all(NARROW[name].runs.isdisjoint(NARROW[n].runs) for n in g))
        min(free, key=len).append(name)
    return dealt


@pytest.mark.parametrize(("number", "names"), list(enumerate(groups(seed=0, number=3))))
def test_the_affected_tests_and_the_shards_give_the_verdict_of_a_whole_run(trial, number, names):
    whole = trial.assert_all_agree([*names, *HARMLESS], 2, *(["--affected"] * (number % 2)))
    assert whole.code == 1


@pytest.mark.parametrize("name", WIDE)
def test_an_edit_that_any_test_may_notice_runs_all(trial, name):
    assert trial.assert_runs_just_the_affected([name]).code == 1


def test_comments_run_no_test_and_the_report_serves_as_the_next_baseline(trial):
    first = trial.assert_runs_just_the_affected(HARMLESS)
    first.assert_clean()
    assert first.report.cell("sm90", "launch").evidence == "emulated"
    assert "9 carried over, and not run" in first.stdout
    assert "carried over" in (first.out / "junit.xml").read_text()
    options = "--affected", f"--baseline={first.out}"
    second = trial.run(*options, env={"SELECTED_MODE": "broken"})
    assert (ran(second, "sm90"), second.code) == ({"mode"}, 1)
    # The failed test runs again although nothing has changed.
    third = trial.run("--affected", f"--baseline={second.out}", env={"SELECTED_MODE": "broken"})
    assert ran(third, "sm90") == {"mode"}


def test_ptx_that_ptxas_refuses_fails_the_other_kernels_of_its_file(trial):
    trial.make([])
    edit(trial.project / "csrc/graphs.cu", "= 7;", '= 7; asm volatile("no.such.thing;");')
    run = trial.since("--affected")
    assert (ran(run, "sm90"), run.code) == ({"replay[1]", "replay[2]"}, 1)


def test_a_full_build_runs_an_edit_for_one_arch_on_that_target_alone(shop):
    trial = Trial(shop)
    run = trial.assert_runs_just_the_affected([ARCHS[0], *HARMLESS])
    assert run.row("launch") == ["pass", "fail"]
    reached = [[each.reached for each in r.report.inventories] for r in (run, trial.baseline)]
    assert reached[0] == reached[1]
    assert ran(trial.baseline, "sm90") == TESTS


KERNELS = """
import torch
import triton
import triton.language as tl


@triton.jit
def plus(x):
    return x + 1


@triton.jit
def add_kernel(p):
    tl.store(p, plus(tl.load(p)))


@triton.autotune([triton.Config({"BY": 2})], key=[])
@triton.jit
def scale_kernel(p, BY: tl.constexpr):
    tl.store(p, tl.load(p) * BY)


def slope(x):
    return x * 3


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + x + x

    @staticmethod
    def backward(ctx, x):
        return slope(x)


def inlined(x):
    return x + 5
"""
TEST = """
import subprocess
import sys

import pytest
import torch

import kernels


@pytest.fixture
def x():
    return torch.ones(1, device="cuda")


def test_backward(x):
    kernels.Tripled.apply(x.requires_grad_()).backward(x.detach())
    assert x.grad == 3


@pytest.mark.parametrize("turn", [1, 2])
def test_add(x, turn):
    kernels.add_kernel[(1,)](x)
    assert x == 2


def test_scale(x):
    kernels.scale_kernel[(1,)](x)
    assert x == 2


def test_compiled(x):
    assert torch.compile(lambda x: kernels.inlined(x), backend="eager")(x) == 6


def test_child():
    subprocess.run([sys.executable, "-c", "pass"], check=True)
"""


def test_an_edit_to_a_triton_kernel_runs_that_kernels_tests_whatever_else_is_in_its_file(shop):
    file = shop.write("kernels.py", KERNELS)
    shop.write("test_it.py", TEST)
    command = "--target=sm90", "--", sys.executable, "-B", "-m", "pytest", "test_it.py"
    baseline = shop.kernelgate("exec", *command)
    baseline.assert_clean()
    # A child process may run anything, and torch.compile may read any function.
    always = {"child", "compiled"}
    for edits, expected in [
        ([("x + 1", "x + 2"), ("x + 5", "x + 6")], {"add[1]", "add[2]"}),
        ([('"BY": 2', '"BY": 3'), ("x * 3", "x * 4")], {"scale", "backward"}),
    ]:
        file.write_text(KERNELS)
        for old, new in edits:
            edit(file, old, new)
        run = shop.kernelgate("exec", "--affected", f"--baseline={baseline.out}", *command)
        tests = run.report.cell("sm90", "launch").tests
        assert ran(run, "sm90") == expected | always
        assert sum(test.outcome == "failed" for test in tests) == 2 + ("add[1]" in expected)


USES = """
import concurrent.futures, ctypes, functools, glob, inspect, multiprocessing, os, pathlib, subprocess, sys
import pytest
import helpers

def test_launch(): ctypes.CDLL(os.environ["LIBRARY"]).go()
def test_listing(): assert len(glob.glob("cases/*")) < 9
def test_source_as_data(): assert pathlib.Path("script.py").read_text()
def test_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool: pool.submit(helpers.threaded).result()
def test_generator(): assert list(helpers.generated())
@pytest.mark.parametrize("turn", [1, 2])
def test_lazy(turn): assert helpers.one.get()
def test_query(): subprocess.run(["uname"])
def test_shell(): os.system("true")
def test_process():
    child = multiprocessing.get_context("spawn").Process(target=int)
    child.start(), child.join()
def test_traced(): sys.settrace(None)
def test_removed_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path), tmp_path.rmdir()
    assert not os.path.exists("a")
    with pytest.raises(FileNotFoundError): open("a")
def test_after_those(): assert helpers.untouched()
"""
HELPERS = """
def threaded(): return 1
def inner(): return 1
def generated(): yield inner()
def built(): return 1
def untouched(): return 7
class Lazy:
    value = None
    def get(self):
        self.value = self.value or built()
        return self.value
one = Lazy()
"""


def test_each_way_in_which_a_test_can_use_something_is_noticed(shop):
    files = {"test_it.py": USES, "helpers.py": HELPERS, "script.py": "1", "cases/a": ""}
    for name, text in files.items():
        shop.write(name, text)
    kernel = (
        '__global__ void k(int* p) { if (p) *p = 1; }\nextern "C" void go() { k<<<1, 1>>>(0); }'
    )
    env = {"LIBRARY": shop.nvcc(kernel, ["compute_90"])}
    command = "--target=sm90", "--", sys.executable, "-B", "-m", "pytest", "test_it.py"
    baseline = shop.kernelgate("exec", *command, env=env)
    baseline.assert_clean()
    since = "exec", "--affected", f"--baseline={baseline.out}", *command
    always = {"shell", "process", "traced"}
    shop.write("README.md", "")
    assert ran(shop.kernelgate(*since, env=env), "sm90") == always
    shop.write("helpers.py", HELPERS.replace("return 1", "return 2"))
    shop.write("script.py", "2")
    shop.write("cases/b", "")
    changed = {"listing", "source_as_data", "thread", "generator", "lazy[1]", "lazy[2]"}
    assert ran(shop.kernelgate(*since, env=env), "sm90") == always | changed
    # The library was built outside kernelgate, and is known by its bytes.
    env["LIBRARY"].write_bytes(env["LIBRARY"].read_bytes() + b"\0")
    assert "launch" in ran(shop.kernelgate(*since, env=env), "sm90")
