"""Plans an engine's lm-eval run from the matrix file, and from a YAML config like vLLM's."""

import importlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelgate.checks.accuracy.answers import Gate
from kernelgate.config.accuracy import LONG_NAMES, Accuracy, Case
from kernelgate.config.reader import Table
from kernelgate.errors import CannotCheckError, InputError
from kernelgate.support.files import read_text

# The arguments that vLLM's own test passes unless the YAML config sets them. The expected scores in
# vLLM's configs were measured with these arguments.
_VLLM_DEFAULTS = {"enforce_eager": True, "add_bos_token": True, "max_model_len": 4096}
_VLLM_KEYS = (
    *(*_VLLM_DEFAULTS, "kv_cache_dtype", "moe_backend", "attention_backend", "tokenizer_mode"),
    *("gpu_memory_utilization", "max_num_batched_tokens"),
)


@dataclass(frozen=True)
class Plan:
    backend: str
    model: str
    tasks: list[str]
    # `args` is passed to the backend, and `options` to lm-eval's `simple_evaluate`.
    args: dict[str, Any]
    options: dict[str, Any]
    gate: Gate
    env: dict[str, str] = field(default_factory=dict)
    # Whether the YAML config asks for the chat template, or None if it does not say.
    chat_template: bool | None = None


def plan(settings: Accuracy, case: Case) -> Plan:
    own = {
        "num_fewshot": settings.shots,
        "limit": settings.answered,
        "gen_kwargs": {"max_gen_toks": settings.max_tokens},
    }
    expected = {("gsm8k", metric): value for metric, value in settings.expected.items()}
    gate = Gate(expected, settings.tolerance, is_only_gate=not settings.compare)
    args: dict[str, Any] = {"batch_size": settings.batch_size}
    made = Plan(settings.backend, settings.model, ["gsm8k"], args, own, gate)
    if settings.config:
        try:
            made = _from_config(settings, made)
        except InputError as error:
            raise CannotCheckError(str(error)) from None
    made.args["pretrained"] = made.model
    if case.dtype:
        made.args["dtype"] = LONG_NAMES[case.dtype]
    if not settings.patch:
        made.args.update(case.cache_options)
    if settings.attention_backend:
        made.args["attention_backend"] = settings.attention_backend
    if settings.compare and settings.op_references:
        # Ops can be intercepted only where Python calls them, in the probe's own process.
        made.args["enforce_eager"] = True
        made.env["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    return made


def _from_config(settings: Accuracy, own: Plan) -> Plan:
    """Returns the plan `own` with the settings of the YAML config applied.

    Keys that kernelgate does not use are ignored, so that an existing file needs no edits.
    """
    file, yaml = Path(settings.config), importlib.import_module("yaml")
    try:
        data = yaml.safe_load(read_text(file))
    except (yaml.YAMLError, RecursionError) as error:
        said = " ".join(str(error).split())
        raise InputError(f"{file} is not valid YAML: {said}. Correct that line.") from None
    if not isinstance(data, dict):
        raise InputError(f"{file} is no lm-eval config. It needs model_name and tasks.")
    data = {key: value for key, value in data.items() if value is not None}
    top, given = Table(data, str(file), "", None), set(settings.given)
    tasks, expected = [], {}
    for task in top.tables("tasks", None) or top.fail("tasks", "is missing. Add a list of them."):
        tasks.append(task.required_text("name", "the name of an lm-eval task"))
        for metric in task.tables("metrics", None):
            name = metric.required_text("name", 'such as "exact_match,strict-match"')
            expected[tasks[-1], name] = metric.real("value")
    model = top.required_text("model_name", "the model's name on the hub, or its folder")
    model = str(file.parent / model) if (file.parent / model).is_dir() else model
    backend = own.backend or top.text("backend") or ("hf" if settings.patch else "vllm")
    args = {key: data[key] for key in ("trust_remote_code",) if key in data}
    if backend.startswith("vllm"):
        args |= _VLLM_DEFAULTS | {key: data[key] for key in _VLLM_KEYS if key in data}
    usual = "auto" if backend.startswith("vllm") else settings.batch_size
    batch = settings.batch_size if "batch-size" in given else data.get("batch_size", usual)
    limit = top.real("limit") if "limit" in data else None
    options = {
        "num_fewshot": top.number("num_fewshot", 0, least=0) if "num_fewshot" in data else None,
        "limit": int(limit) if limit and limit >= 1 else limit,
        "gen_kwargs": data.get("gen_kwargs"),
        "apply_chat_template": data.get("apply_chat_template", backend == "vllm-vlm"),
        "fewshot_as_multiturn": data.get("fewshot_as_multiturn", False),
    }
    keys = {
        "shots": "num_fewshot",
        "limit": "limit",
        "answers": "limit",
        "max-tokens": "gen_kwargs",
    }
    options |= {option: own.options[option] for key, option in keys.items() if key in given}
    relative = top.fraction("rtol") if "rtol" in data else None
    return Plan(
        backend,
        own.model if "model" in given else model,
        tasks,
        args | {"batch_size": batch},
        options,
        replace(own.gate, expected={**expected, **own.gate.expected}, relative=relative),
        top.variables("env_vars"),
        bool(data["apply_chat_template"]) if "apply_chat_template" in data else None,
    )
