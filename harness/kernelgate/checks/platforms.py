"""platforms: do the core and its hardware plugins agree?"""

import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from kernelgate.binary.package import parse_requirements
from kernelgate.builder.pyenv.plugins import install_plugin
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.sessions import commands, devices, launch_findings, loading
from kernelgate.checks.sessions.infra_errors import NEEDS_GPU, missing_requirement
from kernelgate.config.platforms import Platforms
from kernelgate.drift import find_drift
from kernelgate.drift.tree import Tree
from kernelgate.errors import CannotCheckError
from kernelgate.probes.ipc.client import run_probe
from kernelgate.probes.ipc.messages import (
    PLATFORMS,
    Asked,
    Claims,
    Failure,
    NoHardware,
    PlatformsRequest,
)
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.model import Finding, Variant, status_of
from kernelgate.support.process import describe_exit, last_line
from kernelgate.support.text import count, listing

_NO_HARDWARE = re.compile(f"cannot open shared object file|{NEEDS_GPU.pattern}")


def run(context: Context) -> Outcome:
    settings = context.matrix.platforms
    if context.environment.drift:
        drift = context.environment.drift
        return Outcome(
            "static", drift.summary, drift.findings, facts=Facts(plugin_methods=drift.methods)
        )
    if settings is None:
        raise NotRunError("no [platforms] in the matrix")
    context.require_the_package()
    findings, sites = list[Finding](), []
    for path in settings.plugins:
        context.say(f"installing {path.name}")
        try:
            sites.append(install_plugin(path, context.log))
        except CannotCheckError as error:
            findings.append(unchecked("could-not-check", str(error), "Read the log.", path.name))
    drift = find_drift(Tree(context.installed.package.root), list(map(Tree, sites)))
    findings += drift.findings
    base, platforms, on_device = _probe(context, settings, sites)
    findings += [*on_device, *_base_findings(settings, base)]
    variants = []
    for platform in platforms:
        for variant, found in _variants(context, platform):
            variants.append(variant)
            findings += found
    if isinstance(base, Claims) and not platforms:
        message = f"No platform has an entry point in {settings.group}."
        findings.append(unchecked("could-not-check", message, "Check [platforms] group."))
    summary = f"{count(len(platforms), 'platform')} by {count(len(settings.values), 'value')}"
    if not settings.exercise:
        summary += "; claims alone, since there is no `exercise`"
    findings = devices.relative(context, list(dict.fromkeys(findings)))
    return Outcome("host", summary, findings, variants, Facts(plugin_methods=drift.methods))


def _probe(
    context: Context, settings: Platforms, sites: list[Path]
) -> tuple[Claims | Failure, list[Asked], list[Finding]]:
    core = canonicalize_name(context.installed.package.name.split()[0])
    overlays = []
    for site in sites:
        lines = (
            line
            for each in metadata.distributions(path=[str(site)])
            for line in each.requires or ()
        )
        needs = [r for r in parse_requirements(lines) if canonicalize_name(r.name) != core]
        overlays.append(context.environment.tools.get(needs, context.log).folder)
    env = commands.variables(context, (), {}, [*sites, *filter(None, overlays)])
    request = PlatformsRequest(loading.wheel_of(context), context.matrix.project, settings)
    with devices.on_a_gpu(context, env) as (variables, record):
        probed = run_probe(PLATFORMS, request, variables, context.log, None, context.say)
    if probed.answer.base is None:
        raise CannotCheckError(f"The platforms could not be listed: {last_line(probed.output)}")
    on_device = launch_findings.obstacles(record) if record else []
    return probed.answer.base, probed.answer.platforms, on_device


def _error(failure: Failure) -> str:
    if failure.timed_out:
        return "it hangs"
    return failure.error or f"the process {describe_exit(failure.exit or 0)}"


def _base_findings(settings: Platforms, base: Claims | Failure) -> Iterator[Finding]:
    if isinstance(base, Failure):
        message = f"The base class cannot be asked: {_error(base)}"
        hint = "Check base, hook and exercise in [platforms]."
        yield make_finding("plugin-error", message, settings.base, hint=hint)
    elif claimed := [value for value, answer in base.answers.items() if answer is True]:
        yield make_finding(
            "default-claims-support",
            f"{settings.base} answers yes for {listing(claimed)}, so every plugin that does not "
            "override it claims what it never implemented.",
            subject=settings.base,
            hint="Make the base class answer no, and let each platform say yes for itself.",
            items=tuple(claimed),
        )


def _lacking(context: Context, platform: Asked, failure: Failure) -> Finding | None:
    """Returns a finding if a platform failed for lack of something on this machine.

    A CI runner often lacks what an accelerator's own software needs.
    """
    absent = missing_requirement(context, failure, [platform.module.partition(".")[0]])
    if absent or _NO_HARDWARE.search(failure.error) or failure.by_values:
        message = f"{platform.name} needs what this machine lacks: {failure.error}"
        return unchecked("missing-requirement", message, "Run it on its hardware.", platform.name)
    return None


def _variants(context: Context, platform: Asked) -> Iterator[tuple[Variant, list[Finding]]]:
    name, claims = platform.name, platform.claims
    if isinstance(claims, NoHardware):
        message = f"The plugin {name} says that its hardware is absent, so it was not asked."
        yield (
            Variant(name, "skipped", "its hardware is absent"),
            [make_finding("platform-absent", message, name)],
        )
    elif isinstance(claims, Failure):
        message = f"The plugin {name} does not load: {_error(claims)}"
        broken = make_finding("plugin-error", message, name, hint="The log has the traceback.")
        found = [_lacking(context, platform, claims) or broken]
        yield Variant(name, status_of(found), "does not load"), found
    else:
        yield from (_variant(context, platform, *each) for each in claims.answers.items())


def _variant(
    context: Context, platform: Asked, value: str, claim: bool | str
) -> tuple[Variant, list[Finding]]:
    name, failure = platform.name, platform.tried.get(value)
    label, says = f"{name}: {value}", "says yes" if claim else "says no"
    if isinstance(claim, str):
        message = f"Asked about {value}, {name} raises {claim}"
        found = [make_finding("plugin-error", message, label, hint="Make it answer no.")]
        return Variant(label, "fail", "the hook raises"), found
    if value not in platform.tried:
        return Variant(label, "skipped", f"{says}; not tried"), []
    if failure and (lacking := _lacking(context, platform, failure)):
        return Variant(label, "error", "could not be tried"), [lacking]
    found = list(_compare(name, value, claim, failure))
    did = "is refused" if failure else "runs"
    return Variant(label, status_of(found), f"{says}, and {did}"), found


def _compare(name: str, value: str, claim: bool, failure: Failure | None) -> Iterator[Finding]:
    label = f"{name}: {value}"
    if claim and failure:
        message = f"{name} supports {value}, and the core refuses it or breaks: {_error(failure)}"
        hint = "Have the core ask the platform, and keep no list of its own."
        yield make_finding("claim-refused", message, label, hint=hint)
    elif not claim and not (failure and failure.error):
        what = f"does not refuse it: {_error(failure)}" if failure else "runs it all the same"
        message = f"{name} does not support {value}, and the core {what}."
        hint = "Have the core ask the platform, and raise on a no."
        yield make_finding("claim-ignored", message, label, hint=hint)


CHECK = Check(
    "platforms",
    run,
    needs=("build", "import"),
    in_audit=lambda context: bool(context.environment.drift),
    runs_matrix_code=True,
    is_configured=lambda matrix: bool(matrix.platforms),
)
