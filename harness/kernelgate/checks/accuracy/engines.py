"""Evaluates the project's own inference engine: an lm-eval backend, or a scenario's server."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from kernelgate.checks.accuracy import answers, comparison, runs
from kernelgate.checks.accuracy.plans import Plan, plan
from kernelgate.checks.accuracy.scores import fewest_losses
from kernelgate.checks.framework.context import Context
from kernelgate.checks.serving.completions import Endpoint
from kernelgate.checks.serving.servers import serve
from kernelgate.checks.serving.tracebacks import innermost_error
from kernelgate.checks.sessions import commands, devices, emulated, ownership
from kernelgate.config.accuracy import Accuracy, Case
from kernelgate.config.scenarios import Scenario, Setting
from kernelgate.errors import CannotCheckError
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import ENGINE, EngineAnswer, EngineRequest, Server, ToCompare
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Departure, Variant, status_of
from kernelgate.support.files import scratch_dir
from kernelgate.support.process import last_line
from kernelgate.virtual.host.record import Record


def evaluate(context: Context, settings: Accuracy) -> Iterator[runs.Run]:
    if not settings.scenario:
        for case in settings.cases:
            yield _in_process(context, settings, case)
        return
    for scenario in context.matrix.with_scenarios([settings.scenario]).scenarios:
        usable = [each for each in scenario.settings if not scenario.declared(each, context.target)]
        for setting in usable:
            name = f"{settings.name} [{setting}]" if len(scenario.settings) > 1 else settings.name
            case = Case(name.removesuffix(" []"), "", "auto")
            yield _through_server(context, settings, case, scenario, setting)


def _ask(
    context: Context,
    settings: Accuracy,
    case: Case,
    asked: Plan,
    env: Mapping[str, str],
    server: Server | None = None,
    to_compare: ToCompare | None = None,
) -> EngineAnswer | runs.Ending:
    modules = [*context.installed.own_packages, *context.matrix.modules]
    model = runs.request_for(context, "gsm8k" in asked.tasks or bool(settings.compare))
    request = EngineRequest(
        model=model,
        backend=asked.backend,
        tasks=asked.tasks,
        args=asked.args,
        own_args=settings.args,
        options=asked.options,
        modules=[] if settings.scenario else modules,
        patch=settings.patch,
        patch_options=settings.options | case.cache_options,
        server=server,
        comparison=to_compare,
    )
    probed = run_probe(ENGINE, request, env, context.log, settings.timeout, context.say)
    return runs.ending(probed) if probed.answer.scores is None else probed.answer


def _to_compare(context: Context, settings: Accuracy, asked: Plan, examples: Path) -> ToCompare:
    # With no expected score, the answers of transformers are the gate, if enough can be lost.
    limit = asked.options["limit"]
    pairs = not asked.gate.expected and not (isinstance(limit, int) and limit < fewest_losses(0))
    cache = runs.reference_cache(context, settings)
    return ToCompare(replace(settings, variants=()), pairs, cache, examples)


def _in_process(context: Context, settings: Accuracy, case: Case) -> runs.Run:
    asked = plan(settings, case)
    plain = runs.variables(context, settings.requires, asked.env | settings.env)
    with scratch_dir() as scratch:
        wanted = _to_compare(context, settings, asked, scratch) if settings.compare else None
        with devices.session(context, plain, settings.timeout) as session:
            answer = _ask(context, settings, case, asked, session.env, to_compare=wanted)
        return _as_run(context, settings, case, asked, answer, session.record)


def _through_server(
    context: Context, settings: Accuracy, case: Case, scenario: Scenario, setting: Setting
) -> runs.Run:
    asked = plan(settings, case)
    answer: EngineAnswer | runs.Ending | None = None

    def use(endpoint: Endpoint) -> str:
        nonlocal asked, answer
        if endpoint.is_chat and asked.chat_template is False:
            raise CannotCheckError(
                f"{settings.config} switches the chat template off, and {endpoint.url} always "
                'applies it. Give the scenario endpoint = "/v1/completions".'
            )
        # A server may give its model any name, so the tokenizer comes from the configured model.
        named = asked.model if settings.config or "model" in settings.given else ""
        template = asked.options["apply_chat_template"] if asked.chat_template else endpoint.is_chat
        args = {
            "base_url": endpoint.url,
            "model": endpoint.model or asked.model,
            "tokenizer_backend": None,
            "tokenized_requests": False,
            "num_concurrent": settings.batch_size if "batch-size" in settings.given else 1,
            "timeout": settings.timeout,
        }
        asked = replace(
            asked,
            backend="local-chat-completions" if endpoint.is_chat else "local-completions",
            model=endpoint.model,
            args=args,
            options=asked.options | {"apply_chat_template": template},
        )
        direct = {"NO_PROXY": f"127.0.0.1,{os.environ.get('NO_PROXY', '')}", "OPENAI_API_KEY": "-"}
        direct["no_proxy"] = direct["NO_PROXY"]
        env = commands.variables(context, (), direct)
        answer = _ask(context, settings, case, asked, env, Server(endpoint.is_chat, named))
        return answer.error if isinstance(answer, runs.Ending) else ""

    requires = (*scenario.requires, *settings.requires)
    plain = commands.variables(context, requires, asked.env | setting.env | settings.env)
    context.say(f"starting {case.name}")
    with devices.session(context, plain, settings.timeout, devices=scenario.devices) as session:
        env, record, project = session.env, session.record, context.matrix.project
        words = commands.words(context, [*scenario.serve, *setting.args], env)
        attempt = serve(scenario, words, env, project, context.log, record.note_loaded, use)
    refused = isinstance(answer, runs.Ending) and answer.in_subject and not answer.timed_out
    if answer is None or refused:
        inner = innermost_error(attempt.output) or last_line(attempt.output)
        error = attempt.error or f"it was not ready after {scenario.timeout} s"
        stage = "starting the server" if attempt.stage == "load" else "the server answers"
        said = error if inner[:200] in error else f"{inner} ({error})"
        answer = runs.Ending(stage, said, in_subject=True)
    return _as_run(context, settings, case, asked, answer, record)


def _as_run(
    context: Context,
    settings: Accuracy,
    case: Case,
    asked: Plan,
    answer: EngineAnswer | runs.Ending,
    record: Record,
) -> runs.Run:
    launched = ownership.own_launches(context, record).total()
    gpu = context.real_gpu.name if context.real_gpu and not record.is_virtual else ""
    evidence: Evidence = emulated.evidence_of([record]) if record.asked and not gpu else "host"
    evidence = "gpu" if gpu and launched else evidence
    findings = runs.obstacles(record)
    are_spoilt = runs.are_spoilt(findings)
    if isinstance(answer, runs.Ending) and not are_spoilt:
        findings.append(runs.failure(context, settings, case.name, record, answer))
    if isinstance(answer, runs.Ending) or are_spoilt:
        return runs.Run(evidence, findings, gpu=gpu, record=record)
    # Ops that the engine's other processes call are listed, but their calls are not counted.
    seen = {op.name for op in context.loaded_ops} & (record.ops | record.ops_on_cpu)
    calls = dict.fromkeys(sorted(seen), 0) | answer.calls
    scores, found = answers.grade(
        case.name, asked.model, answer.scores or (), asked.gate, answer.built_in
    )
    findings += found if calls or launched else [runs.not_used(case.name, settings)]
    theirs = answer.compared.reference.scores if answer.compared else []
    metrics = answers.exact_matches(scores, theirs)
    hint = "Find the kernel: name the references of its ops in op-references."
    paired = answers.pair(case.name, scores, theirs, "transformers", hint)
    scores, findings = paired.scores, findings + paired.drops
    summary = answers.describe(scores, metrics.get("reference_exact_match"))
    summary += f"; {paired.changes} against transformers" if paired.changes else ""
    ops: tuple[Departure, ...] = ()
    if own := answer.compared:
        judged = comparison.judge(
            context,
            case._replace(dtype=own.dtype),
            own.reference,
            own.measured,
            own.routes,
            record.is_emulated,
            is_engine=True,
        )
        findings += judged.findings
        summary = f"{judged.summary}; {summary}"
        metrics = judged.metrics | metrics
        ops = judged.ops
    status = status_of(findings)
    variant = Variant(case.name, status, summary, metrics, calls=calls, ops=ops, scores=scores)
    return runs.Run(evidence, findings, [variant], answer.built_in, gpu, record)
