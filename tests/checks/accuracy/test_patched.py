"""A patched model beside its reference, with faults compiled into the CPU implementations."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate.binary.package import install_wheel
from launching import tiny_package
from troubles import allow
from workshop import ROOT, edit

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("accuracy")]
PATCH = 'patch = "llm_kernels.models:patch"\nlimit = 2\n'
OPS = PATCH + 'op-references = "llm_kernels.reference"\nanswers = 0\n'


def variants(run):
    return {variant.name: variant for variant in run.report.cell("sm90", "accuracy").variants}


def errors(run):
    return {finding.subject: finding for finding in run.findings("sm90", "accuracy")}


def test_healthy_kernels_pass_and_the_report_says_what_ran(shop, bench):
    run = bench.run(
        shop,
        OPS + 'dtypes = "fp32, bf16"\n[[accuracy.variant]]\nname = "dense"\n'
        'kv-cache-dtypes = ["auto", "fp8"]\noptions = { kv_scale = 0.75 }\n'
        f'[[accuracy.variant]]\nname = "moe"\nmodel = "{bench.moe}"\nanswers = 2\n'
        '[[accuracy.variant]]\nname = "elsewhere"\ntargets = "sm100"\nenv.FAULT = "tail"',
    )
    run.assert_clean()
    cell, found = run.report.cell("sm90", "accuracy"), variants(run)
    assert cell.evidence == "emulated"
    assert {finding.code for finding in cell.findings} == {"not-gsm8k"}
    fp32, bf16, fp8 = (found[f"dense: {n}"].metrics for n in ("fp32", "bf16", "fp32, fp8 cache"))
    for kl in ("kl", "decode_kl"):
        # Another summation order than torch's: not zero, and harmless.
        assert 0 < fp32[kl] < 1e-9 < bf16[kl] < fp8[kl] < fp8[f"{kl}_limit"]
    # Two questions and two layers, in one prefill and four decode steps.
    calls = found["moe: bf16"].calls
    assert calls["llm_kernels::topk_softmax"] == calls["llm_kernels::router_gemm"] == 2 * 2 * 5
    assert calls["llm_kernels::low_latency_gemm"] == 2 * 2 * 4
    assert {op.op for op in found["moe: bf16"].ops} == set(calls)
    assert (
        "exact match 0.0% on 2 questions (95% interval 0.0% to 84.2%)" in found["moe: fp32"].summary
    )
    assert "not gsm8k" in (run.out / "report.md").read_text()
    assert found["moe: bf16"].command.endswith("--variant=moe")
    assert not (run.out / "reproducers").exists()


@pytest.fixture(scope="module")
def faulty(module_shop, bench):
    row = json.dumps(
        {"question": "What is 2 + 3?", "answer": "Two and three are 2 + 3 = 5.\n#### 5"}
    )
    for split in ("train", "test"):
        module_shop.write(f"data/{split}.jsonl", f"\ufeff{row}\r\n\r\n{row.replace('3', '4')}")
    own = {
        "decode": 'dtypes = ["fp32", "bf16"]',
        "fp8": 'kv-cache-dtypes = "fp8"',
        "routing": f'model = "{bench.moe}"',
        "tail": 'op-references = ""',
    }
    tables = (
        f'[[accuracy.variant]]\nname = "{n}"\nenv.FAULT = "{n}"\n{more}\n'
        for n, more in own.items()
    )
    env = {"KERNELGATE_GSM8K": module_shop.folder / "data"}
    return bench.run(module_shop, OPS + 'dtypes = "bf16"\n' + "".join(tables), env=env)


@pytest.mark.parametrize(
    ("name", "op", "place"),
    [
        (
            "decode: fp32",
            "silu_and_mul",
            "model.layers.0.mlp, during decode, it gives results 1% too large",
        ),
        ("decode: bf16", "silu_and_mul", "model.layers.0.mlp, during decode"),
        (
            "fp8: bf16, fp8 cache",
            "kv_cache_write",
            "model.layers.0.self_attn.k_proj, during prefill",
        ),
        ("routing: bf16", "topk_softmax", "model.layers.0.block_sparse_moe.router"),
        # With no reference for the op, the unpatched layer stands in.
        ("tail: bf16", "rms_norm", "model.layers.0.input_layernorm"),
    ],
)
def test_a_fault_is_named_with_its_layer(faulty, name, op, place):
    finding = errors(faulty)[name]
    assert (faulty.code, finding.code) == (1, "accuracy-drop")
    assert finding.items == (f"llm_kernels::{op}",)
    assert place in finding.message
    assert (faulty.out / finding.reproducer).stat().st_size < 100_000


def test_without_the_emulator_it_tests_the_cpu_implementations_and_says_so(shop, bench):
    run = bench.run(shop, OPS + 'env = [{}, { FAULT = "tail" }]', "--no-emulate")
    cell = run.report.cell("sm90", "accuracy")
    assert [each.status for each in cell.variants] == ["pass", "fail"]
    assert (cell.evidence, cell.coverage) == ("virtual", None)
    assert "no-kernel-ran" in {finding.code for finding in cell.findings}
    assert "exec" not in run.only("sm90", "accuracy", "accuracy-drop").hint


def test_each_phase_and_each_measure_sees_what_the_others_miss(faulty):
    metrics = variants(faulty)["decode: fp32"].metrics
    assert metrics["kl"] < 1e-9 < metrics["decode_kl"]
    assert "The logits do not show it" in errors(faulty)["decode: bf16"].message
    assert "not-gsm8k" not in faulty.stdout


@pytest.mark.parametrize(
    ("name", "fault", "code"),
    [
        ("fp8: bf16, fp8 cache", "fp8", 1),
        ("fp8: bf16, fp8 cache", "", 0),
        ("tail: bf16", "tail", 1),
    ],
)
@pytest.mark.slow
def test_the_reproducer_fails_until_the_fault_is_gone(shop, bench, faulty, name, fault, code):
    site = install_wheel(bench.wheel, shop.new_folder("site")).root
    hint = errors(faulty)[name].hint.partition("installed: ")[2]
    assert hint.startswith("kernelgate exec --target sm90 -- python -m")
    command = ["-m", *(sys.executable if word == "python" else word for word in hint.split())]
    env = os.environ | {"FAULT": fault, "PYTHONPATH": f"{site}:{ROOT / 'harness'}"}
    done = subprocess.run(
        [sys.executable, *command], cwd=faulty.out, env=env, capture_output=True, text=True
    )
    assert (done.returncode, "departs" in done.stdout) == (code, bool(code)), done.stderr
    assert "on cuda" in done.stdout


SWAP = """
import torch
from llm_kernels.models import patch as real

def patch(model, kv_cache_dtype="auto"):
    if model.dtype == torch.float16:
        raise KeyError("no such layer")
    if model.dtype == torch.float32:
        real(model)
        model.model.norm.eps = float("nan") if kv_cache_dtype == "auto" else 1e-6

def reference(model, kv_cache_dtype="auto"):
    for layer in model.model.layers if kv_cache_dtype != "auto" else ():
        layer.self_attn.v_proj.register_forward_hook(lambda _, __, v: (v * 4).round() / 4)
"""


@pytest.mark.slow
def test_a_bad_patch_fails_in_its_own_dtype_and_the_others_go_on(shop, bench):
    shop.write("swap.py", SWAP)
    run = bench.run(
        shop,
        'patch = "swap:patch"\nreference = "swap:reference"\nlimit = 1\nanswers = 0\n'
        'dtypes = ["fp16", "bf16", "fp32"]\nkv-cache-dtypes = ["auto", "int4"]',
    )
    found = errors(run)
    assert {name: found[name].code for name in ("fp16", "bf16", "fp32", "fp32, int4 cache")} == {
        "fp16": "accuracy-error",
        "bf16": "kernels-not-used",
        "fp32": "accuracy-drop",
        "fp32, int4 cache": "kernels-not-used",
    }
    assert "NaN or infinity in prefill" in found["fp32"].message
    assert "too exact" in found["fp32, int4 cache"].message


@pytest.mark.slow
def test_a_wrong_fallback_turns_one_target_red_and_the_reference_is_computed_once(shop, bench):
    site = install_wheel(bench.wheel, shop.new_folder("site")).root
    edit(
        site / "llm_kernels/ops.py",
        "linear(x, weight)",
        "linear(x, weight) * (1.01 if MAJOR() == 9 else 1)",
    )
    edit(
        site / "llm_kernels/ops.py",
        "_DECODE_TOKENS = 16",
        "_DECODE_TOKENS = 0\nMAJOR = lambda: int(os.environ['MAJOR'])\nimport os",
    )
    wheel = shop.wheel({str(f.relative_to(site)): f for f in site.glob("llm_kernels/*")})
    targets = "[build]\nenv.MAJOR = 0\n[target.sm90]\nenv.MAJOR = 9"
    first = bench.run(
        shop, OPS + targets, wheel=wheel, env={"KERNELGATE_CACHE": shop.folder / "cache"}
    )
    assert "fallbacks" in first.only("sm90", "accuracy", "accuracy-drop").hint
    kept = {file: file.stat().st_ino for file in shop.folder.glob("cache/references/*")}
    bench.run(
        shop,
        OPS + targets.replace("MAJOR = 9", "MAJOR = 12"),
        wheel=wheel,
        env={"KERNELGATE_CACHE": shop.folder / "cache"},
    ).assert_clean()
    assert kept
    assert kept == {file: file.stat().st_ino for file in shop.folder.glob("cache/references/*")}


COUNTED = """
import pathlib, time

def reference(model):
    with pathlib.Path(__file__).with_name("computed").open("a") as file:
        file.write("once ")
    time.sleep(5)
"""


@pytest.mark.slow
def test_two_runs_at_once_compute_one_reference(shop, bench):
    shop.write("counted.py", COUNTED)
    matrix = f'[accuracy]\nmodel = "{bench.llama}"\nreference = "counted:reference"\n{OPS}'
    run = ["run", shop.write("m.toml", matrix), "--target=90", "--check=accuracy"]
    env = {"KERNELGATE_CACHE": shop.folder / "cache", "HF_HUB_OFFLINE": 1}

    def into(out):
        return shop.kernelgate(*run, f"--wheel={bench.wheel}", env=env, out=shop.folder / out)

    with ThreadPoolExecutor() as pool:
        assert [each.code for each in pool.map(into, ["a", "b"])] == [0, 0]
    assert (shop.folder / "computed").read_text() == "once "


FUNCTION = """#include <Python.h>
#include <cstdlib>
static PyObject* keep(PyObject*, PyObject* x) {
  return PyNumber_Multiply(x, PyFloat_FromDouble(std::getenv("FAULT") ? 1.01 : 1));
}
static PyMethodDef methods[] = {{"keep", keep, METH_O, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""


@pytest.mark.slow
def test_an_extensions_plain_function_is_counted_and_compared(shop, bench):
    source = "from tiny._C import keep\ndef same(x): return x\ndef patch(model): model.model.norm.register_forward_hook(lambda *a: keep(a[2]))"
    wheel = shop.wheel({"tiny/_C.so": shop.cxx(FUNCTION), "tiny/swap.py": source})
    run = bench.run(
        shop,
        'patch = "tiny.swap:patch"\nlimit = 2\nanswers = 0\nop-references.keep = "tiny.swap:same"\nenv = [{}, { FAULT = 1 }]',
        wheel=wheel,
    )
    healthy, faulty = variants(run).values()
    assert (healthy.status, faulty.status, healthy.calls) == ("pass", "fail", {"tiny._C.keep": 10})
    assert "| tiny.\\_C.keep | 10 | DEPARTS | gain 1% |" in (run.out / "report.md").read_text()


def test_an_op_with_no_cpu_implementation_needs_a_gpu(shop, bench):
    source = "import torch\ndef patch(model): model.model.norm.register_forward_hook(lambda *a: torch.ops.tiny.fits(a[2]))"
    wheel = shop.wheel(tiny_package(shop) | {"tiny/swap.py": source})
    run = bench.run(shop, 'patch = "tiny.swap:patch"\nlimit = 2\nanswers = 0', wheel=wheel)
    found = {each.code: each for each in run.findings("sm90", "accuracy")}
    assert "tiny::fits" in found["needs-gpu"].message
    assert (run.code, variants(run), found["not-emulated"].subject) == (3, {}, "small_kernel")


def test_a_cpu_implementation_is_no_pass_until_its_kernel_is_accepted(shop, bench):
    source = "import torch\ndef patch(model): model.model.norm.register_forward_hook(lambda *a: torch.ops.tiny.add(a[2].clone()))"
    wheel = shop.wheel(tiny_package(shop) | {"tiny/swap.py": source})
    settings = 'patch = "tiny.swap:patch"\nlimit = 1\nanswers = 0\n'
    run = bench.run(shop, settings, wheel=wheel)
    assert (run.code, run.only("sm90", "accuracy", "not-emulated", "warning").subject) == (3, "small_kernel")  # fmt: skip
    bench.run(shop, settings + allow("not-emulated", "small_kernel"), wheel=wheel).assert_clean()


@pytest.mark.slow
def test_what_is_absent_or_malformed_could_not_be_checked(shop, bench):
    no_model = bench.run(shop, PATCH + '[[accuracy.variant]]\nmodel = "nobody/nothing"')
    assert (
        "nobody/nothing" in no_model.only("sm90", "accuracy", "could-not-check", "warning").message
    )
    shop.write("data/train.jsonl", '{"question": "?"}')
    bad_data = bench.run(shop, PATCH, env={"KERNELGATE_GSM8K": shop.folder / "data"})
    assert "train.jsonl, line 1" in bad_data.stdout
    assert (no_model.code, bad_data.code) == (3, 3)
