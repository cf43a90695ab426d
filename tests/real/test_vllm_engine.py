"""vLLM built from its source, with every kernel emulated. `-s` shows the figures."""

import json
import re
from pathlib import Path

import pytest

import vllm_inputs
from vllm_inputs import emulated_cell, gate
from workshop import edit

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm")]
on_each_target = pytest.mark.parametrize("target", ["sm90", "sm100", "sm121"])
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Tom has 3 boxes of 12 pencils, and gives 5 away. To find how many are left, we"
SERVER = """
[[scenario]]
name = "greedy"
serve = "vllm serve {model} --host 127.0.0.1 --dtype float32 --attention-backend TRITON_ATTN --enforce-eager --max-model-len 256"
env = {{ VLLM_USE_FLASHINFER_SAMPLER = "0" }}
request = {{ prompt = "{prompt}", max_tokens = 32, temperature = 0 }}
expect = {answer}
timeout = 3600
"""


@on_each_target
def test_cutlass_scaled_mm(shop, source, target):
    suite = shop.write("products.py", Path(__file__).with_name("vllm_products.py").read_text())
    vllm_inputs.set_command(source, "pytest", "-v", "--tb=short", suite)
    run = gate(shop, source, "--check=launch", f"--target={target}")
    emulated_cell(run, target, "launch")
    assert list(run.test_outcomes(target).values()) == ["PASSED"] * 8


@on_each_target
@pytest.mark.usefixtures("with_gsm8k")
def test_gsm8k_runs_and_its_log_probabilities_are_the_models(shop, source, target):
    run = gate(shop, source, "--check=accuracy", "--variant=smollm2", f"--target={target}")
    cell = emulated_cell(run, target, "accuracy")
    assert "not gsm8k" not in cell.summary, "Name its data in KERNELGATE_GSM8K."
    assert len(cell.variants) == 2
    for variant in cell.variants:
        assert "exact_match" in variant.metrics
        assert 0 < variant.metrics["kl"] < variant.metrics["kl_limit"]
        assert "_C::silu_and_mul" in [each.op for each in variant.ops]


@on_each_target
def test_the_server_gives_the_greedy_answer_of_transformers(shop, source, target):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    asked = tokenizer(PROMPT, return_tensors="pt")
    made = model.generate(**asked, max_new_tokens=32, do_sample=False)[0, asked.input_ids.numel() :]
    assert len(made) == 32
    answer = json.dumps(rf"\A{re.escape(tokenizer.decode(made))}\Z")
    with (source / "kernelgate.toml").open("a") as file:
        file.write(SERVER.format(model=MODEL, prompt=PROMPT, answer=answer))
    run = gate(shop, source, "--check=scenarios", "--scenario=greedy", f"--target={target}")
    assert [each.summary for each in emulated_cell(run, target, "scenarios").variants] == [
        "loads and infers"
    ]


def test_a_kernel_that_is_one_percent_wrong_on_sm121_is_named_there_alone(shop, source):
    vllm_inputs.spoil_silu_on_sm121(source)
    edit(source / "kernelgate.toml", "limit = 4\n", "limit = 1\ncompare = 2\n")
    edit(source / "kernelgate.toml", '["auto", "fp8"]', '["auto"]')
    run = gate(shop, source, "--check=accuracy", "--variant=smollm2")
    assert run.row("accuracy") == ["pass", "pass", "fail"], run.stdout
    assert vllm_inputs.named_ops(shop, source, run, "sm121") == ("_C::silu_and_mul",)
