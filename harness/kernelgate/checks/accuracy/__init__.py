"""accuracy: does the model still give the same answers on gsm8k?"""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelgate.checks.accuracy import engines, patched
from kernelgate.checks.accuracy.runs import Run
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.sessions import devices
from kernelgate.config.accuracy import Accuracy
from kernelgate.errors import CannotCheckError
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import PROOFS, Evidence, on_real_gpu, weakest
from kernelgate.report.model import Finding, Variant


def run(context: Context) -> Outcome:
    settings = context.matrix.accuracy
    if settings is None:
        raise NotRunError("no [accuracy] in the matrix")
    if not (evaluations := [each for each in settings.evaluations if _is_for(context, each)]):
        raise NotRunError(f"no variant is for {context.target}")
    context.require_the_package()
    for name in ("lm_eval", "transformers"):
        if not importlib.util.find_spec(name):
            raise CannotCheckError(f"{name} is absent. Run: pip install 'lm-eval[hf,api]'")
    for old in context.out.glob(f"reproducers/{context.target}-*.pt"):
        old.unlink()
    runs, variants = list[Run](), list[Variant]()
    for evaluation in evaluations:
        runs += (own := list(_runs(context, evaluation)))
        alone = [f"--variant={evaluation.name}"] if settings.variants and evaluation.name else []
        command = context.command("accuracy", *alone)
        variants += [replace(variant, command=command) for run in own for variant in run.variants]
    measured = [each for each in runs if each.variants]
    evidence = weakest(each.evidence for each in measured or runs)
    gpu = next((each.gpu for each in runs if each.gpu), None)
    findings = [*(finding for each in runs for finding in each.findings), *_caveats(measured)]
    return Outcome(
        evidence,
        _summary(measured, evidence, gpu) if measured else "nothing was measured",
        devices.relative(context, list(dict.fromkeys(findings))),
        variants,
        Facts(gpu=gpu),
        devices.coverage(context, [each.record for each in runs]),
    )


def _is_for(context: Context, evaluation: Accuracy) -> bool:
    """Returns whether an evaluation, and the scenario that serves it, run on the target."""
    names = [evaluation.scenario]
    servers = context.matrix.with_scenarios(names).scenarios if evaluation.scenario else ()
    return evaluation.is_for(context.target) and all(
        each.is_for(context.target) for each in servers if each.settings
    )


def _runs(context: Context, evaluation: Accuracy) -> Iterator[Run]:
    try:
        for model in (evaluation.model, evaluation.reference_model):
            if model.startswith((".", "/", "~")) and not os.path.isdir(model):
                raise CannotCheckError(f"The model's folder {model} does not exist. Make it first.")
        yield from (engines if evaluation.is_engine else patched).evaluate(context, evaluation)
    except CannotCheckError as error:
        yield Run("host", [unchecked("could-not-check", str(error), subject=evaluation.name)])


def _summary(runs: Sequence[Run], evidence: Evidence, gpu: str | None) -> str:
    tasks = (score.task for run in runs for variant in run.variants for score in variant.scores)
    data = ", ".join(dict.fromkeys(tasks)) or "gsm8k"
    if any(run.built_in for run in runs):
        data = data.replace("gsm8k", "built-in problems, not gsm8k")
    if on_real_gpu(evidence):
        return f"{data}; CUDA kernels on {gpu}"
    if evidence == "emulated":
        return f"{data}; CUDA kernels, emulated"
    if any(run.record.ran for run in runs):
        return f"{data}; some CUDA kernels emulated, and CPU implementations for the rest"
    path = "this GPU's dispatch path, with " if evidence == "virtual" else ""
    return f"{data}; {path}CPU implementations; {PROOFS[evidence].caveat}"


def _caveats(runs: Sequence[Run]) -> Iterator[Finding]:
    if (
        runs
        and not any(run.record.ran for run in runs)
        and (caveat := PROOFS[weakest(run.evidence for run in runs)].caveat)
    ):
        message = f"{caveat.capitalize()}: this tested the CPU implementations."
        hint = "Run on a GPU of that capability to test what the kernels compute."
        yield make_finding("no-kernel-ran", message, hint=hint)
    if any(run.built_in for run in runs):
        message = "This is not gsm8k: the hub did not have it, so built-in word problems stood in."
        hint = "Point KERNELGATE_GSM8K at a folder with test.jsonl and train.jsonl."
        yield make_finding("not-gsm8k", message, hint=hint)


CHECK = Check(
    "accuracy",
    run,
    needs=("build", "import"),
    runs_matrix_code=True,
    can_use_gpu=True,
    runs_kernels=True,
    is_configured=lambda matrix: bool(matrix.accuracy),
)
