"""vLLM's published wheel, served on the virtual GPU. `-s` shows each cell.

FlashInfer compiles its kernels when a target first needs them, which takes minutes.
"""

import sys

import pytest

import vllm_inputs

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm")]
TARGETS = ("sm90", "sm100", "sm121")
ANSWERS = "loads and infers, and its answer means nothing"


def kernelgate(shop, *arguments):
    program = [vllm_inputs.python(), "-m", "kernelgate"]
    return shop.kernelgate(*arguments, env=vllm_inputs.variables(), program=program)


def scenario(shop, downloads, target, name):
    wheel = downloads.wheel("vllm", vllm_inputs.VERSION)
    options = f"--target={target}", "--check=scenarios", f"--scenario={name}"
    run = kernelgate(shop, "run", vllm_inputs.source(), "--wheel", wheel, *options)
    cell = run.report.cell(target, "scenarios")
    print(f"\n{target}, {cell.seconds:.0f} s:", *((v.name, v.summary) for v in cell.variants))
    assert not run.findings(target, "scenarios", "error"), run.stdout
    assert cell.evidence == "virtual"
    return run, [each.summary.partition(":")[0] for each in cell.variants]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("switches", [[], ["--enforce-eager"]], ids=["default", "eager"])
def test_exec_serves_with_no_switch_and_judges_every_launch(shop, target, switches):
    client = [sys.executable, shop.write("client.py", vllm_inputs.CLIENT)]
    server = ["vllm", "serve", "HuggingFaceTB/SmolLM2-135M-Instruct", *switches]
    run = kernelgate(shop, "exec", f"--target={target}", "--", *client, *server)
    (cell,) = run.report.cells
    print(f"\n{target}, {cell.seconds:.0f} s: {cell.summary}")
    # The wheel has no PTX of most kernels.
    assert (run.code, {f.code for f in run.findings(target, "launch")}) == (3, {"not-emulated"})
    assert "tokens: 8" in run.stdout
    assert (cell.evidence, "all launchable" in cell.summary) == ("virtual", True)
    assert any("means nothing" in finding.message for finding in cell.findings)
    assert ("Graph capturing finished" in run.stdout + run.stderr) == (not switches)


@pytest.mark.parametrize(
    ("target", "outcomes", "code"),
    [
        ("sm90", [ANSWERS] * 4, 0),
        ("sm100", ["could not check", ANSWERS, ANSWERS, "could not check"], 3),
        ("sm121", [ANSWERS, ANSWERS, ANSWERS, "refused at load, as declared"], 0),
    ],
    ids=TARGETS,
)
def test_the_attention_backends_and_cache_dtypes(shop, downloads, target, outcomes, code):
    run, found = scenario(shop, downloads, target, "attention")
    assert (found, run.code) == (outcomes, code), run.stdout
    gaps = run.findings(target, "scenarios", "unchecked")
    assert all("libcute_dsl_runtime.so has the CUDA runtime linked" in f.message for f in gaps)


@pytest.mark.parametrize("name", ["moe", "tensor parallel"])
def test_an_moe_model_answers_on_one_device_and_on_two(shop, downloads, name):
    run, found = scenario(shop, downloads, "sm90", name)
    assert (found, run.code) == ([ANSWERS], 0), run.stdout
