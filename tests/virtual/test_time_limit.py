"""A test that is too large is stopped and named."""

import sys

import pytest

pytestmark = pytest.mark.compiles
SPIN = 'extern "C" __global__ void spin(float* x) { for (int i = 0; i < 100000; i++) *x = *x / 3 + 1; }'
TESTS = f"""\
import gc, os, subprocess, time, pytest, torch
gc.disable()
spin = torch.cuda._compile_kernel({SPIN!r}, "spin")

def for_ever():
    x = torch.ones(2**20, device="cuda")
    while True:
        x = x.sin()

@pytest.fixture(scope="module")
def huge():
    for_ever()

def test_many_ops():
    for_ever()

def test_one_product():
    x = torch.empty(2**15, 2**13, device="cuda", dtype=torch.float64)
    x @ x.T[:, :2**13]

def test_many_launches():
    x = torch.zeros(1, device="cuda")
    for _ in range(20000):
        spin(args=[x.zero_()])
    assert x.item() == 1.5

def test_that_catches_the_error():
    with pytest.raises(Exception):
        for_ever()

@pytest.mark.xfail
def test_expected_to_fail():
    for_ever()

@pytest.mark.parametrize("number", [1, 2])
def test_on_a_fixture(huge, number):
    pass

def test_that_fills_the_gpu():
    held = []
    while True:
        held.append(torch.empty(2**28, dtype=torch.uint8, device="cuda"))

def test_after_that():
    torch.empty(2**29, dtype=torch.uint8, device="cuda")

def test_slow_host_code():
    time.sleep(1)
    x = torch.zeros(1, device="cuda")
    spin(args=[x])
    assert x.item() == 1.5

def test_on_a_busy_machine():
    pid = os.getpid()
    turns = f"for i in $(seq 10); do kill -STOP {{pid}}; sleep 0.2; kill -CONT {{pid}}; sleep 0.01; done"
    x, y = torch.zeros(1, device="cuda"), torch.ones(2**14, device="cuda")
    with subprocess.Popen(turns, shell=True) as other_job:
        while other_job.poll() is None:
            spin(args=[x])
            y.erfinv()

def test_wrong():
    assert torch.ones(1, device="cuda").item() == 2
"""


def test_a_test_that_is_too_large_is_named_and_the_rest_go_on(shop):
    file, limit = shop.write("test_it.py", TESTS), {"KERNELGATE_TEST_SECONDS": 0.5}
    run = shop.execute("sm90", sys.executable, "-m", "pytest", file, env=limit)
    cell = run.report.cell("sm90", "launch")
    causes = {test.name.partition("::")[2]: (test.outcome, test.cause) for test in cell.tests}
    assert causes.pop("test_slow_host_code") == ("passed", None)
    assert causes.pop("test_on_a_busy_machine") == ("passed", None)
    assert causes.pop("test_that_fills_the_gpu") == ("not judged", "memory")
    assert causes.pop("test_after_that") == ("passed", None)
    assert causes.pop("test_wrong") == ("failed", "assertion")
    assert list(causes.values()) == [("not judged", "too-large")] * 7
    assert max(test.seconds for test in cell.tests) < 20
    (finding,) = (each for each in cell.findings if "too large:" in each.message)
    assert finding.unchecked
    assert "test_it.py::test_many_ops" in finding.message
    assert "KERNELGATE_TEST_SECONDS" in finding.message


def test_a_bad_limit_is_refused(shop):
    run = shop.execute("sm90", "true", env={"KERNELGATE_TEST_SECONDS": "1 min"})
    run.assert_refused(2, "KERNELGATE_TEST_SECONDS", "seconds")
