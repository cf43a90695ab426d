"""lm-eval's `hf` backend, vLLM's YAML files, and a server on the loopback."""

import json

import pytest

from kernelgate.checks.accuracy.plans import plan
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import CannotCheckError, InputError
from workshop import PROJECTS

pytestmark = pytest.mark.xdist_group("accuracy")
CONFIG = """\ufeff# As vLLM keeps them.\r
model_name: "{model}"\r
tasks:\r
- name: "gsm8k"\r
  metrics:\r
  - name: "exact_match,strict-match"\r
    value: 0.75\r
limit: 6\r
num_fewshot: 2\r
kv_cache_dtype: fp8\r
required_gpu_arch: [gfx942]\r
gen_kwargs: "max_gen_toks=4"\r
env_vars:\r
  USE_FP4: 1\r
"""
SERVER = f"""
[[scenario]]
name = "adder"
serve = ["python", "{PROJECTS / "adder.py"}"]
"""


@pytest.fixture
def sums(shop):
    """Ten of the twenty are large enough for a norm that is 3% off to spoil them."""
    pairs = [(n, 1) for n in range(10)] + [(n, 100) for n in range(10)]
    rows = ({"question": f"What is {a} + {b}?", "answer": f"#### {a + b}"} for a, b in pairs)
    text = "\n".join(map(json.dumps, rows))
    for split in ("train", "test"):
        shop.write(f"sums/{split}.jsonl", text)
    return {"KERNELGATE_GSM8K": shop.folder / "sums"}


@pytest.mark.compiles
@pytest.mark.slow
def test_hf_with_a_config_fails_on_its_expected_score_and_without_the_ops(shop, bench, sums):
    shop.write("tiny.yaml", CONFIG.format(model=bench.llama))
    run = bench.run(
        shop,
        'backend = "hf"\n[[accuracy.variant]]\nconfig = "tiny.yaml"\npatch = "llm_kernels.models:patch"\n'
        '[[accuracy.variant]]\nargs = "dtype=float32"\nlimit = 1',
        env=sums,
    )
    drop, unused = run.findings("sm90", "accuracy")
    assert (drop.code, drop.subject, unused.code) == ("accuracy-drop", "tiny", "kernels-not-used")
    assert "0.0% on 6 questions" in drop.message
    assert "expected 75.0%, a drop of 58.3 points would show" in drop.message
    cell = run.report.cell("sm90", "accuracy")
    assert (cell.evidence, cell.variants[0].calls["llm_kernels::rms_norm"] > 0) == ("virtual", True)


@pytest.mark.compiles
@pytest.mark.slow
def test_a_server_is_compared_with_the_baseline_question_by_question(shop, bench, sums):
    settings = 'scenario = "adder"\nlimit = 20\n{}\n' + SERVER
    first = bench.run(shop, settings.format(""), env=sums | {"http_proxy": "http://127.0.0.1:9"})
    assert first.only("sm90", "accuracy", "gate-cannot-fail", "warning")
    (variant,) = first.report.cell("sm90", "accuracy").variants
    assert (first.code, variant.metrics, list(variant.calls)) == (
        0,
        {"exact_match": 1},
        ["llm_kernels::rms_norm"],
    )

    healthy = bench.run(shop, settings.format(""), f"--baseline={first.out}", env=sums)
    healthy.assert_clean()
    assert "a drop of 35.0 points would show; 0 lost and 0 gained" in healthy.stdout

    faulty = bench.run(
        shop, settings.format('env.FAULT = "tail"'), f"--baseline={first.out}", env=sums
    )
    assert (faulty.code, faulty.report.cell("sm90", "accuracy").variants[0].status) == (1, "fail")
    assert "10 lost and 0 gained, which chance would give with p = 0.001" in faulty.stdout


@pytest.mark.compiles
@pytest.mark.slow
def test_a_server_that_does_not_start_fails(shop, bench):
    server = SERVER.replace(
        f'"{PROJECTS / "adder.py"}"', '"-c", "raise ValueError(\'no backend\')"'
    )
    run = bench.run(shop, f'scenario = "adder"\n{server}')
    assert "no backend" in run.only("sm90", "accuracy", "accuracy-error").message


TASK = """
task: sums
dataset_path: json
dataset_kwargs: {{data_files: {{test: "{data}"}}}}
test_split: test
output_type: multiple_choice
doc_to_text: "{{{{question}}}}"
doc_to_choice: ["yes", "no"]
doc_to_target: 0
metric_list: [{{metric: acc}}]
"""


@pytest.mark.compiles
@pytest.mark.slow
def test_through_a_server_a_config_gets_its_tokenizer_and_its_chat_template(shop, bench, sums):
    model = shop.project(bench.llama, "chat")
    shop.write(
        "chat/chat_template.jinja", "{% for each in messages %}{{ each.content }}{% endfor %}"
    )
    task = shop.write("sums.yaml", TASK.format(data=shop.folder / "sums/test.jsonl"))
    tasks = {"scored": f"{task}", "chat": "gsm8k"}
    for name, extra in (("scored", ""), ("chat", "apply_chat_template: true\nnum_fewshot: 0")):
        shop.write(
            f"{name}.yaml",
            f"model_name: {model}\nlimit: 2\ntasks: [{{name: {tasks[name]}}}]\n{extra}",
        )
    variants = "".join(f'[[accuracy.variant]]\nconfig = "{name}.yaml"\n' for name in tasks)
    prompts = shop.folder / "prompts"
    run = bench.run(
        shop,
        f'scenario = "adder"\n{variants}model = "{model}"\n{SERVER}',
        env=sums | {"PROMPTS": prompts},
    )
    scored, chat = run.report.cell("sm90", "accuracy").variants
    assert (run.code, scored.scores[0].questions, chat.scores[0].questions) == (0, 2, 2), run.stdout
    # Only a client that applies the template itself sends tokens to be continued.
    assert prompts.read_text().split() == ["text", *["echo"] * 4, "text", "tokens", "tokens"]


def planned(shop, config, settings=""):
    shop.write("big.yaml", config)
    accuracy = load_matrix(
        shop.write("m.toml", f'[accuracy]\nconfig = "big.yaml"\n{settings}')
    ).accuracy
    return plan(accuracy, accuracy.cases[0])


def test_a_config_asks_what_vllm_would_and_the_matrix_overrides_it(shop):
    asked = planned(shop, CONFIG.format(model="org/big"))
    assert (asked.backend, asked.tasks, asked.env) == ("vllm", ["gsm8k"], {"USE_FP4": "1"})
    assert asked.args == {
        "pretrained": "org/big",
        "kv_cache_dtype": "fp8",
        "batch_size": "auto",
        "enforce_eager": True,
        "add_bos_token": True,
        "max_model_len": 4096,
    }
    assert (asked.options["limit"], asked.options["num_fewshot"]) == (6, 2)
    assert asked.gate.expected == {("gsm8k", "exact_match,strict-match"): 0.75}
    own = planned(shop, CONFIG.format(model="org/big"), 'limit = 3\ndtypes = "bf16"')
    assert (own.options["limit"], own.args["dtype"]) == (3, "bfloat16")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("tasks: [", "not valid YAML"),
        ("a.yaml\nb.yaml", "no lm-eval config"),
        ("model_name: a", "tasks is missing"),
        (CONFIG.replace("0.75", "high"), r"tasks\[1\].metrics\[1\].value should be a number"),
    ],
)
def test_a_malformed_config_could_not_be_checked(shop, config, said):
    with pytest.raises(CannotCheckError, match=rf"big.yaml.*{said}"):
        planned(shop, config)


@pytest.mark.parametrize(
    ("keys", "questions"),
    [
        ("", 4),
        ('expected = "30%"', 0),
        ('expected = "30%"\ncompare = 2', 2),
        ('args = { quantization = "fp8" }', 0),
        ('kv-cache-dtypes = ["nvfp4"]', 0),
    ],
)
def test_vllm_is_compared_by_default_only_where_it_should_match_the_model(shop, keys, questions):
    settings = load_matrix(shop.write("m.toml", f'[accuracy]\nbackend = "vllm"\n{keys}')).accuracy
    assert settings.compare == questions
    assert plan(settings, settings.cases[0]).gate.is_only_gate == (not questions)


def test_each_attention_backend_and_cache_is_a_run_of_its_own(shop):
    text = """[accuracy]
        backend = "vllm"
        attention-backends = ["TRITON_ATTN", "FLASH_ATTN"]
        kv-cache-dtypes = ["auto", "fp8"]"""
    evaluations = load_matrix(shop.write("m.toml", text)).accuracy.evaluations
    asked = {case.name: plan(each, case).args for each in evaluations for case in each.cases}
    assert {
        name: (a["attention_backend"], a.get("kv_cache_dtype")) for name, a in asked.items()
    } == {
        "vllm [TRITON_ATTN]": ("TRITON_ATTN", None),
        "vllm [TRITON_ATTN]: fp8 cache": ("TRITON_ATTN", "fp8"),
        "vllm [FLASH_ATTN]": ("FLASH_ATTN", None),
        "vllm [FLASH_ATTN]: fp8 cache": ("FLASH_ATTN", "fp8"),
    }


@pytest.mark.parametrize(
    ("name", "kept"),
    [("a", ["a [X]", "a [Y]"]), ("a [Y]", ["a [Y]"]), ("b: bf16", ["b"]), ("c", None)],
)
def test_a_variant_is_chosen_by_any_name_that_the_report_shows(shop, name, kept):
    text = """[accuracy]
        backend = "vllm"
        variant = [{ name = "a", attention-backends = "X, Y" }, { name = "b", dtypes = "bf16" }]"""
    matrix = load_matrix(shop.write("m.toml", text))
    if kept:
        assert [each.name for each in matrix.with_variants([name]).accuracy.evaluations] == kept
    else:
        with pytest.raises(InputError, match="no accuracy variant 'c'"):
            matrix.with_variants([name])


@pytest.mark.compiles
def test_a_models_folder_that_was_never_made_is_no_failure_of_the_project(shop, bench):
    run = bench.run(shop, 'backend = "hf"\n[[accuracy.variant]]\nmodel = "../absent"')
    assert (run.code, "../absent does not exist" in run.stdout) == (3, True), run.stdout
