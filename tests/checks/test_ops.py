import pytest

from workshop import ROOT

pytestmark = pytest.mark.compiles

PYBIND = """
#include <Python.h>
static PyObject* forward(PyObject*, PyObject*) { Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"forward", forward, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""


def library(shop, *ops):
    """Each op is a schema or a bare name, and then the keys that it has an impl for."""
    calls = []
    for schema, *keys in ops:
        name = schema.partition("(")[0]
        if "(" in schema:
            calls.append(f'def("{schema}")')
        calls += [f'impl("{name}", "{k}", &f)' for k in keys]
    body = "static void f(StableIValue*, uint64_t, uint64_t) {}"
    return shop.cxx(
        f'#include "ops.h"\n{body}\nstatic int all[] = {{{", ".join(calls)}}};', torch=True
    )


def loud(run, target="sm90"):
    return {(f.subject, f.code, f.severity) for f in run.findings(target, "ops")}


def test_healthy_ops(shop):
    files = {
        "tiny/a.so": library(
            shop,
            ("size(int n) -> int", "CompositeExplicitAutograd"),
            ("host_only(Tensor x) -> ()", "CPU"),
            ("many(Tensor?[] x) -> ()", "CUDA"),
            ("split(Tensor x) -> ()",),
            ("impl_in_python(Tensor x) -> ()",),
            ("schema_in_python", "CUDA"),
            ("schema_not_imported", "CUDA"),
        ),
        "tiny/b.so": library(shop, ("split", "CUDA")),
        "tiny/__init__.py": """
import torch
torch.ops.load_library(__path__[0] + "/a.so")
library = torch.library.Library("tiny", "FRAGMENT")
library.define("schema_in_python(Tensor x) -> ()")
library.impl("impl_in_python", print, "CUDA")
""",
        "tiny/lazy.py": 'library.define("schema_not_imported(Tensor x) -> ()")',
    }
    run = shop.check_wheel(files, "ops", matrix='[ops]\nrequire = ["tiny::size", "tiny.split"]')
    run.assert_clean()
    assert run.report.cell("sm90", "ops").summary == "7 ops"


DEFINES_OPS = """import torch, dependency
from torch import Tensor, library
library.define("tiny::defined", "(Tensor x) -> ()")
library.register_kernel("tiny::defined", "cuda", print)
own = library.Library("other", "FRAGMENT")
own.define("method.out(Tensor x) -> ()")
own.impl("method.out", print, "CUDA")
@library.custom_op("tiny::custom", mutates_args=(), device_types="cuda")
def custom(x: Tensor) -> None: ...
@library.triton_op("tiny::triton", mutates_args=())
def triton(x: Tensor) -> None: ...
dependency.define("helped")
library.define("tiny::bare", "(Tensor x) -> ()")

import torch.distributed.tensor
dependency.set_up()
library.register_fake("tiny::theirs", lambda x: None)
library.impl("aten::cos", "XLA", print)
"""
DEPENDENCY = """import torch
def define(name):
    torch.library.define("tiny::" + name, "(Tensor x) -> ()")
    torch.library.impl("tiny::" + name, "default", print)
def set_up():
    define("theirs_later")
define("theirs")
"""


def test_ops_from_python_are_the_projects_own_and_no_others(shop):
    site = shop.write("site/dependency.py", DEPENDENCY).parent
    files = {
        "tiny/_C.so": library(shop, ("native(Tensor x) -> ()", "CUDA")),
        "tiny/__init__.py": DEFINES_OPS,
    }
    run = shop.check_wheel(files, "ops", env={"PYTHONPATH": f"{ROOT}/harness:{site}"})
    (inventory,) = run.report.inventories
    assert {op.name: op.runs_on_gpu for op in inventory.ops} == {
        **{f"tiny::{name}": True for name in ("native", "defined", "custom", "triton", "helped")},
        "other::method.out": True,
        "tiny::bare": False,
    }
    finding = run.only("sm90", "ops", "op-without-impl", "warning")
    assert (finding.file, finding.line) == ("tiny/__init__.py", 13)


def test_each_fault_of_one_target(shop):
    faulty = library(
        shop,
        ("size_cuda(int n) -> int", "CUDA"),
        ("size_cpu(int n) -> int", "CPU"),
        ("on_device(Device d) -> int", "CUDA"),
        ("bare(Tensor x) -> ()",),
        ("shape_only(Tensor x) -> ()", "Meta"),
        ("needed(Tensor x) -> ()",),
        ("misspelt", "CUDA"),
    )
    matrix = '[ops]\nrequire = ["tiny::needed", "tiny::gone"]'
    run = shop.check_wheel({"tiny/_C.so": faulty}, "ops", matrix=matrix)
    assert run.code == 1
    assert loud(run) == {
        ("tiny::size_cuda", "op-unreachable", "error"),
        ("tiny::size_cpu", "op-unreachable", "error"),
        ("tiny::on_device", "op-unreachable", "error"),
        ("tiny::bare", "op-without-impl", "warning"),
        ("tiny::shape_only", "op-without-impl", "warning"),
        ("tiny::needed", "op-without-impl", "error"),
        ("tiny::gone", "op-missing", "error"),
        ("tiny::misspelt", "op-without-schema", "error"),
    }
    assert "Register it under CompositeExplicitAutograd" in run.stdout


@pytest.mark.parametrize(("require", "severity"), [("[]", "warning"), ('"tiny::gemm"', "error")])
def test_cuda_impl_that_another_target_has_shows_after_a_merge(shop, require, severity):
    matrix = shop.write("m.toml", f"[ops]\nrequire = {require}")
    wheels = [
        f"--wheel={target}={shop.wheel({'tiny/_C.so': library(shop, ('gemm(Tensor x) -> ()', *keys))})}"
        for target, keys in [("sm90", ["CPU", "CUDA"]), ("sm121", ["CPU"])]
    ]
    parts = [
        shop.kernelgate("run", matrix, *wheels, "--check=ops", "--target", t) for t in (90, 121)
    ]
    assert [part.code for part in parts] == [0, 0]
    merged = shop.kernelgate("report", *(part.out for part in parts))
    assert (loud(merged), loud(merged, "sm121")) == (
        set(),
        {("tiny::gemm", "op-without-impl", severity)},
    )
    assert "has one on sm90" in merged.stdout


def test_python_functions_are_listed_and_can_be_required(shop):
    matrix = '[ops]\nrequire = ["tiny._C.forward", "tiny._C.backward"]'
    run = shop.check_wheel({"tiny/_C.so": shop.cxx(PYBIND)}, "ops", matrix=matrix)
    assert [op.name for op in run.report.inventories[0].ops] == ["tiny._C.forward"]
    assert loud(run) == {("tiny._C.backward", "op-missing", "error")}
