"""Compares lm-eval's `vllm` backend with transformers: log-probabilities, ops and answers."""

import importlib
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
import transformers
from msgspec.structs import replace

from kernelgate.config.accuracy import KV_CACHES
from kernelgate.probes.accuracy import gsm8k, logits, reproducers
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.accuracy.kept import Kept
from kernelgate.probes.accuracy.op_comparison import OpComparer, find_references
from kernelgate.probes.accuracy.tensors import DTYPES
from kernelgate.probes.ipc.child import Exchange, settle
from kernelgate.probes.ipc.messages import (
    EngineAnswer,
    EngineCompared,
    EngineRequest,
    Measured,
    Reference,
    ToCompare,
    from_plain,
    to_plain,
)
from kernelgate.report.model import Score

# The most log-probabilities for each token that vLLM gives, unless it is configured otherwise.
_LIKELIEST = 20


class Prediction(NamedTuple):
    """An engine's predictions for a question, whose last tokens are the engine's own.

    `likeliest` and `logs` have a row of token ids and of log-probabilities for each scored token.
    """

    question: logits.Question
    likeliest: Any
    logs: Any


def predict(engine: Any, question: logits.Question) -> Prediction:
    """Returns the engine's predictions for a question, with the last tokens decoded freely.

    An engine cannot be teacher-forced in decode, so the reference follows the engine's tokens
    there.
    """
    made = question.steps + 1
    prompt = question.tokens[:-made]
    asked = importlib.import_module("vllm").SamplingParams(
        temperature=0,
        max_tokens=made,
        ignore_eos=True,
        logprobs=_LIKELIEST,
        prompt_logprobs=_LIKELIEST,
        detokenize=False,
    )
    (output,) = engine.generate([{"prompt_token_ids": prompt}], asked, use_tqdm=False)
    rows = [*output.prompt_logprobs, *output.outputs[0].logprobs][-question.scored :]
    best = [sorted(row.items(), key=lambda each: -each[1].logprob)[:_LIKELIEST] for row in rows]
    return Prediction(
        question._replace(tokens=[*prompt, *output.outputs[0].token_ids]),
        torch.tensor([[token for token, _ in row] for row in best]),
        torch.tensor([[each.logprob for _, each in row] for row in best]),
    )


def _forced(model: Any, cache: str, predictions: Sequence[Prediction]) -> list[Any]:
    found = []
    for question, likeliest, _ in predictions:
        rounding = logits.rounding_cache(model, getattr(torch, cache)) if cache else None
        with torch.no_grad():
            found.append(logits.teacher_force(model, question, rounding).gather(-1, likeliest))
    return found


def _kl(exact: Sequence[Any], others: Sequence[Any]) -> list[list[float]]:
    """Returns the KL divergence at each token, among the likeliest tokens alone.

    The probability that is left for the other tokens is known too roughly.
    """
    p, q = ([each.double().log_softmax(-1) for each in side] for side in (exact, others))
    return [(a.exp() * (a - b)).sum(-1).clamp(min=0).tolist() for a, b in zip(p, q, strict=True)]


class Comparison:
    """Compares the engine of an lm-eval backend with the same model in transformers."""

    def __init__(
        self,
        exchange: Exchange[EngineRequest, EngineAnswer],
        asked: ToCompare,
        backend: Any,
        data: gsm8k.Tasks,
        calls: Calls,
    ) -> None:
        self._exchange, self._request, self._asked = exchange, exchange.request, asked
        self._settings, self._backend, self._data, self._calls = (
            asked.settings,
            backend,
            data,
            calls,
        )
        config = backend.model.llm_engine.vllm_config
        self._model = self._settings.reference_model or config.model_config.model
        self._dtype = next(k for k, each in DTYPES.items() if each == config.model_config.dtype)
        self._cache = config.cache_config.cache_dtype
        if self._cache not in KV_CACHES:
            raise ValueError(
                f"the rounding of a {self._cache} cache is not known. Set compare = 0."
            )

    def run(self) -> EngineCompared:
        self._exchange.stage("reading the questions to compare on")
        texts = self._data.questions(self._settings.compare)
        predictions, measured = self._measure(
            [logits.encode(self._backend.tokenizer, *each) for each in texts]
        )
        self._exchange.stage(f"teacher-forcing {self._model} in transformers")
        exact = _forced(self._load("fp32"), "", predictions)
        # On tensor cores, fp32 products are usually computed in tf32, which has the digits of fp16.
        coarse = "fp16" if self._dtype == "fp32" else self._dtype
        noise = _forced(self._patched(coarse), KV_CACHES[self._cache], predictions)
        steps = [each.question.steps for each in predictions]
        # An fp8 cache may truly cost answers, and transformers generates with an exact one.
        scores = self._answers() if self._asked.answers and not KV_CACHES[self._cache] else []
        return EngineCompared(
            dtype=self._dtype,
            routes=logits.routes(transformers.AutoConfig.from_pretrained(self._model)),
            reference=Reference(steps, _kl(exact, noise), scores),
            measured=replace(measured, kl=_kl(exact, [each.logs for each in predictions])),
        )

    def _load(self, dtype: str) -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(self._model, dtype=DTYPES[dtype])

    def _patched(self, dtype: str) -> Any:
        """Returns the model with the `reference` patch, which rounds as the engine may."""
        model = self._load(dtype)
        if self._settings.reference:
            resolve_name(self._settings.reference)(model, **self._settings.options)
        return model

    def _measure(self, questions: list[logits.Question]) -> tuple[list[Prediction], Measured]:
        """Returns the engine's predictions, and the comparison of its ops."""
        references = find_references(self._settings.op_references, self._request.model.ops)
        comparer = OpComparer(self._calls, references, self._dtype, None)
        comparer.phase = "inference"

        def ask(number: int) -> Prediction:
            comparer.begin(number)
            prediction = predict(self._backend.model, questions[number])
            settle()
            return prediction

        self._exchange.stage("the engine gives its log-probabilities", subject=True)
        with comparer.over(torch.nn.Module()) as counts:
            predictions = list(map(ask, range(len(questions))))
            comparer.add_up()
            calls, examples = dict(counts), comparer.examples(ask)
        setup = {"modules": self._modules(), "dtype": self._dtype, "device": "cuda"}
        return predictions, Measured(
            kl=[],
            calls=calls,
            op_stats=list(comparer.op_stats.items()),
            refusals={op: why for op, why in comparer.refusals.items() if op in references},
            examples=reproducers.save(examples, setup, self._asked.examples / "engine"),
        )

    def _modules(self) -> list[str]:
        """Returns the modules that register the engine's ops, which its package may load late."""
        packages = self._request.modules
        own = (name for name in list(sys.modules) if name.partition(".")[0] in packages)
        files = {name: vars(sys.modules[name]).get("__file__") or "" for name in own}
        return [*packages, *(name for name, file in files.items() if file.endswith(".so"))]

    def _answers(self) -> list[Score]:
        """Returns the scores of transformers, on the prompts that the engine got."""
        from lm_eval.models.huggingface import HFLM

        request, settings = self._request, self._settings
        alike = {name: getattr(self._backend, name) for name in ("add_bos_token", "max_length")}

        def compute() -> Any:
            self._exchange.stage(f"{self._model} answers in transformers")
            model = HFLM(self._patched(self._dtype), batch_size=settings.batch_size, **alike)
            tasks = self._data.load(request.tasks, request.options["num_fewshot"])
            return to_plain(gsm8k.score(model, tasks, request.options))

        patch = settings.reference, settings.options, self._asked.cache.patch_code
        kept = Kept(self._asked.cache, self._calls, self._model, self._data.data, patch)
        what = self._dtype, request.tasks, request.options, alike, settings.batch_size
        scores: list[Score] = from_plain(kept(what, compute), list[Score])
        return scores
