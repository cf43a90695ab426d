"""`kernels/` through the harness: its own tests, the dropped GEMM, and the accuracy check."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from kernelgate.binary.package import install_wheel
from kernelgate.store import read_report
from launching import tiny_package
from workshop import ROOT, commit_all, edit

pytestmark = pytest.mark.xdist_group("llm_kernels")
DEFAULT_MATRIX = (ROOT / "matrices/default.toml").read_text()
HOST = {"HF_HUB_OFFLINE": 1, "CUDA_VISIBLE_DEVICES": ""}
TINY_LLAMA = """
import sys, tokenizers, torch, transformers
letters = ["<end>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
bytewise.decoder = tokenizers.decoders.ByteLevel()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>")
tokenizer.save_pretrained(sys.argv[1])
torch.manual_seed(0)
transformers.LlamaForCausalLM(transformers.LlamaConfig(
    vocab_size=257, hidden_size=32, intermediate_size=64, num_hidden_layers=2,
    num_attention_heads=2, initializer_range=0.2,
)).save_pretrained(sys.argv[1])
"""


def copy(shop):
    shop.write("matrices/default.toml", DEFAULT_MATRIX)
    project = shop.project(ROOT / "kernels", "kernels")
    # Laid out as in the repository, it can take its objects from a run of `nox`.
    shop.write(".gitignore", "/*\n!/kernels\n")
    commit_all(shop.folder)
    return project


@pytest.fixture(scope="module")
def healthy(module_shop):
    copy(module_shop)
    return module_shop.kernelgate(
        "run", "matrices/default.toml", "--check=symbols,ops,launch,scenarios,platforms"
    )


def wheel_of(run, target):
    (wheel,) = (run.out / "wheels" / target).iterdir()
    return wheel


def test_default_matrix_is_clean(healthy):
    healthy.assert_clean()
    assert healthy.report.findings == ()
    on_gpu = {
        i.target: {op.name for op in i.ops if op.runs_on_gpu} for i in healthy.report.inventories
    }
    assert on_gpu["sm100"] - on_gpu["sm90"] == {
        "llm_kernels::mla_decode",
        "llm_kernels::get_workspace_size",
    }
    assert on_gpu["sm90"] - on_gpu["sm121"] == {
        "llm_kernels::low_latency_gemm",
        "llm_kernels::router_gemm",
    }


def test_the_engine_under_each_setting_and_platform(healthy):
    def outcomes(target, check):
        return {v.name: v.summary for v in healthy.report.cell(target, check).variants}

    infers = {
        t: list(outcomes(t, "scenarios").values()).count("loads and infers")
        for t in healthy.report.targets
    }
    assert infers == {"sm90": 2, "sm100": 3, "sm121": 2}
    runs = {
        name
        for name, said in outcomes("sm121", "platforms").items()
        if said == "says yes, and runs"
    }
    assert runs == {"cpu: fp8", "cpu: fp8_e5m2", "cuda: fp8", "cuda: fp8_e5m2", "example: fp8_inc"}


def test_the_tracked_baseline_is_of_these_kernels(healthy):
    """To refresh it: nox -s pr, and copy reports/report.json over it."""
    stored, now = (
        {i.target: (i.sources, [(op.name, op.keys) for op in i.ops]) for i in report.inventories}
        for report in (read_report(ROOT / "reports/baseline.json"), healthy.report)
    )
    assert stored == now


def test_its_gpu_tests_reach_every_op_on_every_virtual_gpu(healthy):
    assert healthy.row("launch") == ["pass"] * 3
    for inventory in healthy.report.inventories:
        assert set(inventory.reached.ops) == {op.name for op in inventory.ops if op.runs_on_gpu}


@pytest.mark.parametrize("target", ["sm100", "sm121"])
def test_its_own_tests_pass_on_the_cpu(shop, healthy, target):
    site = install_wheel(wheel_of(healthy, target), shop.new_folder("site")).root
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "kernels/tests"],
        env=os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": ""},
        cwd=shop.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.usefixtures("healthy")
def test_registering_the_gemms_in_the_bindings_turns_sm121_red(shop):
    csrc = copy(shop) / "csrc"
    for folder, op in [("core", "low_latency_gemm"), ("moe", "router_gemm")]:
        registration = f'm.impl("{op}", TORCH_BOX(&{op}));'
        edit(csrc / folder / f"{op}.cu", registration, "")
        edit(csrc / folder / "bindings.cpp", "CUDA, m) {", f"CUDA, m) {{ {registration}")
    run = shop.both_ways("matrices/default.toml", "--check=symbols,ops", "--target=90,121")
    assert run.row("symbols") == run.row("import") == ["pass", "fail"]
    core, moe = run.findings("sm121", "symbols")
    assert "csrc/core/low_latency_gemm.cu defines it" in core.message
    assert "csrc/moe/router_gemm.cu defines it" in moe.message
    lost = {finding.subject: finding.items for finding in run.findings("sm121", "import")}
    assert lost["llm_kernels/_moe_C.abi3.so"] == ("llm_kernels::topk_softmax",)


@pytest.fixture(scope="module")
def model(module_shop):
    """Random weights: it tests the gate, and is no real model."""
    folder = module_shop.new_folder("model")
    subprocess.run([sys.executable, "-c", TINY_LLAMA, folder], check=True)
    return folder


def accuracy(shop, model, *options, patch="llm_kernels.models:patch", dtypes=("fp32",), env=None):
    settings = (
        f'model = "{model}"\npatch = "{patch}"\ndtypes = {list(dtypes)}\nlimit = 2\nmax-tokens = 4'
    )
    project = "kernels" if (shop.folder / "kernels").exists() else "."
    matrix = shop.write("m.toml", f'project = "{project}"\n[accuracy]\n{settings}')
    env = HOST | {"HF_HOME": shop.new_folder("hub")} | (env or {})
    return shop.kernelgate("run", matrix, "--target=sm121", "--check=accuracy", *options, env=env)


@pytest.fixture
def wheel(healthy):
    return f"--wheel={wheel_of(healthy, 'sm121')}"


def test_healthy_kernels_pass_and_the_report_says_what_did_not_run(shop, model, wheel):
    run = accuracy(shop, model, wheel, dtypes=["fp32", "bf16"])
    run.assert_clean()
    cell = run.report.cell("sm121", "accuracy")
    assert cell.evidence == "virtual"
    assert {finding.code for finding in cell.findings} == {"no-kernel-ran", "not-gsm8k"}
    fp32, bf16 = (variant.metrics for variant in cell.variants)
    # Another summation order than torch's: not zero, and harmless.
    assert 0 < fp32["kl"] < 1e-9 < bf16["kl"] < bf16["kl_limit"]
    assert "not gsm8k" in (run.out / "report.md").read_text()


@pytest.mark.usefixtures("healthy")
def test_a_norm_that_is_one_percent_off_fails(shop, model):
    edit(copy(shop) / "csrc/core/cpu.cpp", "scale = 1.0f /", "scale = 1.01f /")
    row = json.dumps({"question": "What is 2 + 3?", "answer": "2 + 3 = 5\n#### 5"})
    for split in ("train", "test"):
        shop.write(f"data/{split}.jsonl", f"\ufeff{row}\r\n\r\n{row}")
    run = accuracy(shop, model, env={"KERNELGATE_GSM8K": shop.folder / "data"})
    assert "llm_kernels::rms_norm" in run.only("sm121", "accuracy", "accuracy-drop").hint
    assert [f.code for f in run.findings("sm121", "accuracy", "note")] == ["no-kernel-ran"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("pass", "kernels-not-used"),
        ("real(model); model.model.norm.eps = float('nan')", "accuracy-drop"),
        ("raise KeyError('no such layer')", "accuracy-error"),
    ],
)
def test_a_bad_patch_fails(shop, model, wheel, body, code):
    shop.write("swap.py", f"from llm_kernels.models import patch as real\ndef patch(model): {body}")
    run = accuracy(shop, model, wheel, patch="swap:patch")
    assert run.only("sm121", "accuracy", code)
    assert run.code == 1


def test_a_wrong_fallback_turns_sm121_alone_red(shop, model, healthy):
    site = install_wheel(wheel_of(healthy, "sm90"), shop.new_folder("site")).root
    edit(site / "llm_kernels/ops.py", "linear(x, weight)", "linear(x, weight) * 1.01")
    edit(site / "llm_kernels/ops.py", "_DECODE_TOKENS = 16", "_DECODE_TOKENS = 10**6")
    other = install_wheel(wheel_of(healthy, "sm121"), shop.new_folder("site")).root
    shutil.copy(site / "llm_kernels/ops.py", other / "llm_kernels")
    wheels = [
        f"--wheel={target}={shop.wheel({str(f.relative_to(root)): f for f in root.glob('llm_kernels/*')})}"
        for target, root in (("sm90", site), ("sm121", other))
    ]
    run = accuracy(shop, model, "--target=sm90", *wheels)
    assert run.only("sm121", "accuracy", "accuracy-drop")
    assert run.report.cell("sm90", "accuracy").status == "pass"


def test_an_op_with_no_cpu_implementation_needs_a_gpu(shop, model):
    source = "import torch\ndef patch(model): model.model.norm.register_forward_hook(lambda *a: torch.ops.tiny.fits(a[2]))"
    files = tiny_package(shop) | {"tiny/swap.py": source}
    run = accuracy(shop, model, f"--wheel={shop.wheel(files)}", patch="tiny.swap:patch")
    assert "tiny::fits" in run.only("sm121", "accuracy", "needs-gpu", "warning").message
    assert (run.code, run.report.cell("sm121", "accuracy").variants) == (3, ())


def test_what_is_absent_or_malformed_could_not_be_checked(shop, model, wheel):
    no_model = accuracy(shop, "nobody/nothing", wheel)
    assert (
        "nobody/nothing" in no_model.only("sm121", "accuracy", "could-not-check", "warning").message
    )
    shop.write("data/train.jsonl", '{"question": "?"}')
    bad_data = accuracy(shop, model, wheel, env={"KERNELGATE_GSM8K": shop.folder / "data"})
    assert "train.jsonl, line 1" in bad_data.stdout
    assert (no_model.code, bad_data.code) == (3, 3)
