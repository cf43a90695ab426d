"""An exception in kernelgate's own code is "could not check": never exit 0, and never exit 1."""

import ast
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import kernelgate
from kernelgate import cli
from kernelgate.virtual import session
from kernelgate.virtual.guest.protocol import messages, wire
from kernelgate.virtual.host.device_server import DeviceServer
from troubles import PYTEST, Suite, allow
from workshop import PROJECTS, ROOT, with_quick_start

pytestmark = pytest.mark.compiles
GUEST = ROOT / "harness/kernelgate/virtual/guest"
WORKLOAD = Path(__file__).with_name("torch_workload.py")
# These modules carry the report of a failure, or run in a process of their own.
NOT_HOOKED = ("errors", "link", "messages", "wire", "smi")
# Python code loads this as an extension module that has device code.
EXTENSION = """#include <Python.h>
__global__ void kernel() {}
PyObject* nothing(PyObject*, PyObject*) { Py_RETURN_NONE; }
PyMethodDef methods[] = {{"nothing", nothing, METH_NOARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "extension", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_extension() { return PyModule_Create(&module); }
"""
# Tuning takes seconds, so it is done only for the hooks that it reaches.
TUNES = """
import os, torch, triton, triton.language as tl, extension

@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], [], cache_results=True)
@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 64), 1.0)

def filled(out):
    fill[(1,)](out)
    return out

def test_tuning():
    extension.nothing()
    hook = os.environ.get("FAIL_IN", "")
    if hook.startswith(("tuners.", "hooks.announcing", "hooks.cache_key", "hooks.record")):
        by_inductor = hook.endswith(("inductor", "tune_and_compare"))
        (torch.compile(filled) if by_inductor else filled)(torch.zeros(64, device="cuda"))

class Same(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, x: x.clone())

def test_backward():
    if os.environ.get("FAIL_IN") == "hooks.traced":
        Same.apply(torch.zeros((), device="cuda", requires_grad=True)).backward()
"""
FAILS = """
import os
def fail_in(name):
    if os.environ.get("FAIL_IN") == name:
        with open(os.environ["FAILURES"], "a") as file: print(name, file=file)
        raise ZeroDivisionError(name)
"""
# This suite meets most of the device server's handlers by itself, and then sends the one message that is asked for.
EVERY_MESSAGE = """
    from kernelgate_guest.protocol import link
    def test_launches(): assert gpu.run_doubles(1) == gpu.run_races_0(1) == 42
    def test_refusal(): assert gpu.run_crowded_0(1) == -1
    def test_memory(): assert gpu.allocate(ctypes.c_size_t(2**50))
    @pytest.mark.xfail
    def test_expected(): assert gpu.run_crowded_1(1) == 42
    def test_message():
        if kind := os.environ.get("KIND"): link.library.kernelgate_ask(kind.encode())
"""


def assert_is_ours(report, words):
    (cell,) = report.cells
    assert report.exit_code == 3, cell
    own = [each for each in cell.findings if words in each.traceback]
    assert own, cell
    assert all(each.unchecked and "kernelgate's own code" in each.message for each in own)


@pytest.fixture
def inside(shop, monkeypatch):
    """Gives a function that runs `exec` in this process."""
    monkeypatch.chdir(shop.folder)

    def execute(command, env, allowances="", vary=False):
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setenv("PYTHONPATH", with_quick_start(os.environ)["PYTHONPATH"])
        matrix = shop.write("allow.toml", allowances)
        return kernelgate.execute(command, target="sm121", matrix=matrix, out=None, vary=vary)

    return execute


def test_a_failure_in_each_handler_of_the_device_server(shop, inside, monkeypatch):
    suite, handle = Suite(shop), DeviceServer.handle
    command = [*PYTEST, suite.write(EVERY_MESSAGE)]
    accepted = allow("data-race", "races_0") + allow("launch-limit", "crowded_0")
    assert inside(command, suite.env, accepted).exit_code == 0
    for kind in messages.FROM_C | messages.FROM_GUEST:

        def failing(self, message, *rest, kind=kind):
            if isinstance(message, kind):
                raise ZeroDivisionError(kind.__name__)
            return handle(self, message, *rest)

        monkeypatch.setattr(DeviceServer, "handle", failing)
        report = inside(command, {"KIND": wire.kind_of(kind)}, accepted)
        assert_is_ours(report, f"ZeroDivisionError: {kind.__name__}")


@pytest.fixture
def functions(shop, monkeypatch):
    """Gives sessions a guest whose functions fail on request. By name: whether it is a hook."""
    copy, found = shutil.copytree(GUEST, shop.folder / "guest"), {}
    (copy / "failing.py").write_text(FAILS)
    for file in GUEST.rglob("*.py"):
        tree = ast.parse(file.read_text())
        for node in ast.walk(tree) if file.stem not in NOT_HOOKED else ():
            if isinstance(node, ast.FunctionDef):
                name = f"{file.stem}.{node.name}"
                found[name] = any(ast.unparse(d).startswith("ours(") for d in node.decorator_list)
                call = f"__import__('kernelgate_guest.failing').failing.fail_in({name!r})"
                node.body.insert(0, ast.parse(call).body[0])
        (copy / file.relative_to(GUEST)).write_text(ast.unparse(tree))
    monkeypatch.setattr(session, "_GUEST", copy)
    library = shop.nvcc((PROJECTS / "launches/values.cu").read_text(), ["compute_90"])
    monkeypatch.setenv("VALUES_LIBRARY", str(library))
    monkeypatch.setenv("FAILURES", str(shop.write("failures", "")))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return found


def failures(shop):
    """The functions that have failed since this was last asked."""
    names = set((shop.folder / "failures").read_text().split())
    shop.write("failures", "")
    return names


def test_a_failure_in_each_function_of_the_guest_is_reported_although_it_is_caught(
    shop, inside, functions
):
    report = inside([sys.executable, WORKLOAD, *functions], {})
    failed, findings = failures(shop), report.cells[0].findings
    assert len(failed) > 50
    assert failed - {test for each in findings if each.traceback for test in each.tests} == set()
    assert report.exit_code == 3, [each for each in findings if each.severity == "error"]


@pytest.mark.slow
def test_a_failure_in_each_hook_of_the_guest(shop, inside, functions):
    shutil.copy(WORKLOAD, shop.folder / "test_workload.py")
    shop.write("conftest.py", "import os, sys\nsys.excepthook(KeyError, KeyError(), None)")
    extension = shop.nvcc(EXTENSION, ["compute_90"], f"-I{sysconfig.get_path('include')}")
    shutil.copy(extension, shop.folder / "extension.so")
    command = [*PYTEST, "test_workload.py", shop.write("test_tuning.py", TUNES)]
    assert inside(command, {}).exit_code == 0
    unreached = set()
    for name in (name for name, is_hook in functions.items() if is_hook):
        report = inside(command, {"FAIL_IN": name}, vary=name.startswith("hooks.record"))
        if failures(shop):
            assert_is_ours(report, f"ZeroDivisionError: {name}")
        else:
            unreached.add(name)
    assert unreached == set()


def test_a_number_may_stand_for_a_tensor_and_torchs_own_refusals_are_not_ours(shop):
    script = """
        import pytest, torch
        x = torch.zeros(4, device="cuda")
        for number in (1.5, 2, True):
            assert x.copy_(number).tolist() == [float(number)] * 4
        assert torch.empty(0, device="cuda").copy_(1.0).numel() == 0
        for refused in (
            lambda: x + x[:3], lambda: x[None] @ x[None], lambda: x.cumsum(3), lambda: x + x.cpu(),
            lambda: torch.add(x, x, out=x[:1].expand(4)), lambda: x.softmax(2),
            lambda: x.normal_(generator=torch.Generator()), lambda: x.long().div_(0.5),
        ):
            with pytest.raises((RuntimeError, IndexError)):
                refused()
        print("done")
    """
    run = shop.python("sm121", script)
    assert run.stdout == "done\n", run.stderr
    run.only("sm121", "launch", "nothing-launched", "warning")


def test_a_failure_in_the_command_line_itself(shop, monkeypatch, capsys):
    monkeypatch.setitem(cli._ACTIONS, "doctor", lambda _: 1 / 0)
    assert cli.main(["doctor"]) == 3
    said = capsys.readouterr().err
    assert "ZeroDivisionError" in said
    assert "kernelgate's own code" in said


def test_a_failure_in_a_probe_is_not_the_projects(shop):
    harness = shutil.copytree(ROOT / "harness", shop.folder / "harness")
    with (harness / "kernelgate/probes/ipc/child.py").open("a") as file:
        file.write("\ndef settle(): return {}['planted']\n")
    matrix = '[[scenario]]\nname = "plain"\nload = "os:getcwd"\ninfer = "os:stat"'
    files = {"tiny/_C.so": Suite(shop).library}
    run = shop.check_wheel(files, "scenarios", matrix=matrix, env={"PYTHONPATH": harness})
    finding = run.only("sm90", "scenarios", "could-not-check", "warning")
    assert (run.code, "KeyError: 'planted'" in finding.traceback) == (3, True)
