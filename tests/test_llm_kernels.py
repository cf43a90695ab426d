"""`kernels/` through the harness: its own tests, the dropped GEMM, and the accuracy check."""

import json
import os
import subprocess
import sys

import pytest

from kernelgate.binary.package import install_wheel
from workshop import ROOT, edit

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
    return shop.project(ROOT / "kernels", "kernels")


@pytest.fixture(scope="module")
def healthy(module_shop):
    copy(module_shop)
    return module_shop.kernelgate("run", "matrices/default.toml", "--check=symbols,ops")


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
def test_registering_the_gemms_in_the_bindings_turns_exactly_sm121_red(shop):
    csrc = copy(shop) / "csrc"
    for folder, op in [("core", "low_latency_gemm"), ("moe", "router_gemm")]:
        registration = f'm.impl("{op}", TORCH_BOX(&{op}));'
        edit(csrc / folder / f"{op}.cu", registration, "")
        edit(csrc / folder / "bindings.cpp", "CUDA, m) {", f"CUDA, m) {{ {registration}")
    run = shop.kernelgate("run", "matrices/default.toml", "--check=symbols,ops")
    assert run.row("symbols") == run.row("import") == ["pass", "pass", "fail"]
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
    assert cell.evidence == "host"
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


def test_an_op_with_no_cpu_implementation_needs_a_gpu(shop, model, wheel):
    shop.write(
        "swap.py",
        """
import torch
torch.library.define("extra::norm", "(Tensor x) -> Tensor")
torch.library.impl("extra::norm", "cuda", torch.clone)
def patch(model): model.model.norm.forward = torch.ops.extra.norm
""",
    )
    run = accuracy(shop, model, wheel, patch="swap:patch")
    assert run.only("sm121", "accuracy", "needs-gpu", "warning").unchecked
    assert run.code == 3


def test_what_is_absent_or_malformed_could_not_be_checked(shop, model, wheel):
    no_model = accuracy(shop, "nobody/nothing", wheel)
    assert (
        "nobody/nothing" in no_model.only("sm121", "accuracy", "could-not-check", "warning").message
    )
    shop.write("data/train.jsonl", '{"question": "?"}')
    bad_data = accuracy(shop, model, wheel, env={"KERNELGATE_GSM8K": shop.folder / "data"})
    assert "train.jsonl, line 1" in bad_data.stdout
    assert (no_model.code, bad_data.code) == (3, 3)
