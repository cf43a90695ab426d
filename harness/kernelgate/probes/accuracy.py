"""Measures how far the patched model's predictions lie from the unpatched model's."""

import contextlib
import importlib
import inspect
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import transformers

from kernelgate.files import digest, write_text
from kernelgate.probes import gsm8k
from kernelgate.probes.common import Exchange, describe_error, enter_project

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def _device(capability: str) -> Any:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if "{}.{}".format(*torch.cuda.get_device_capability(index)) == capability:
            torch.cuda.set_device(index)
            return torch.device("cuda", index)
    return torch.device("cpu")


def _teacher_force(model: Any, tokenizer: Any, questions: list[list[str]]) -> list[Any]:
    """The logits at each token of each right answer, with the last layer in fp32."""
    head, logits = model.get_output_embeddings(), []
    weight, bias = head.weight.float(), None if head.bias is None else head.bias.float()
    hook = head.register_forward_hook(
        lambda _, inputs, __: torch.nn.functional.linear(inputs[0].float(), weight, bias)
    )
    for prompt, target in questions:
        tokens = tokenizer(f"{prompt} {target}", return_tensors="pt").input_ids.to(model.device)
        count = tokens.shape[1] - len(tokenizer(prompt).input_ids)
        output = model(tokens[:, :-1], logits_to_keep=count, use_cache=False)
        logits.append(output.logits[0, -count:].cpu())
    hook.remove()
    return logits


def _mean_kl(reference: list[Any], other: list[Any]) -> float:
    total = 0.0
    for want, got in zip(reference, other, strict=True):
        p, q = want.double().log_softmax(-1), got.double().log_softmax(-1)
        total += float((p.exp() * (p - q)).sum())
    return total / sum(map(len, reference))


@contextlib.contextmanager
def _counting_calls(ops: list[str]) -> Iterator[Counter[str]]:
    """The profiler sees dispatcher ops, and Python's profile hook sees pybind functions."""
    calls: Counter[str] = Counter()
    functions = {}
    for name in ops:
        module, _, attribute = name.rpartition(".")
        if hasattr(sys.modules.get(module), attribute):
            functions[id(inspect.unwrap(getattr(sys.modules[module], attribute)))] = name

    def on_call(_frame: object, event: str, function: object) -> None:
        if event == "c_call" and id(function) in functions:
            calls[functions[id(function)]] += 1

    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        sys.setprofile(on_call)
        try:
            yield calls
        finally:
            sys.setprofile(None)
    without_overloads = {name.partition(".")[0] for name in ops if "::" in name}
    calls.update(e.name for e in profile.function_events if e.name in without_overloads)


class _Evaluation:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.request = exchange, exchange.request
        self.settings = self.request["settings"]
        self.device = _device(self.request["capability"])
        # The virtual GPU would compute the unpatched model on the CPU too, only more slowly.
        self.home = torch.device("cpu") if self.request["virtual"] else self.device
        self.gpu = torch.cuda.get_device_name(self.home) if self.home.type == "cuda" else ""
        self.data = self.request["data"] or gsm8k.download()
        exchange.answer(gpu=self.gpu, virtual=self.request["virtual"], built_in=not self.data)
        self.data = self.data or self.request["built_in"]
        self.task = gsm8k.make_task(self.data, exchange.folder)
        self.stage(f"loading {self.settings['model']}")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.settings["model"])
        self.exact: list[Any] = []

    def stage(self, text: str, subject: bool = False) -> None:
        """`subject` says whose fault a crash from here on would be."""
        self.exchange.answer(stage=text, in_subject=subject)

    def load(self, dtype: str) -> Any:
        models = transformers.AutoModelForCausalLM
        return models.from_pretrained(self.settings["model"], dtype=_DTYPES[dtype]).to(self.home)

    def reference_answers(self, model: Any, dtype: str) -> dict[str, Any]:
        """The same for every target, and the slowest step, so it is kept."""
        versions = [metadata.version(name) for name in ("torch", "transformers", "lm_eval")]
        local = sorted(Path(self.settings["model"]).glob("*"))
        weights = getattr(model.config, "_commit_hash", None), list(map(os.path.getmtime, local))
        asked = [self.settings[key] for key in ("model", "limit", "shots", "max_tokens")]
        key = digest(asked, weights, dtype, self.gpu, self.data, versions)
        file = Path(self.request["cache"], f"{key}.json")
        if not file.exists():
            self.stage(f"{dtype}: the unpatched model answers")
            answers = gsm8k.answer(model, self.tokenizer, self.task, self.settings)
            write_text(file, json.dumps(answers))
        return dict(json.loads(file.read_text()))

    def measure(self, dtype: str) -> dict[str, Any]:
        self.stage(f"loading {self.settings['model']}")
        model = self.load(dtype)
        reference = self.reference_answers(model, dtype)
        questions = reference["questions"]
        self.stage(f"{dtype}: teacher-forcing the unpatched model")
        self.exact = self.exact or _teacher_force(
            model if dtype == "fp32" else self.load("fp32"), self.tokenizer, questions
        )
        unpatched = (
            self.exact if dtype == "fp32" else _teacher_force(model, self.tokenizer, questions)
        )

        model.to(self.device)
        self.stage(f"{dtype}: teacher-forcing the patched model", subject=True)
        module, _, function = self.settings["patch"].partition(":")
        getattr(importlib.import_module(module), function)(model)
        patched = _teacher_force(model, self.tokenizer, questions[1:])
        with _counting_calls(self.request["ops"]) as calls:
            patched = _teacher_force(model, self.tokenizer, questions[:1]) + patched
        if self.request["virtual"] and sys.modules["kernelgate_guest.calls"].values.missing:
            raise RuntimeError("some values were computed by no kernel, and not on the CPU")
        self.stage(f"{dtype}: the patched model answers", subject=True)
        answers = gsm8k.answer(model, self.tokenizer, self.task, self.settings)
        return {
            "dtype": dtype,
            "kl": _mean_kl(self.exact, patched),
            "noise": _mean_kl(self.exact, unpatched),
            "exact_match": answers["exact_match"],
            "reference_exact_match": reference["exact_match"],
            "questions": len(questions),
            "tokens": sum(map(len, patched)),
            "calls": calls,
        }


def main() -> None:
    exchange, measured = Exchange(), []
    try:
        enter_project(exchange.request)
        evaluation = _Evaluation(exchange)
        with torch.no_grad():
            for dtype in evaluation.settings["dtypes"]:
                measured.append(evaluation.measure(dtype))
                exchange.answer(measured=measured)
    except Exception as error:
        exchange.answer(**describe_error(error))
    else:
        exchange.answer(done=True)


if __name__ == "__main__":
    main()
