"""Measures how far the patched model lies from its reference: by logits, by op and by answers."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
import transformers

from kernelgate.config.accuracy import KV_CACHES, Case
from kernelgate.probes import running_guest
from kernelgate.probes.accuracy import gsm8k, logits, reproducers
from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.accuracy.kept import Kept
from kernelgate.probes.accuracy.op_comparison import OpComparer, find_references
from kernelgate.probes.accuracy.tensors import DTYPES
from kernelgate.probes.ipc.child import Exchange, describe_error, enter_project, settle
from kernelgate.probes.ipc.messages import (
    ACCURACY,
    AccuracyAnswer,
    AccuracyRequest,
    CaseAnswer,
    Measured,
    Reference,
    from_plain,
    to_plain,
)
from kernelgate.report.model import Score


def _device(capability: str) -> Any:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if "{}.{}".format(*torch.cuda.get_device_capability(index)) == capability:
            torch.cuda.set_device(index)
            return torch.device("cuda", index)
    return torch.device("cpu")


class _Evaluation:
    def __init__(self, exchange: Exchange[AccuracyRequest, AccuracyAnswer]) -> None:
        self.exchange, self.request = exchange, exchange.request
        self.settings = self.request.settings
        self.device = _device(self.request.capability)
        # The virtual GPU would compute the reference on the CPU too, only more slowly.
        self.home = torch.device("cpu") if self.request.virtual else self.device
        gpu = torch.cuda.get_device_name(self.home) if self.home.type == "cuda" else ""
        exchange.answer.gpu = gpu
        self.tasks = gsm8k.Tasks(self.request.model.questions, exchange.folder, exchange.answer)
        self.calls = Calls(self.request.model.ops)
        name = self.settings.model
        exchange.stage(f"loading {name}")
        config = transformers.AutoConfig.from_pretrained(name)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        exchange.answer.routes = logits.routes(config)
        asked = self.tasks.data, self.settings.limit, self.settings.env
        self.kept = Kept(self.request.cache, self.calls, name, asked, gpu)

    def load(self, dtype: str) -> Any:
        models = transformers.AutoModelForCausalLM
        return models.from_pretrained(self.settings.model, dtype=DTYPES[dtype]).to(self.home)

    def options(self, case: Case) -> dict[str, Any]:
        return self.settings.options | case.cache_options

    def reference_model(self, case: Case) -> Any:
        model = self.load(case.dtype)
        if self.settings.reference:
            resolve_name(self.settings.reference)(model, **self.options(case))
        return model

    @functools.cached_property
    def exact(self) -> list[tuple[logits.Question, dict[str, Any]]]:
        """Returns each question, with what the unpatched model predicts for it in fp32."""

        def compute() -> list[Any]:
            self.exchange.stage("teacher-forcing the unpatched model")
            model, texts = self.load("fp32"), self.tasks.questions(self.settings.limit)
            questions = [logits.encode(self.tokenizer, *each) for each in texts]
            return [(tuple(q), logits.summarise(logits.teacher_force(model, q))) for q in questions]

        return [
            (logits.Question(*question), want) for question, want in self.kept("exact", compute)
        ]

    def reference(self, case: Case) -> Reference:
        """Returns the reference's answers, and its noise: its distance from fp32 in this dtype."""
        patch, load = self.settings.reference, functools.cache(self.reference_model)
        rounded = "" if patch else KV_CACHES[case.kv_cache_dtype]
        which = case.dtype, patch and (patch, self.options(case), self.request.cache.patch_code)

        def noise() -> list[list[float]]:
            if (case.dtype, patch, rounded) == ("fp32", "", ""):
                return [[0.0] * question.scored for question, _ in self.exact]
            self.exchange.stage(f"{case.name}: teacher-forcing the reference")
            model, found = load(case), []
            with logits.fp32_head(model):
                for question, want in self.exact:
                    cache = (
                        logits.rounding_cache(model, getattr(torch, rounded)) if rounded else None
                    )
                    found.append(logits.kl(want, logits.teacher_force(model, question, cache)))
            return found

        def answers() -> Any:
            self.exchange.stage(f"{case.name}: the reference answers")
            return to_plain(self.answer(load(case)))

        asked = [self.settings.shots, self.settings.max_tokens, self.settings.batch_size]
        count, steps = self.settings.answered, [question.steps for question, _ in self.exact]
        own_noise = self.kept(("noise", which, rounded), noise)
        scores = self.kept((which, count, asked), answers) if count else []
        return Reference(steps, own_noise, from_plain(scores, list[Score]))

    def answer(self, model: Any) -> list[Score]:
        from lm_eval.models.huggingface import HFLM

        settings = self.settings
        return gsm8k.score(
            HFLM(pretrained=model, tokenizer=self.tokenizer, batch_size=settings.batch_size),
            self.tasks.load(["gsm8k"], settings.shots),
            {
                "num_fewshot": settings.shots,
                "limit": self.settings.answered,
                "gen_kwargs": {"max_gen_toks": settings.max_tokens},
            },
        )

    def patched(self, case: Case) -> Any:
        self.exchange.stage(f"loading {self.settings.model}")
        model = self.load(case.dtype).to(self.device)
        self.exchange.stage(f"{case.name}: patching the model", subject=True)
        patch = resolve_name(self.settings.patch)
        self.calls.wrap_functions()
        patch(model, **self.options(case))
        self.calls.wrap_functions()
        return model

    def measure(self, case: Case, model: Any, stem: Path) -> Measured:
        references = find_references(self.settings.op_references, self.request.model.ops)
        # The unpatched layers cannot be the reference for layers that round the kv cache.
        has_twin = case.kv_cache_dtype == "auto" or self.settings.reference
        twin = functools.partial(self.reference_model, case) if has_twin else None
        comparer = OpComparer(self.calls, references, case.dtype, twin)
        self.exchange.stage(f"{case.name}: teacher-forcing the patched model", subject=True)

        def force(number: int) -> list[float]:
            question, want = self.exact[number]
            comparer.begin(number)
            got = logits.teacher_force(
                model, question, None, lambda p: setattr(comparer, "phase", p)
            )
            settle()
            if running_guest.has_read_uncomputed():
                raise RuntimeError("some values were computed by no kernel, and not on the CPU")
            return logits.kl(want, got)

        with comparer.over(model) as counts, logits.fp32_head(model):
            kl = [force(0)]
            # The first question has shown which layers to compare, so it is run again.
            if comparer.layers:
                comparer.reset()
                counts.clear()
                kl = [force(0)]
            kl += map(force, range(1, len(self.exact)))
            comparer.add_up()
            calls, examples = dict(counts), comparer.examples(force)
        setup = {key: getattr(self.settings, key) for key in ("model", "patch", "reference")} | {
            "modules": [self.settings.patch.partition(":")[0]],
            "dtype": case.dtype,
            "options": self.options(case),
            "device": "cuda" if running_guest.is_emulated() else self.home.type,
        }
        return Measured(
            kl=kl,
            calls=calls or dict(self.calls.profile(lambda: force(0))),
            op_stats=list(comparer.op_stats.items()),
            refusals={op: why for op, why in comparer.refusals.items() if op in references},
            examples=reproducers.save(examples, setup, stem),
        )


def main() -> None:
    exchange = Exchange(ACCURACY)
    request, answer, cases = exchange.request, exchange.answer, exchange.request.settings.cases

    @contextlib.contextmanager
    def attempt(case: Case) -> Iterator[CaseAnswer]:
        """Records a failure in the case's own answer, so that the next case still runs."""
        answer.case, own = case.name, answer.cases.setdefault(case.name, CaseAnswer())
        exchange.save()
        try:
            yield own
        except Exception as error:
            own.stage, own.in_subject = answer.stage, answer.in_subject
            own.failure = describe_error(error)
        exchange.save()

    def try_patched(case: Case, own: CaseAnswer) -> None:
        model = evaluation.patched(case)
        own.measured = evaluation.measure(case, model, request.examples / str(cases.index(case)))
        exchange.stage(f"{case.name}: the patched model answers", subject=True)
        own.scores = evaluation.answer(model) if request.settings.answered else []

    try:
        enter_project(request.model.wheel, request.model.project)
        evaluation = _Evaluation(exchange)
    except Exception as error:
        exchange.fail(error)
        return
    with torch.no_grad():
        # Every reference comes first, since a patch may change the model's classes.
        for case in cases:
            with attempt(case) as own:
                own.reference = evaluation.reference(case)
        for case in [case for case in cases if answer.cases[case.name].reference]:
            with attempt(case) as own:
                try_patched(case, own)
