"""scenarios: under each setting, does the model load, and then infer?"""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.serving.programs import run_to_end
from kernelgate.checks.serving.servers import Attempt, serve
from kernelgate.checks.serving.tracebacks import innermost_error
from kernelgate.checks.sessions import (
    commands,
    devices,
    emulated,
    infra_errors,
    launch_findings,
    loading,
)
from kernelgate.config.scenarios import Scenario, Setting, Unsupported
from kernelgate.cuda.discovery import Gpu
from kernelgate.errors import CannotCheckError
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import SCENARIO, ScenarioRequest, Stage
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import PROOFS, Evidence
from kernelgate.report.model import Cell, Finding, Variant, status_of
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import count
from kernelgate.virtual.host.record import Problem, Record

_DIVIDER = "--- kernelgate: loaded"
# An error that matches this pattern is a bug, and not a deliberate refusal of a setting.
_BREAKAGE = re.compile(
    r"undefined symbol|CUDA error|no kernel image|Could not run '|^(\w+\.)*"
    r"(Attribute|Index|Key|Name|Syntax|Type|UnboundLocal|ZeroDivision)Error|^AssertionError:?$"
)


def run(context: Context) -> Outcome:
    if not context.matrix.scenarios:
        raise NotRunError("no [[scenario]] in the matrix")
    scenarios = [s for s in context.matrix.scenarios if s.settings and s.is_for(context.target)]
    if not scenarios:
        raise NotRunError(f"no scenario is for {context.target}")
    context.require_the_package()
    findings, of_kernels, variants, records = list[Finding](), list[Finding](), [], []
    for scenario in scenarios:
        for setting in scenario.settings:
            name = scenario.name_of(setting)
            context.say(name)
            try:
                attempt, record = _attempt(context, scenario, setting)
                allowed = _allowed_problems(context, record)
                outcome, found = _outcome(context, scenario, setting, attempt, record, allowed)
                records.append(record)
                of_kernels += launch_findings.refusals(allowed)
                of_kernels += launch_findings.unrun_kernels(record, bool(scenario.expect))
            except CannotCheckError as error:
                outcome, found = "could not check", [unchecked("could-not-check", str(error))]
            again = context.command("scenarios", f"--scenario={name}")
            findings += [
                replace(
                    f,
                    subject=name,
                    message=f"{name}: {f.message}",
                    hint=f"{f.hint} To reproduce: {again}".strip(),
                )
                for f in found
            ]
            variants.append(Variant(name, status_of(found), outcome, command=again))
    findings += dict.fromkeys(of_kernels)
    gpu = devices.real_gpu(context, max(each.devices for each in scenarios))
    evidence, where = _evidence(gpu, records)
    summary = f"{count(len(variants), 'setting')}{where}"
    facts = Facts(gpu=gpu.name if gpu and records else None)
    return Outcome(
        evidence,
        summary,
        devices.relative(context, findings),
        variants,
        facts,
        devices.coverage(context, records),
    )


def _evidence(gpu: Gpu | None, records: list[Record]) -> tuple[Evidence, str]:
    if gpu and any(record.total for record in records):
        return "gpu", f" on {gpu.name}"
    if emulated.evidence_of(records) == "emulated":
        return "emulated", ", with their kernels emulated"
    if any(record.ran for record in records):
        return "virtual", "; a pass means launchable, and not all kernels ran"
    if any(record.asked for record in records):
        return "virtual", f"; a pass means launchable, and {PROOFS['virtual'].caveat}"
    return "host", "; none used a GPU"


def _attempt(context: Context, scenario: Scenario, setting: Setting) -> tuple[Attempt, Record]:
    with context.log.open("a") as log:
        log.write(f"=== {scenario.name_of(setting)}\n")
    plain = commands.variables(context, scenario.requires, setting.env)
    with devices.session(context, plain, scenario.timeout, devices=scenario.devices) as session:
        record = session.record
        # A setting may hide the GPU, so its CUDA_VISIBLE_DEVICES overrides the session's.
        env = {
            **session.env,
            **{k: v for k, v in setting.env.items() if k == "CUDA_VISIBLE_DEVICES"},
        }
        if program := scenario.serve or scenario.command:
            words = commands.words(context, [*program, *setting.args], env)
            start, project = serve if scenario.serve else run_to_end, context.matrix.project
            return start(scenario, words, env, project, context.log, record.note_loaded), record
        return _call(context, scenario, setting, env), record


def _call(
    context: Context, scenario: Scenario, setting: Setting, env: Mapping[str, str]
) -> Attempt:
    wheel, name = loading.wheel_of(context), scenario.name_of(setting)
    request = ScenarioRequest(
        wheel, context.matrix.project, scenario.load, scenario.infer, setting.args, _DIVIDER
    )
    probed = run_probe(
        SCENARIO,
        request,
        env,
        context.log,
        scenario.timeout,
        lambda at: context.say(f"{name}, {at}"),
    )
    reached, failure = probed.answer.reached, probed.answer.failure
    if reached == "done":
        return Attempt("done")
    return Attempt(
        stage=reached or "load",
        error=failure.error if failure else f"the process {describe_exit(probed.status or 0)}",
        timed_out=probed.status is None,
        # A failure to find the `load` and `infer` functions is a crash too, not a refusal.
        crashed=not failure or not reached,
        output=probed.output.rpartition(_DIVIDER)[2],
        about_values=bool(failure and failure.by_values),
    )


def _allowed_problems(context: Context, record: Record) -> list[Problem]:
    """Returns the faults that an allowance accepts by their own code, as it would in `launch`."""

    def is_allowed(problem: Problem) -> bool:
        findings = tuple(devices.relative(context, launch_findings.refusals([problem])))
        cell = Cell(target=str(context.target), check=CHECK.name, status="fail", evidence="virtual")
        return context.environment.decide(replace(cell, findings=findings)).status == "pass"

    errors = (each for each in record.problems.values() if each.severity == "error")
    return list(filter(is_allowed, errors))


def _outcome(
    context: Context,
    scenario: Scenario,
    setting: Setting,
    attempt: Attempt,
    record: Record,
    allowed: list[Problem],
) -> tuple[str, list[Finding]]:
    """Returns the outcome of one setting in words, and its findings."""
    declared = scenario.declared(setting, context.target)
    faults: dict[Stage, Finding] = {}
    for number, problem in enumerate(record.problems.values()):
        if problem.severity == "error" and not problem.doubted and problem not in allowed:
            is_early = record.loaded_at is None or number < record.loaded_at
            stage: Stage = "load" if is_early else "infer"
            failure = _failure(stage, str(problem), declared)
            faults.setdefault(stage, replace(failure, file=problem.place[0], line=problem.place[1]))
    gaps = list(launch_findings.gaps(record))
    if not faults and gaps:
        return "could not check", gaps
    if not faults:
        return _ending(context, scenario, declared, attempt, record)
    # The first fault may explain all that follows, but not once the user has accepted it.
    stage, (first, *later) = next(iter(faults)), faults.values()
    if not gaps and attempt.stage != "done":
        later += _ending(context, scenario, declared, attempt, record)[1]
    codes = {each.code: each for each in reversed(later) if each.code != first.code}
    return f"fails on {stage}", [
        first,
        *(replace(f, may_follow=True) for f in codes.values()),
        *gaps,
    ]


def _ending(
    context: Context,
    scenario: Scenario,
    declared: Unsupported | None,
    attempt: Attempt,
    record: Record,
) -> tuple[str, list[Finding]]:
    """Returns how the setting ended, in words and as findings, apart from any GPU faults."""
    # Uncomputed values may well make the model end its text at once.
    is_empty = scenario.serve and attempt.about_values and not scenario.expect
    if attempt.stage == "done" or (is_empty and record.read_uncomputed):
        return _success(context, record, declared)
    if attempt.timed_out:
        doing = "was not ready" if attempt.stage == "load" else "had not answered"
        last = innermost_error(attempt.output)
        message = f"It {doing} after {scenario.timeout} s." + (
            f" Its log has: {last}" if last else ""
        )
        hint = "Find the hang, or raise the scenario's timeout."
        return f"timed out on {attempt.stage}", [
            make_finding("timeout", message, hint=hint, level="error")
        ]
    inner = innermost_error(attempt.output)
    if not inner and (scenario.command or (scenario.serve and attempt.stage == "load")):
        inner = last_line(attempt.output)
    error = attempt.error if inner[:200] in attempt.error else f"{inner} ({attempt.error})"
    if obstacle := _obstacle(context, attempt, record, error):
        return "could not check", [obstacle]
    clear = attempt.stage == "load" and not attempt.crashed and (inner or scenario.load)
    if declared and clear:
        expected = declared.message and re.search(declared.message, error)
        if expected or not (declared.message or _BREAKAGE.search(error)):
            return f"refused at load, as declared: {error}", []
    return f"fails on {attempt.stage}", [_failure(attempt.stage, error, declared)]


def _success(
    context: Context, record: Record, declared: Unsupported | None
) -> tuple[str, list[Finding]]:
    message = f"It is declared unsupported on {context.target}, and yet it loads and infers."
    hint = "Refuse it at load, or remove the declaration."
    findings = [make_finding("not-refused", message, hint=hint)] if declared else []
    if record.read_uncomputed:
        return "loads and infers, and its answer means nothing", findings
    on_virtual = record.asked and record.is_virtual
    return ("loads and infers" if on_virtual else "works"), findings


def _failure(stage: str, error: str, declared: Unsupported | None) -> Finding:
    hint = "Correct it, or refuse this setting at load and declare it unsupported."
    if declared:
        hint = "It is declared unsupported, so refuse it at load, with an error that says why."
    if stage == "load":
        return make_finding("load-failed", f"It fails on load: {error}", hint=hint)
    return make_finding("infer-failed", f"It loads, and fails on infer: {error}", hint=hint)


def _obstacle(context: Context, attempt: Attempt, record: Record, error: str) -> Finding | None:
    if (attempt.about_values and record.uncomputed) or record.values_explain(error):
        message = f"It stopped at values that no kernel computed: {error}"
        return unchecked("needs-gpu", message, "Give the ops CPU implementations, or use a GPU.")
    return infra_errors.for_error(context, record, error)


CHECK = Check(
    "scenarios",
    run,
    needs=("build", "import"),
    runs_matrix_code=True,
    can_use_gpu=True,
    runs_kernels=True,
    may_use_no_gpu=True,
    is_configured=lambda matrix: bool(matrix.scenarios),
)
