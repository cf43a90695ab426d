"""ops: which ops exist on the target, and can each be called?"""

import re
from collections.abc import Iterator

from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, NotRunError
from kernelgate.report.codes import make_finding
from kernelgate.report.model import Cell, Finding, Op, Report, Severity
from kernelgate.support.text import count, listing


def run(context: Context) -> Outcome:
    ops = context.loaded_ops
    if not ops and not context.matrix.require:
        raise NotRunError("the package registers no op and exports no Python function")
    findings = []
    for op in ops:
        if op.kind == "op" and not op.schema:
            findings.append(_without_schema(context, op))
        elif op.impls and not op.takes_tensor and not op.runs_anywhere:
            message = (
                f"{op.name} has no tensor argument, so the dispatcher never picks its "
                f"{' or '.join(op.impls)} impl, and every call fails."
            )
            hint = "Register it under CompositeExplicitAutograd."
            findings.append(_finding("op-unreachable", "error", op, message, hint))
    functions = sum(op.kind == "function" for op in ops)
    summary = count(len(ops) - functions, "op") + (
        f" and {count(functions, 'Python function')}" if functions else ""
    )
    return Outcome("host", summary, findings)


def _finding(code: str, severity: Severity, op: Op, message: str, hint: str) -> Finding:
    return make_finding(code, message, op.name, op.library, hint, op.file, op.line, level=severity)


def _without_schema(context: Context, op: Op) -> Finding:
    """Makes the finding for an op with no schema.

    The finding is only a note if a Python file that was not imported defines the schema.
    """
    package = context.installed.package
    name = re.escape(op.name.partition("::")[2])
    definition = re.compile(
        rf"""["'](\w+::)?{name}\(|(define|custom_op)\(\s*f?["'][^"']*::{name}["']"""
    )
    for file in package.files:
        if file.endswith(".py") and definition.search((package.root / file).read_text("latin-1")):
            message = f"{op.name} has its schema in {file}, which was not imported."
            hint = "List that module in [import] modules, and run without --no-deps."
            return _finding("op-without-schema", "note", op, message, hint)
    message = f"{op.name} has an impl ({', '.join(op.keys)}) and no schema, so it cannot be called."
    hint = "Add its m.def, or correct the name in its m.impl."
    return _finding("op-without-schema", "error", op, message, hint)


def _is_named(op: Op, name: str) -> bool:
    """Returns whether `name` refers to `op`.

    `ns::op` covers the op's overloads, and may also be spelt `torch.ops.ns.op`.
    """
    spelt = op.name.replace("::", ".")
    wanted = name.removeprefix("torch.ops.").replace("::", ".").removesuffix(".default")
    return wanted == spelt or (
        op.kind == "op" and wanted == spelt.rpartition(".")[0] and "." in wanted
    )


def review(report: Report, cell: Cell) -> Iterator[Finding]:
    tables = {
        each.target: {op.name: op for op in each.ops}
        for each in report.inventories
        if each.environment == cell.environment and each.ops is not None
    }
    here = tables.get(cell.target, {})
    for name in report.policy.require:
        if not any(_is_named(op, name) for op in here.values()):
            others = [
                t for t, ops in tables.items() if any(_is_named(o, name) for o in ops.values())
            ]
            where = f"{listing(others)} has it" if others else "no target checked here has it"
            message = f"{name} is required, and does not exist on {cell.target}; {where}."
            hint = "Build and register it for this target, or correct [ops] require."
            yield make_finding("op-missing", message, subject=name, hint=hint)
    for name in _lost(report, cell, "ops"):
        others = [target for target, ops in tables.items() if name in ops]
        # An op that is gone from every target was removed on purpose. With only one target, a
        # removal cannot be told from a mistake.
        if (others or len(tables) == 1) and not _is_required(report, Op(name)):
            where = f"{listing(others)} still has it" if others else "no other target was checked"
            message = f"{name} existed on {cell.target} in the baseline, and is gone; {where}."
            hint = "Check the arch filter or the #if around its registration."
            yield make_finding(
                "op-missing", message, name, hint=hint, level="error" if others else "warning"
            )
    had_impl = _lost(report, cell, "GPU impls")
    for op in here.values():
        others = [t for t, ops in tables.items() if op.name in ops and ops[op.name].runs_on_gpu]
        lacks_cuda = op.takes_tensor and (others or op.name in had_impl) and not op.runs_on_gpu
        if op.schema and (lacks_cuda or not op.impls):
            message = f"{op.name} has no {'CUDA ' if op.impls else ''}impl on {cell.target}"
            message += f", and has one on {listing(others)}." if others else "."
            if _is_required(report, op) or op.name in had_impl:
                why = "The baseline had it" if op.name in had_impl else "It is required"
                hint = f"{why}: build its source file for this target."
                yield _finding("op-without-impl", "error", op, message, hint)
            else:
                hint = "Right for an arch-only op, if Python falls back where it is absent."
                yield _finding("op-without-impl", "warning", op, message, hint)


def _is_required(report: Report, op: Op) -> bool:
    return any(_is_named(op, name) for name in report.policy.require)


def _lost(report: Report, cell: Cell, what: str) -> list[str]:
    changes = report.comparison.changes if report.comparison else ()
    wanted = cell.environment, cell.target, what
    return [name for c in changes if (c.environment, c.target, c.what) == wanted for name in c.lost]


CHECK = Check("ops", run, needs=("build", "import"), in_fast=True, review=review)
