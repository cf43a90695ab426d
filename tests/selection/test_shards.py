"""Splitting tests into shards, and joining the shards' reports."""

import random
import sys

import pytest

from kernelgate.checks.selection import shards

LAUNCHING = """
import ctypes, os, pytest
library = ctypes.CDLL(os.environ["LIBRARY"])

@pytest.mark.parametrize("name", os.environ.get("NAMES", "abc"))
def test_it(name):
    if name == "a":
        library.launch()
"""
LIBRARY = """
__global__ void kernel(int* p) {
  if (p) *p = 1;
}
extern "C" void launch() { kernel<<<1, 1>>>(nullptr); }
"""


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("known", [0, 0.7, 1])
def test_each_test_is_in_one_shard_and_the_shards_take_equally_long(seed, known):
    chance = random.Random(seed)
    names = [f"t.py::test[{number}]" for number in range(800)]
    seconds = {name: chance.lognormvariate(0, 1.2) for name in names if chance.random() < known}
    splits = [shards.split(chance.sample(names, len(names)), 8, seconds) for _ in range(8)]
    parts = [[name for name in names if own[name] == at] for at, own in enumerate(splits, 1)]
    assert sorted(name for part in parts for name in part) == sorted(names)
    usual = sum(seconds.values()) / len(seconds) if seconds else 1
    loads = [sum(seconds.get(name, usual) for name in part) for part in parts]
    assert max(loads) < 1.02 * sum(loads) / 8


@pytest.mark.parametrize("given", ["0/2", "3/2", "1", "1/0", "a/b", "1/999", ""])
def test_a_shard_that_does_not_exist_is_refused(shop, given):
    run = shop.kernelgate("exec", "--target=sm90", f"--shard={given}", "--", "true")
    run.assert_refused(2, "--shard", "K/N")


def test_affected_needs_a_baseline_and_a_shard_needs_the_launch_check(shop):
    run = shop.kernelgate("exec", "--target=sm90", "--affected", "--", "true")
    run.assert_refused(2, "Add --baseline")
    shop.kernelgate("run", shop.project(), "--shard=1/2").assert_refused(2, "[launch] command")
    run = shop.kernelgate("run", shop.project("selected", "other"), "--fast", "--shard=1/2")
    run.assert_refused(2, "Add --check launch")


@pytest.fixture
def shard(shop):
    shop.write("test_it.py", LAUNCHING)
    library = shop.nvcc(LIBRARY, ["compute_90"])

    def run(part, *options, names="abc"):
        command = sys.executable, "-m", "pytest", "test_it.py", *options
        env = {"LIBRARY": library, "NAMES": names}
        return shop.kernelgate("exec", "--target=sm90", f"--shard={part}", "--", *command, env=env)

    return run


@pytest.mark.compiles
def test_shards_with_no_launch_or_no_test_pass_and_a_missing_one_fails_the_join(shop, shard):
    parts = [shard(f"{number}/4", *["-n2"] * (number % 3 == 1)) for number in (1, 2, 3, 4)]
    assert [part.code for part in parts] == [0] * 4
    assert "shard 4 of 4" in parts[3].stderr
    joined = shop.kernelgate("report", *(part.out for part in parts))
    joined.assert_clean()
    cell = joined.report.cell("sm90", "launch")
    assert (cell.evidence, cell.test_counts.passed, cell.shard) == ("emulated", 3, None)
    assert list(cell.coverage.kernels.values()) == [1]
    without = shop.kernelgate("report", *(part.out for part in parts[:3]))
    assert "shard 4/4" in without.only("sm90", "launch", "missing-cell").message


@pytest.mark.compiles
def test_joined_shards_that_launched_nothing_or_collected_other_tests_do_not_pass(shop, shard):
    idle = [shard(f"{number}/2", names="bc") for number in (1, 2)]
    joined = shop.kernelgate("report", *(part.out for part in idle))
    assert (joined.code, joined.findings("sm90", "launch")[0].code) == (3, "nothing-launched")
    mixed = shop.kernelgate("report", idle[0].out, shard("2/2", names="abcdef").out)
    assert mixed.code == 1
    assert "split the tests differently" in mixed.stdout
