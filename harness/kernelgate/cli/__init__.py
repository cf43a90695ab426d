"""The command line. It imports the rest only after parsing, so that --help answers at once."""

import argparse
import atexit
import contextlib
import gc
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import kernelgate
from kernelgate.cli.arguments import parse
from kernelgate.cuda.targets import Target
from kernelgate.errors import OUR_FAULT, REPORT_IT, CannotCheckError, KernelgateError
from kernelgate.support import diagnostics, disk

if TYPE_CHECKING:
    from rich.console import Console

    from kernelgate.report.model import Report


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def _show(make: Callable[[], "Report"], options: argparse.Namespace) -> int:
    from kernelgate.ci import github
    from kernelgate.render.terminal import print_kernels, print_report

    with github.commands_off() if options.github else contextlib.nullcontext():
        report = make()
        print_report(report, _console(), options.out)
        if options.kernel is not None:
            print_kernels(report, _console(), options.kernel)
    if options.github:
        github.publish(report)
    return report.exit_code


def _check(entry: Callable[..., "Report"], options: argparse.Namespace, **own: object) -> int:
    from kernelgate.cli.progress import LiveProgress

    shared = {name: getattr(options, name) for name in ("baseline", "driver", "glibc", "out")}

    def make() -> "Report":
        with LiveProgress(_console(stderr=True)) as progress:
            return entry(options.path, targets=options.target, progress=progress, **shared, **own)

    return _show(make, options)


def _run(options: argparse.Namespace) -> int:
    return _check(
        kernelgate.run,
        options,
        arguments=options.arguments,
        checks=options.check,
        wheels=options.wheel,
        scenarios=options.scenario,
        variants=options.variant,
        environment=options.environment,
        fast=options.fast,
        release=options.release,
        no_deps=options.no_deps,
        require_gpu=options.require_gpu,
        reuse=not options.no_reuse,
        emulate=not options.no_emulate,
        vary=options.vary,
        shard=options.shard,
        affected=options.affected,
    )


def _audit(options: argparse.Namespace) -> int:
    return _check(
        kernelgate.audit,
        options,
        torch=options.torch,
        matrix=options.matrix,
        plugins=options.plugin,
    )


def _exec(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    report = kernelgate.execute(
        command,
        target=options.target,
        matrix=options.matrix,
        out=options.out,
        emulate=not options.no_emulate,
        devices=options.devices,
        baseline=options.baseline,
        vary=options.vary,
        shard=options.shard,
        affected=options.affected,
    )
    from kernelgate.render.terminal import print_report

    # The report goes to standard error, since standard output belongs to the command.
    print_report(report, _console(stderr=True), options.out)
    return int(report.exit_code)


def _report(options: argparse.Namespace) -> int:
    from kernelgate.commands.report import merge
    from kernelgate.render.output import prepare_output, write_report

    report = merge(options.folders, options.out, Target.parse_all(options.target))
    write_report(report, prepare_output(options.out))
    return _show(lambda: report, options)


def _jobs(options: argparse.Namespace) -> int:
    import json

    from kernelgate.ci.jobs import list_builds, list_jobs, parse_runners
    from kernelgate.ci.origin import choose_action, requirement_of
    from kernelgate.ci.pipelines import PIPELINES, Commands
    from kernelgate.config.matrix import load_matrix

    jobs = list_jobs(load_matrix(Path(options.path)), parse_runners(options.gpu_runner))
    if options.ci in PIPELINES:
        source = requirement_of(choose_action(options.workflow_action))
        print(
            json.dumps(
                PIPELINES[options.ci](jobs, Commands(options.path, source, options.baseline)),
                indent=1,
            )
        )
    else:
        listed = list_builds(jobs) if options.builds else jobs
        print(json.dumps({"include": [job.to_json() for job in listed]}))
    return 0


def _init(options: argparse.Namespace) -> int:
    import shlex

    from kernelgate.commands.init import initialise

    for line in initialise(Path(options.path).expanduser(), options.workflow_action, options.ci):
        print(line)
    print(f"Next: {shlex.join(['kernelgate', 'run', options.path])}")
    return 0


def _doctor(_options: argparse.Namespace) -> int:
    from kernelgate.commands.doctor import diagnose

    found = diagnose()
    for part in found.parts:
        print(f"{'ok' if part.is_there else 'lacking':8}{part.name:14}{part.said}")
    print("\nThis machine can run:")
    for use, lacking in found.uses.items():
        print(f"  no    {use} (lacks {', '.join(lacking)})" if lacking else f"  yes   {use}")
    return found.exit_code


_ACTIONS = {
    "run": _run,
    "audit": _audit,
    "exec": _exec,
    "report": _report,
    "jobs": _jobs,
    "init": _init,
    "doctor": _doctor,
}


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    # Garbage collection is made rare, and skipped at exit: a report is a great many small objects,
    # and none of them is garbage.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # CI cancels with SIGTERM. Unwinding, as for Ctrl-C, stops the child processes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    try:
        with diagnostics.enabled(options.verbose, options.dump_kernels):
            return _ACTIONS[options.action](options)
    except KernelgateError as error:
        # `##[` is broken up, since a CI runner would obey a command inside a name in the message.
        print(" ".join(f"kernelgate: {error}".replace("##[", "## [").splitlines()), file=sys.stderr)
        return error.exit_code
    except OSError as error:
        remedy = disk.REMEDY if disk.is_full(error) else "Check the disk and the permissions."
        print(f"kernelgate: {error}. {remedy}", file=sys.stderr)
        return 3
    except Exception:
        print(f"{traceback.format_exc()}kernelgate: {OUR_FAULT} {REPORT_IT}", file=sys.stderr)
        return CannotCheckError.exit_code
    except KeyboardInterrupt:
        print("kernelgate: interrupted.", file=sys.stderr)
        return 130
