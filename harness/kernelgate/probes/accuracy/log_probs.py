"""Compares the log-probabilities of lm-eval's `vllm` backend with those of transformers."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers

from kernelgate.config.accuracy import KV_CACHES
from kernelgate.probes.accuracy import logits
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.accuracy.op_comparison import OpComparer
from kernelgate.probes.accuracy.tensors import DTYPES
from kernelgate.probes.ipc.child import settle
from kernelgate.probes.ipc.messages import EngineCompared, Measured, Reference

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


def _forced(name: str, dtype: str, cache: str, predictions: Sequence[Prediction]) -> list[Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=DTYPES[dtype])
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


def compare(
    backend: Any,
    references: dict[str, str],
    texts: Sequence[tuple[str, str]],
    calls: Calls,
    stage: Callable[[str, bool], None],
) -> EngineCompared:
    engine = backend.model
    config = engine.llm_engine.vllm_config
    model, cache = config.model_config.model, config.cache_config.cache_dtype
    dtype = next(name for name, each in DTYPES.items() if each == config.model_config.dtype)
    if cache not in KV_CACHES:
        raise ValueError(f"the rounding of a {cache} cache is not known here. Set compare = 0.")
    comparer = OpComparer(calls, references, dtype, None)
    comparer.phase = "inference"
    stage("the engine gives its log-probabilities", True)
    with comparer.over(torch.nn.Module()) as counts:
        predictions = [predict(engine, logits.encode(backend.tokenizer, *each)) for each in texts]
        settle()
        comparer.add_up()
    stage(f"teacher-forcing {model} in transformers", False)
    exact = _forced(model, "fp32", "", predictions)
    # On tensor cores, fp32 products are usually computed in tf32, which has the digits of fp16.
    coarse = "fp16" if dtype == "fp32" else dtype
    noise = _forced(model, coarse, KV_CACHES[cache], predictions)
    return EngineCompared(
        dtype=dtype,
        routes=logits.routes(transformers.AutoConfig.from_pretrained(model)),
        reference=Reference([each.question.steps for each in predictions], _kl(exact, noise), []),
        measured=Measured(
            kl=_kl(exact, [each.logs for each in predictions]),
            calls=dict(counts),
            op_stats=list(comparer.op_stats.items()),
            refusals={op: why for op, why in comparer.refusals.items() if op in references},
            examples={},
        ),
    )
