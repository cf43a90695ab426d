"""Reads the [accuracy] table of a matrix file, and its variants."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from kernelgate.config.reader import Table
from kernelgate.config.scenarios import Scenario
from kernelgate.cuda.targets import Target
from kernelgate.errors import suggest

HEADLINE = "exact_match,flexible-extract"
LONG_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_DTYPES = {name: short for short, long in LONG_NAMES.items() for name in (short, long)}
# The kv-cache dtypes whose rounding kernelgate can itself apply to the reference model, each with
# torch's name for the dtype.
KV_CACHES = {
    "auto": "",
    "fp8": "float8_e4m3fn",
    "fp8_e4m3": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
}
_ENGINES = ("backend", "scenario", "config")
_KEYS = (
    *("model", "patch", "options", "reference", "op-references", "dtypes", "kv-cache-dtypes"),
    *("limit", "answers", "shots", "max-tokens", "batch-size", "expected", "tolerance"),
    *(*_ENGINES, "args", "attention-backends", "compare", "env", "requires", "timeout"),
    *("reference-model", "targets"),
)
# Maps a key to the other keys that mean nothing beside it.
_CLASHES = {
    "scenario": (
        *("patch", "backend", "dtypes", "kv-cache-dtypes", "options", "reference"),
        *("attention-backends", "compare", "reference-model"),
    ),
}
# These keys say what to compare with. A variant with an engine of its own does not inherit them.
_REFERENCES = ("reference", "reference-model", "op-references")
_COMPARED = 4


class Case(NamedTuple):
    """One dtype and kv-cache dtype of an evaluation, which has an outcome of its own."""

    name: str
    dtype: str
    kv_cache_dtype: str

    @property
    def cache_options(self) -> dict[str, str]:
        """The options that tell a patch or a backend the kv-cache dtype."""
        return {} if self.kv_cache_dtype == "auto" else {"kv_cache_dtype": self.kv_cache_dtype}


@dataclass(frozen=True)
class Accuracy:
    patch: str = ""
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    limit: int = 8
    shots: int = 1
    max_tokens: int = 128
    dtypes: tuple[str, ...] = ("fp32",)
    timeout: int = 3600
    name: str = ""
    kv_cache_dtypes: tuple[str, ...] = ("auto",)
    options: dict[str, Any] = field(default_factory=dict)
    reference: str = ""
    # The model that transformers loads in place of an engine's, such as its dequantised weights.
    reference_model: str = ""
    # Maps an op's name to its reference, as "module:function". The key "*" names a module that has
    # a function for each op.
    op_references: dict[str, str] = field(default_factory=dict)
    # How many questions get a generated answer. None means `limit`.
    answers: int | None = None
    batch_size: int = 8
    # The expected score of each metric, by the metric's name.
    expected: dict[str, float] = field(default_factory=dict)
    tolerance: float | None = None
    backend: str = ""
    args: dict[str, Any] | str = ""
    scenario: str = ""
    config: str = ""
    env: dict[str, str] = field(default_factory=dict)
    requires: tuple[str, ...] = ()
    attention_backend: str = ""
    # The number of questions on which an engine's log-probabilities are compared with those of
    # transformers.
    compare: int = 0
    # The targets on which the evaluation runs. Empty means all targets.
    targets: tuple[Target, ...] = ()
    # The keys that the matrix file sets. They override the values in the `config` file.
    given: tuple[str, ...] = ()
    # The variants, which run in place of this evaluation if there are any.
    variants: tuple["Accuracy", ...] = ()

    @property
    def evaluations(self) -> tuple["Accuracy", ...]:
        return self.variants or (self,)

    @property
    def names(self) -> tuple[str, ...]:
        """What --variant accepts: the name, the name without its settings, and each case's."""
        names = self.name, self.name.partition(" [")[0], *(case.name for case in self.cases)
        return tuple(dict.fromkeys(filter(None, names)))

    def is_for(self, target: Target) -> bool:
        return target in (self.targets or (target,))

    @property
    def is_engine(self) -> bool:
        return bool(self.backend or self.scenario or self.config)

    @property
    def answered(self) -> int:
        return self.limit if self.answers is None else self.answers

    @property
    def cases(self) -> list[Case]:
        """One case for each dtype and kv-cache dtype. An engine given no dtype keeps its own."""
        dtypes = ("",) if self.is_engine and "dtypes" not in self.given else self.dtypes
        cases = []
        for dtype, cache in itertools.product(dtypes, self.kv_cache_dtypes):
            what = ", ".join(filter(None, [dtype, "" if cache == "auto" else f"{cache} cache"]))
            cases.append(Case(": ".join(filter(None, [self.name, what])), dtype, cache))
        return cases


def read_accuracy(top: Table, folder: Path, scenarios: Sequence[Scenario]) -> Accuracy:
    table = top.table("accuracy", (*_KEYS, "variant"))
    shared = {key: value for key, value in table.data.items() if key != "variant"}
    found = []
    for own in table.tables("variant", (*_KEYS, "name")) or [table]:
        # A variant does not inherit the shared keys that its own engine cannot use.
        unfit = {key for each in _CLASHES if each in own.data for key in _CLASHES[each]}
        unfit |= set(_REFERENCES) if own.data.keys() & {"backend", "config"} else set()
        data = {key: value for key, value in shared.items() if key not in unfit} | own.data
        merged = Table(data, table.file, own.name, None)
        base = table.variables("env") if isinstance(shared.get("env"), dict | str) else {}
        envs = [base | each.variables("env") for each in merged.alternatives("env")]
        attentions = merged.words("attention-backends") or ("",)
        for env, attention in itertools.product(envs, attentions):
            evaluation = _evaluation(merged, folder, scenarios)
            place = "" if own is table else own.name.removeprefix("accuracy.")
            name = evaluation.name or _engine_name(evaluation) or place
            said = " ".join(f"{key}={value}" for key, value in env.items())
            name = f"{name} [{said}]".strip() if said and len(envs) > 1 else name
            name = f"{name} [{attention}]" if len(attentions) > 1 else name
            found.append(replace(evaluation, name=name, env=env, attention_backend=attention))
    names = [each.name for each in found]
    for number, each in enumerate(found):
        if names.count(each.name) > 1:
            found[number] = replace(each, name=f"{each.name} {number + 1}".strip())
    return replace(found[0], variants=tuple(found)) if len(found) > 1 else found[0]


def _engine_name(evaluation: Accuracy) -> str:
    return Path(evaluation.config).stem or evaluation.scenario or evaluation.backend


def _evaluation(table: Table, folder: Path, scenarios: Sequence[Scenario]) -> Accuracy:
    for key, others in _CLASHES.items():
        for other in filter(table.data.__contains__, others if key in table.data else ()):
            table.fail(other, f"means nothing beside {key}. Remove one of the two.")
    is_engine = any(table.text(key) for key in _ENGINES)
    if "args" in table.data and not is_engine:
        table.fail("args", "are a backend's. Name one, or give the patch `options`.")
    meaning = 'the "module:function" that puts your ops into the model; or give backend or scenario'
    config = table.text("config")
    options, args = table.table("options", None).data, table.data.get("args")
    fewest = 1 if is_engine else 0
    answers = table.number("answers", 0, least=fewest) if "answers" in table.data else None
    if answers == 0 and "expected" in table.data:
        table.fail("expected", "needs answers to score. Raise `answers`, or remove it.")
    return Accuracy(
        name=table.text("name"),
        patch=table.function("patch", "" if is_engine else meaning),
        model=_model(table.text("model") or Accuracy.model, folder),
        reference_model=_model(table.text("reference-model"), folder),
        limit=table.number("limit", Accuracy.limit),
        answers=answers,
        shots=table.number("shots", Accuracy.shots, least=0),
        max_tokens=table.number("max-tokens", Accuracy.max_tokens),
        batch_size=table.number("batch-size", Accuracy.batch_size),
        dtypes=_dtypes(table),
        kv_cache_dtypes=_kv_cache_dtypes(table, options, is_engine),
        options=options,
        reference=table.function("reference"),
        op_references=read_op_references(table),
        expected=read_expected(table),
        tolerance=table.fraction("tolerance") if "tolerance" in table.data else None,
        backend=table.text("backend"),
        args=args if isinstance(args, dict) else ",".join(table.texts("args")),
        scenario=_server(table, scenarios),
        config=config and str(table.path("config", config, folder)),
        compare=_compare(table),
        requires=table.texts("requires"),
        timeout=table.number("timeout", Accuracy.timeout),
        targets=table.targets("targets"),
        given=tuple(table.data),
    )


def _model(name: str, folder: Path) -> str:
    """Returns a model's folder as an absolute path, or else its name on the hub."""
    local = folder / Path(name).expanduser()
    return str(local.resolve()) if name and local.is_dir() else name


def _compare(table: Table) -> int:
    """Returns the number of questions on which to compare an engine's log-probabilities.

    By default they are compared only if nothing else gates the evaluation and the engine should
    match the model.
    """
    is_vllm = table.text("backend") == "vllm" or (
        table.text("config") and not (table.text("backend") or table.text("patch"))
    )
    for key in ("compare", "attention-backends", "reference-model"):
        if key in table.data and not is_vllm:
            table.fail(key, 'needs backend = "vllm". Name that, or remove it.')
    unknown = [name for name in table.words("kv-cache-dtypes") if name not in KV_CACHES]
    differs = unknown or re.search("quantization|kv_cache_dtype", str(table.data.get("args")))
    is_usual = is_vllm and not differs and not table.data.keys() & {"config", "expected"}
    questions = table.number("compare", _COMPARED if is_usual else 0, least=0)
    if questions and unknown:
        table.fail("compare", f"cannot round the reference's cache as {unknown[0]}. Set it to 0.")
    for key in _REFERENCES if not questions and table.data.keys() & {"backend", "config"} else ():
        if key in table.data:
            table.fail(key, "means nothing beside an engine with no `compare`. Remove it.")
    return questions


def _dtypes(table: Table) -> tuple[str, ...]:
    dtypes = [dtype.lower() for dtype in table.words("dtypes") or Accuracy.dtypes]
    for dtype in dtypes:
        if dtype not in _DTYPES:
            table.fail("dtypes", f"has the unknown {dtype!r}. {suggest(dtype, _DTYPES)}")
    return tuple(dict.fromkeys(_DTYPES[dtype] for dtype in dtypes))


def _kv_cache_dtypes(table: Table, options: dict[str, Any], is_engine: bool) -> tuple[str, ...]:
    names = table.words("kv-cache-dtypes") or (str(options.get("kv_cache_dtype", "auto")),)
    for name in names:
        if name not in KV_CACHES and not is_engine and not table.text("reference"):
            table.fail(
                "kv-cache-dtypes",
                f"has {name!r}, whose rounding is not known here. {suggest(name, KV_CACHES)} "
                "Or name a `reference` patch that has it.",
            )
    return tuple(dict.fromkeys(names))


def read_op_references(table: Table) -> dict[str, str]:
    if not isinstance(table.data.get("op-references"), dict):
        return {"*": module} if (module := table.text("op-references")) else {}
    named = table.table("op-references", None)
    return {op: named.text(op) if op == "*" else named.function(op) for op in named.data}


def read_expected(table: Table) -> dict[str, float]:
    if not isinstance(table.data.get("expected"), dict):
        return {HEADLINE: table.fraction("expected")} if "expected" in table.data else {}
    metrics = (HEADLINE, "exact_match,strict-match")
    named = table.table("expected", None)
    for name in named.data:
        if name not in metrics:
            named.fail(name, f"is no metric of gsm8k. {suggest(name, metrics)}")
    return {name: named.fraction(name) for name in named.data}


def _server(table: Table, scenarios: Sequence[Scenario]) -> str:
    servers = [each for each in scenarios if each.serve]
    names = [name for each in servers for name in (each.name, *map(each.name_of, each.settings))]
    if (name := table.text("scenario")) and name not in names:
        advice = suggest(name, dict.fromkeys(names)) if names else "Add one with `serve`."
        table.fail("scenario", f"names {name!r}, which is no [[scenario]] with a server. {advice}")
    return name
