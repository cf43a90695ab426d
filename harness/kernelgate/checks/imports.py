"""import: does every library load, and the package?"""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelgate.binary.linker import DRIVER_LIBRARIES
from kernelgate.binary.names import base_name, demangle, shorten
from kernelgate.binary.package import Binary
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts
from kernelgate.checks.sessions import infra_errors, loading
from kernelgate.errors import CannotCheckError
from kernelgate.probes.ipc.messages import Failure
from kernelgate.report.codes import make_finding, unchecked
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Finding, Op
from kernelgate.support.process import describe_exit
from kernelgate.support.text import count, listing

_UNDEFINED = re.compile(r"undefined symbol: ([\w.$]+)")


def run(context: Context) -> Outcome:
    package, binaries = context.installed.package, context.used_binaries
    if package.machine not in ("", platform.machine()) or not package.fits_this_python:
        raise CannotCheckError(
            f"{package.source.name} is for another CPU or Python than this {platform.machine()} "
            f"Python {platform.python_version()}. Run kernelgate where the wheel installs."
        )
    modules = _modules(context)
    if not binaries and not modules:
        return _nothing_to_load(context)
    jobs = [loading.library_job(context, binary) for binary in binaries]
    loads = loading.load(context, [*jobs, *(loading.module_job(context, m) for m in modules)])

    findings, ops, lost, imported = [], list[Op](), list[Op](), []
    for binary, load in zip(binaries, loads, strict=False):
        ops += loading.ops_of(context, load.result, binary.path)
        if isinstance(load.result, Failure):
            gone = _lost_ops(context, binary, load.result)
            lost += gone
            finding = _failure(context, binary.path, load.result, load.seen, gone, binary)
            findings.append(replace(finding, library=binary.path))
    summary = f"{len(binaries) - len(findings)} of {count(len(binaries), 'library')} loaded"
    namespaces = {op.name.partition("::")[0] for op in ops if op.kind == "op"}
    for module, load in zip(modules, loads[len(binaries) :], strict=True):
        if isinstance(result := load.result, Failure):
            findings.append(_failure(context, module, result, load.seen, [*ops, *lost]))
            continue
        imported.append(module)
        ops += [
            op
            for op in loading.ops_of(context, result, "")
            if op.name in result.defined_in_python or op.name.partition("::")[0] in namespaces
        ]
    facts, first = Facts(ops=None if findings else _merged(ops)), loads[0]
    if not binaries:
        summary = f"imported {listing(imported) or 'nothing'}"
    elif imported:
        summary += f", and {listing(imported)}"
    if context.environment.overlays is None:
        summary += "; the package was not imported (--no-deps)"
    if first.reused:
        summary += "; reused, as nothing has changed"
    if first.virtual and (stubs := _driver_libraries(context)):
        message = (
            f"With no such GPU here, it was loaded against the virtual GPU's {' and '.join(stubs)}."
        )
        findings.append(make_finding("driver-stub", message))
    evidence: Evidence = "virtual" if first.asked else "host"
    return Outcome(evidence, summary, [*findings, *first.seen], facts=facts)


def _nothing_to_load(context: Context) -> Outcome:
    if context.environment.overlays is None:
        why, remedy = "--no-deps imports no package", "Leave out --no-deps."
    else:
        why, remedy = "no Python package", "Check what the build packs."
    if not context.environment.runs_matrix_code:
        raise CannotCheckError(f"The wheel holds no library, and {why}. {remedy}")
    return Outcome(None, f"no library, and {why}", facts=Facts(ops=()))


def _driver_libraries(context: Context) -> list[str]:
    closures = [context.installed.resolve(binary).closure for binary in context.used_binaries]
    return [name for name in DRIVER_LIBRARIES if any(name in each.missing for each in closures)]


def _modules(context: Context) -> list[str]:
    if context.environment.overlays is None:
        return []
    return list(dict.fromkeys([*context.installed.own_packages, *context.matrix.modules]))


def _merged(ops: Iterable[Op]) -> tuple[Op, ...]:
    """Merges the entries that describe one op.

    One library may hold an op's schema, while another library or Python holds its impl.
    """
    merged: dict[str, Op] = {}
    for op in ops:
        first = merged.setdefault(op.name, op)
        keys = tuple(sorted({*first.keys, *op.keys}))
        base = first if first.schema or not op.schema else replace(op, library=first.library)
        merged[op.name] = replace(base, keys=keys)
    return tuple(merged[name] for name in sorted(merged))


def _lost_ops(context: Context, binary: Binary, failure: Failure) -> list[Op]:
    if not _UNDEFINED.search(failure.error):
        return []
    (retry,) = loading.load(context, [loading.library_job(context, binary, fill_gaps=True)])
    return loading.ops_of(context, retry.result, binary.path)


def _failure(
    context: Context,
    name: str,
    failure: Failure,
    seen: Sequence[Finding],
    lost: list[Op],
    binary: Binary | None = None,
) -> Finding:
    what = "It" if binary else f"import {name}"
    if failure.timed_out:
        message = f"{what} was still loading after {loading.time_limit(context)} s."
        hint = "Move slow or blocking work out of load time, or raise [import] timeout."
        return make_finding("timeout", message, subject=name, hint=hint, level="error")
    error = context.installed.source_names.display(failure.error or failure.output)
    if obstacle := _not_its_fault(context, failure, error):
        return replace(obstacle, subject=name)
    if any(each.unchecked for each in seen) and not _UNDEFINED.search(error):
        message = f"{what} fails on the virtual GPU, which lacks something that it uses: {error}"
        return unchecked("needs-gpu", message, "Run on a GPU, or with --no-deps.", name)
    if failure.exit is not None:
        said = " ".join(error.partition("Fatal Python error")[0].split())[-300:]
        message = f"{what} {describe_exit(failure.exit)} while loading. {said}".strip()
        hint = "Look at its static initialisers and module init. The log has its output."
        return make_finding("import-crash", message, subject=name, hint=hint)

    symbol = _UNDEFINED.search(error)
    undefined = [
        base_name(demangle(each.name))
        for library in ([binary] if binary else context.binaries)
        for each in context.installed.resolve(library).undefined
    ]
    unrelated = sorted({op.name for op in lost if _short_name(op) not in undefined})
    readable = _UNDEFINED.sub(lambda m: f"undefined symbol: {shorten(demangle(m[1]))}", error)
    message = f"{what} fails{' to load' if binary else ''}: {readable.rstrip('.')}."
    if unrelated:
        message += f" {count(len(unrelated), 'unrelated op')} lost with it: {listing(unrelated)}."
    unlinked = symbol or (binary and "cannot open shared object" in error)
    hint = "The symbols check says what is missing." if unlinked else "The log has the traceback."
    return make_finding("import-error", message, name, hint=hint, items=tuple(unrelated))


def _short_name(op: Op) -> str:
    return op.name.partition("::")[2].partition(".")[0] or op.name.rpartition(".")[2]


def _not_its_fault(context: Context, failure: Failure, error: str) -> Finding | None:
    installed = context.installed
    if absent := infra_errors.missing_requirement(context, failure, ["torch"]):
        if not failure.absent_module:
            return absent
        failures = [f"{name} ({why})" for name, why in installed.overlay.failed.items()]
        why = f" Could not install {listing(failures, 2)}." if failures else ""
        hint = "Declare it as a requirement of the project, or install it beside kernelgate."
        return replace(absent, message=absent.message + why, hint=hint)
    if infra_errors.NEEDS_GPU.search(error):
        message = f"It asks for a GPU while it loads: {error}"
        return unchecked("needs-gpu", message, "Run on a GPU, or with --no-deps.")
    if re.search(r"version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found", error):
        message = f"This machine's C or C++ library is too old for it: {error}"
        return unchecked("could-not-check", message, "Run on a newer system.")
    library = re.search(r"(\S+): cannot open shared object", error)
    if library and installed.lacking and not any(map(installed.other_cuda, context.binaries)):
        message = f"It needs {library[1]}, which a requirement that is not installed may bring."
        return unchecked(
            "missing-requirement", message, f"Install {listing(installed.lacking, 3)}."
        )
    return None


CHECK = Check("import", run, needs=("build",), in_fast=True)
