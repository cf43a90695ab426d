"""The `launch` check, through `kernelgate run`."""

import json
import sysconfig
from pathlib import Path

import nanobind
import pytest

from launching import tiny_package

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("launching")]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
START = "import torch, tiny\nx = torch.zeros(8, device='cuda')\n"


def check(shop, script, *options, matrix="", files=None):
    shop.write("calls.py", script)
    # The package holds no PTX.
    matrix = f'emulate = false\n[launch]\ncommand = ["python", "{{project}}/calls.py"]\n{matrix}'
    return shop.check_wheel(
        files or tiny_package(shop), "launch", *options, matrix=matrix, env=NO_GPU
    )


def calls(*ops):
    return START + "".join(f"torch.ops.tiny.{op}(x)\n" for op in ops)


@pytest.fixture(scope="module")
def faulty(module_shop):
    script = calls("fits", "tiled", "gives_up", "adapts", "guarded", "hopper_only")
    return check(module_shop, script, "--target=sm100", "--target=sm121")


def by_op(run, target):
    found = run.findings(target, "launch")
    return {f.message.partition("tiny::")[2].partition(",")[0]: f for f in found}


def test_each_target_fails_on_its_own_faults_although_no_op_raises(faulty):
    codes = [{op: f.code for op, f in by_op(faulty, t).items()} for t in faulty.report.targets]
    assert codes == [
        {},
        {"hopper_only": "no-image"},
        {
            "tiled": "shared-memory",
            "gives_up": "shared-memory",
            "guarded": "hollow-kernel",
            "hopper_only": "no-image",
        },
    ]
    assert (faulty.code, faulty.row("launch")) == (1, ["pass", "fail", "fail"])
    assert {f.severity for f in faulty.findings("sm121", "launch")} == {"error"}


def test_a_finding_names_kernel_op_line_request_and_limit(faulty):
    finding = by_op(faulty, "sm121")["tiled"]
    assert finding.message == (
        "tiled_kernel(float*) asks for 153,600 bytes of shared memory, and sm121 allows 101,376. "
        "Refused with cudaErrorInvalidValue, in tiny::tiled, at calls.py:4."
    )
    assert (finding.library, finding.file, finding.line) == ("tiny/_C.so", "calls.py", 4)
    assert "built for sm_90a" in by_op(faulty, "sm100")["hopper_only"].message


def test_it_says_what_was_reached_and_never_that_it_works(faulty):
    cell = faulty.report.cell("sm90", "launch")
    assert cell.evidence == "virtual"
    assert cell.summary == (
        "6 launches, all launchable; no kernel ran; reached 6 of 11 ops and 4 of 5 kernels"
    )
    ops, kernels = (f.items for f in cell.findings if f.code == "not-reached")
    assert ops == ("tiny::add", "tiny::crowded", "tiny::scratch", "tiny::textured", "tiny::unused")
    assert kernels == ("unused_kernel(float*)",)
    assert "tiny::fits" in faulty.report.inventories[0].reached.ops
    log = (faulty.out / "logs/sm121-launches.jsonl").read_text().splitlines()
    assert [json.loads(line).get("error") for line in log][:2] == [None, "cudaErrorInvalidValue"]


def test_too_many_threads_fail_and_an_allowance_does_not_hide_a_failed_test(shop):
    shop.write(
        "test_it.py",
        f"{START}def test_crowded(): torch.ops.tiny.crowded(x)\ndef test_other(): assert len(x) == 9",
    )
    allow = '[[allow]]\ncode = "launch-limit"\nsubject = "small_kernel"\nreason = "known"'
    matrix = f'emulate = false\n[launch]\ncommand = "python -m pytest test_it.py"\n{allow}'
    run = shop.check_wheel(tiny_package(shop), "launch", matrix=matrix, env=NO_GPU)
    assert run.only("sm90", "launch", "command-failed").items == ("test_it.py::test_other",)
    (known,) = (f for f in run.findings("sm90", "launch", "note") if f.known)
    assert "2048x1x1" in known.message
    assert not [*shop.folder.glob(".pytest_cache"), *shop.folder.glob("__pycache__")]


def test_reaching_nothing_is_no_pass_and_the_sources_do_not_stand_in(shop):
    shop.write("tiny/__init__.py", "raise SystemExit('the source tree was imported')")
    run = check(shop, START + "assert (x + 1).sum() == 8")
    assert run.only("sm90", "launch", "nothing-launched", "warning").unchecked
    assert (run.code, run.row("launch")) == (3, ["error"])


def test_an_api_that_is_not_modelled_is_named_although_the_op_ignores_it(shop):
    run = check(shop, calls("fits", "textured"))
    finding = run.only("sm90", "launch", "unmodelled-api", "warning")
    assert (finding.subject, run.code) == ("cudaMallocArray", 3)
    assert "tiny::textured" in finding.message


def test_a_function_of_an_extension_module_is_named_and_counted(shop):
    source = """#include <Python.h>
__global__ void kernel(int* p) { *p = 1; }
PyObject* run(PyObject*, PyObject*) { kernel<<<0, 1>>>(nullptr); Py_RETURN_NONE; }
PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {"idle", run, METH_VARARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""
    files = {"tiny/_C.so": shop.nvcc(source, ["sm_90"], f"-I{sysconfig.get_path('include')}")}
    run = check(shop, "import torch, tiny._C\ntiny._C.run()", files=files)
    assert "in tiny._C.run, at calls.py:2" in run.only("sm90", "launch", "launch-limit").message
    assert run.report.inventories[0].reached.ops == ("tiny._C.run",)


def test_a_nanobind_function_is_listed_and_named_too(shop):
    source = """#include <nanobind/nanobind.h>
void launch(int);
NB_MODULE(_C, m) { m.def("run", &launch); m.def_submodule("inner").def("idle", &launch); }
"""
    kernel = "__global__ void kernel(int*p) { *p = 1; } void launch(int n) { kernel<<<n, 1>>>(0); }"
    home = Path(nanobind.source_dir()).parent
    folders = sysconfig.get_path("include"), home / "include", home / "ext/robin_map/include"
    flags = [*(f"-I{folder}" for folder in folders), home / "src/nb_combined.cpp"]
    files = {"tiny/_C.so": shop.nvcc({"a.cpp": source, "k.cu": kernel}, ["sm_90"], *flags)}
    run = check(shop, "import torch, tiny._C\ntiny._C.run(1)\ntiny._C.run(0)", files=files)
    assert "in tiny._C.run, at calls.py:3" in run.only("sm90", "launch", "launch-limit").message
    assert [op.name for op in run.report.inventories[0].ops] == [
        "tiny._C.inner.idle",
        "tiny._C.run",
    ]


@pytest.mark.slow
def test_a_hang_and_a_missing_program_or_module_could_not_be_checked(shop):
    files = tiny_package(shop)
    hang = check(shop, "import time; time.sleep(99)", matrix="timeout = 1", files=files)
    assert hang.only("sm90", "launch", "timeout", "warning").unchecked
    shop.write("test_it.py", "import kg_absent")
    lacking = shop.check_wheel(files, "launch", matrix='[launch]\ncommand = "python -m pytest"')
    assert "kg_absent" in lacking.only("sm90", "launch", "missing-requirement", "warning").message
    wrapped = "try: import kg_absent\nexcept ImportError: raise ImportError('Install the extra.')"
    shop.write("test_it.py", wrapped)
    lacking = shop.check_wheel(files, "launch", matrix='[launch]\ncommand = "python -m pytest"')
    assert "kg_absent" in lacking.only("sm90", "launch", "missing-requirement", "warning").message
    absent = shop.check_wheel(files, "launch", matrix='[launch]\ncommand = "no-such-program"')
    assert "no-such-program" in absent.only("sm90", "launch", "could-not-check", "warning").message
