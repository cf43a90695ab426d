"""The night's runs of vLLM's matrix file: MLA, NVFP4 MoE, a score that can fail, and the defaults.

vLLM is built from its source, and every kernel is emulated. `-s` shows the figures.
"""

import json
import re
import tomllib

import pytest

import vllm_inputs
from vllm_inputs import emulated_cell, gate, named_ops
from workshop import edit

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm"), pytest.mark.usefixtures("models")]
MLA, GROUPED_GEMM = "_C::sm100_cutlass_mla_decode", "_C::cutlass_fp4_group_mm"
SERVES = "loads and infers"
# This card makes a folder the data set that lm-eval's gsm8k names, in case the hub is out of reach.
CARD = {
    "configs": [
        {
            "config_name": "main",
            "data_files": [{"split": s, "path": f"{s}.jsonl"} for s in ("train", "test")],
        }
    ]
}
TOO_LARGE = """template <class T> struct TooLarge {
  CUTLASS_HOST_DEVICE T operator()(T const& x) const { return cutlass::multiplies<T>{}(x, 1.01f); }
};
"""


@pytest.fixture
def models(source, with_gsm8k):
    vllm_inputs.make_models(source)


def variant(shop, source, name, target):
    run = gate(shop, source, "--check=accuracy", f"--variant={name}", f"--target={target}")
    cell = emulated_cell(run, target, "accuracy")
    assert "not gsm8k" not in cell.summary, "Name its data in KERNELGATE_GSM8K."
    (found,) = cell.variants
    assert 0 < found.metrics["kl"] < found.metrics["kl_limit"]
    return found


def scenario(shop, source, name, target):
    run = gate(shop, source, "--check=scenarios", f"--scenario={name}", f"--target={target}")
    return emulated_cell(run, target, "scenarios")


def outcomes(cell):
    return [each.summary.partition(":")[0] for each in cell.variants]


def test_mla_through_the_lm_eval_command(shop, source):
    folder = source / "openai" / "gsm8k"
    folder.mkdir(parents=True)
    (folder / "README.md").write_text(f"---\n{json.dumps(CARD)}\n---\n")
    for split in ("train", "test"):
        (folder / f"{split}.jsonl").symlink_to(vllm_inputs.gsm8k() / f"{split}.jsonl")
    cell = scenario(shop, source, "lm-eval-mla-seeded-weights", "sm100")
    assert outcomes(cell) == [SERVES]
    assert any("Sm100FmhaMlaKernel" in name for name in cell.coverage.kernels)


@pytest.mark.parametrize("target", ["sm90", "sm100", "sm121"])
def test_mla_has_the_log_probabilities_of_transformers(shop, source, target):
    backend = "cutlass" if target == "sm100" else "triton"
    found = variant(shop, source, f"{backend}-mla-seeded-weights", target)
    assert (MLA in [each.op for each in found.ops]) == (target == "sm100")


@pytest.mark.parametrize("target", ["sm90", "sm100", "sm121"])
def test_cutlass_mla_serves_on_sm100_and_is_refused_elsewhere(shop, source, target):
    first = SERVES if target == "sm100" else "refused at load, as declared"
    assert outcomes(scenario(shop, source, "mla-seeded-weights", target)) == [first, SERVES]


def test_an_mla_decode_that_is_one_percent_wrong_is_named_on_sm100_alone(shop, source):
    (file,) = source.glob("csrc/**/sm100_fmha_mla_tma_warpspecialized.hpp")
    file.write_text(file.read_text().replace("scale / row_sum", "scale * 1.01f / row_sum"))
    names = (f"--variant={backend}-mla-seeded-weights" for backend in ("cutlass", "triton"))
    run = gate(shop, source, "--check=accuracy", *names)
    assert run.row("accuracy") == ["pass", "fail", "pass"], run.stdout
    assert named_ops(shop, source, run, "sm100") == (MLA,)


@pytest.mark.parametrize("target", ["sm121", "sm100"])
@pytest.mark.parametrize("backend", ["cutlass", "marlin"])
def test_nvfp4_agrees_with_its_dequantised_weights(shop, source, backend, target):
    found = variant(shop, source, f"nvfp4-{backend}", target)
    assert (GROUPED_GEMM in [each.op for each in found.ops]) == (backend == "cutlass")


@pytest.mark.parametrize("target", ["sm121", "sm100"])
@pytest.mark.parametrize("backend", ["cutlass", "marlin", "flashinfer_cutlass"])
def test_nvfp4_serves(shop, source, backend, target):
    name = f"nvfp4 [VLLM_USE_FLASHINFER_SAMPLER=0 --moe-backend {backend}]"
    assert outcomes(scenario(shop, source, name, target)) == [SERVES]


def test_a_grouped_gemm_that_is_one_percent_wrong_is_named_on_sm121_alone(shop, source):
    file = source / "csrc/quantization/fp4/nvfp4_blockwise_moe_kernel.cu"
    start = "void run_fp4_blockwise_scaled_group_mm_sm120("
    edit(file, start, TOO_LARGE + start)
    edit(file, "LinearCombination<\n      ElementD,", "LinCombEltAct<TooLarge, ElementD,")
    targets = "--target=sm100", "--target=sm121"
    run = gate(shop, source, "--check=accuracy", "--variant=nvfp4-cutlass", *targets)
    assert run.row("accuracy") == ["pass", "fail"], run.stdout
    assert named_ops(shop, source, run, "sm121") == (GROUPED_GEMM,)


def test_granite_loses_no_more_answers_than_chance_would(shop, source):
    found = variant(shop, source, "granite", "sm90")
    score = next(each for each in found.scores if each.metric.endswith("flexible-extract"))
    assert (score.questions, score.smallest_drop is not None) == (32, True)
    assert "against transformers" in found.summary


def test_the_defaults_give_the_greedy_text_of_transformers(shop, source):
    import transformers

    (table,) = (
        each
        for each in tomllib.loads(vllm_inputs.MATRIX.read_text())["scenario"]
        if each["name"] == "default-text"
    )
    generate = transformers.pipeline("text-generation", table["serve"].split()[2], dtype="float32")
    prompt, tokens = table["request"]["prompt"], table["request"]["max_tokens"]
    (made,) = generate(prompt, max_new_tokens=tokens, do_sample=False, return_full_text=False)
    assert re.fullmatch(table["expect"], made["generated_text"])
    cell = scenario(shop, source, "default-text", "sm121")
    assert outcomes(cell) == [SERVES]
    assert any("flash_fwd" in name for name in cell.coverage.kernels)
