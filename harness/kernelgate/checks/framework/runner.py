"""Runs one target's column of checks, so that one broken cell never stops the others."""

import logging
import platform
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelgate.checks.framework.check import Check, Outcome, internal_error
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.errors import CannotCheckError, InputError
from kernelgate.report.model import Cell
from kernelgate.support import disk
from kernelgate.support.files import cache_dir

_log = logging.getLogger(__name__)


class Progress:
    """Receives the progress of the checks. This base class shows nothing."""

    def working(self, target: str, check: str, detail: str) -> None:
        pass

    def finished(self, cell: Cell) -> None:
        pass


@dataclass(frozen=True)
class Column:
    """One target's cells so far, and the context for its next check."""

    context: Context
    cells: tuple[Cell, ...] = ()


def run_checks(
    column: Column, rows: Sequence[Check], wanted: Collection[str], progress: Progress
) -> Column:
    for check in rows:
        context, facts = column.context, Facts()
        cell = Cell(target=str(context.target), check=check.name, status="skipped")
        if why := _why_skipped(context, check, wanted):
            cell = replace(cell, summary=why)
        else:
            cell, facts = _run_cell(context, check, cell, progress)
            progress.finished(context.environment.decide(cell))
        column = Column(context.knowing(facts), (*column.cells, cell))
    return column


def _why_skipped(context: Context, check: Check, wanted: Collection[str]) -> str:
    host = context.matrix.recipe(context.target).host
    if check.name not in wanted:
        return "not asked for"
    deferred = check.runs_kernels and context.builder and context.builder.defers
    if context.is_fast and not check.in_fast and not deferred:
        is_pure = context.facts.installation and not context.installed.package.binaries
        return "left out by --fast" if is_pure else "device code was not built (--fast)"
    if context.builder and host not in ("", platform.machine()):
        return f"needs an {host} host, and this is {platform.machine()}"
    return ""


def _run_cell(context: Context, check: Check, cell: Cell, progress: Progress) -> tuple[Cell, Facts]:
    log = Path("logs", f"{cell.target}-{cell.check}.log")
    say = partial(progress.working, cell.target, cell.check)
    context = replace(context, log=context.out / log, say=say)
    context.log.unlink(missing_ok=True)
    say("")
    start, is_blocked = time.monotonic(), False
    try:
        outcome = check.run(context)
    except NotRunError as reason:
        outcome, is_blocked = Outcome(None, str(reason)), reason.is_blocked
    except InputError:
        raise
    except CannotCheckError as error:
        outcome = Outcome.could_not_check(str(error))
    except Exception as error:
        if disk.is_full(error):
            raise
        outcome = Outcome(None, "", [internal_error(f"finish the {check.name} check", error)])
        with context.log.open("a") as file:
            file.write(outcome.findings[0].traceback)
    if outcome.status in ("fail", "error") and _lacked_room(context):
        outcome = Outcome.could_not_check(f"The disk ran full. {disk.REMEDY}", outcome.facts)
    arguments = context.environment.arguments if check.takes_arguments else ()
    shard = context.environment.tests.shard if check.takes_arguments else None
    cell = replace(
        outcome.filling(replace(cell, shard=shard)),
        status="blocked" if is_blocked else outcome.status,
        seconds=round(time.monotonic() - start, 2),
        log=str(log) if context.log.exists() else "",
        command=context.command(cell.check, *(["--", *arguments] if arguments else [])),
        arguments=arguments,
    )
    _log.info("%s %s: %s in %.2f s", cell.target, cell.check, cell.status, cell.seconds)
    return cell, outcome.facts


def _lacked_room(context: Context) -> bool:
    """Returns whether the disk ran full during a check.

    A check with no log has run no program, and so has needed no disk space.
    """
    folders = [context.workspace or cache_dir(), Path(tempfile.gettempdir())]
    return context.log.exists() and disk.ran_out(context.log, folders)
