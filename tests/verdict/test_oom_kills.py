"""What Linux kills for lack of memory is not the project's fault.

A file stands in for Linux's count of such kills, since a real one would change the verdicts of
the tests that run beside these.
"""

import sys

import pytest

from troubles import PYTEST, Suite, outcomes, standing

pytestmark = pytest.mark.compiles
COUNTING = """
import os, runpy
from kernelgate.support import parallel
parallel.oom_kills = lambda: int(os.path.exists("counted"))
runpy.run_module("kernelgate", run_name="__main__")
"""
DIES = "os.kill(os.getpid(), 9)"
CHILD_DIES = "assert os.system('kill -9 $$') == 0"
COUNTS = "open('counted', 'w'); "


def run(suite, *command):
    program = [sys.executable, "-c", COUNTING]
    return suite.shop.kernelgate(
        "exec", "--target=sm90", "--", *command, env=suite.env, program=program
    )


@pytest.mark.parametrize("ending", [DIES, CHILD_DIES])
@pytest.mark.parametrize(
    ("count", "code", "outcome"), [(COUNTS, 3, "not judged"), ("", 1, "failed")]
)
def test_a_test_that_ends_with_an_oom_kill_is_not_judged(shop, ending, count, code, outcome):
    suite = Suite(shop)
    suite.write(f"def test_it(): gpu.run_doubles(1); {count}{ending}\ndef test_next(): pass")
    done = run(suite, *PYTEST, "test_it.py", "-p", "xdist", "-n1")
    assert (done.code, outcomes(done)) == (code, {"test_it": outcome, "test_next": "passed"})
    assert ("ran out of memory" in done.stderr) == bool(count)


def test_an_oom_kill_excuses_no_test_before_or_after_it(shop):
    suite, fails = Suite(shop), "gpu.run_doubles(1); assert False"
    passes = f"gpu.run_doubles(1); {COUNTS}"
    suite.write(f"def test_a(): {fails}\ndef test_b(): {passes}\ndef test_c(): {fails}")
    done = run(suite, *PYTEST, "test_it.py")
    assert outcomes(done) == {"test_a": "failed", "test_b": "passed", "test_c": "failed"}


@pytest.mark.parametrize(
    ("count", "finding"), [(COUNTS, "could-not-check"), ("", "command-failed")]
)
def test_a_script_that_ends_with_an_oom_kill_could_not_be_checked(shop, count, finding):
    suite = Suite(shop)
    script = suite.write(f"gpu.run_doubles(1); {count}{DIES}", "script.py")
    assert standing(run(suite, sys.executable, script)) == [finding]
