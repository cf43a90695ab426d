"""The command line. It imports the rest only after parsing, so that --help answers at once."""

import argparse
import atexit
import contextlib
import gc
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import kernelgate
from kernelgate.errors import InputError, KernelgateError
from kernelgate.targets import Target

if TYPE_CHECKING:
    from rich.console import Console

    from kernelgate.results import Report

_EXAMPLES = """\
examples:
  kernelgate run .                              build and check a project for sm90, sm100, sm121
  kernelgate run . --fast                       the same without device code, for a pull request
  kernelgate run matrix.toml --target sm121     one column of a matrix file
  kernelgate run --wheel dist/a.whl --no-deps   check a wheel that was built elsewhere
  kernelgate audit dist/a.whl --glibc 2.28      read a wheel: which kernel runs on which GPU
  kernelgate audit a.whl --kernel flash_fwd     one kernel's row across the targets
  kernelgate exec --target sm121 -- pytest      run anything on a virtual GPU
  kernelgate report parts/*                     merge columns that ran apart

exit codes: 0 nothing failed, 1 a cell failed, 2 bad input, 3 something could not be checked
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernelgate",
        description="Finds, with no GPU, the architectures on which a CUDA extension breaks.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=kernelgate.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_out(to: argparse.ArgumentParser) -> None:
        to.add_argument(
            "--out", type=Path, default=Path("reports"), metavar="DIR", help="default: reports"
        )

    def command(name: str, summary: str, targets: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary)
        made.add_argument("--target", action="append", default=[], metavar="T", help=targets)
        add_out(made)
        made.add_argument(
            "--kernel", metavar="PART", help="also show the kernels whose name contains this"
        )
        made.add_argument(
            "--github", action="store_true", help="also write annotations and the job's summary"
        )
        return made

    def add_gates(to: argparse.ArgumentParser) -> None:
        to.add_argument(
            "--baseline", metavar="REPORT|WHEEL", help="fail on regressions, and on nothing old"
        )
        to.add_argument("--glibc", metavar="2.28", help="the oldest glibc that users may have")
        to.add_argument("--driver", metavar="535", help="the oldest driver that users may have")

    run = command(
        "run", "build a project for each target, and check it", "such as sm90; repeatable"
    )
    run.set_defaults(action=_run)
    run.add_argument("path", nargs="?", default=".", metavar="PROJECT_DIR | MATRIX.toml")
    run.add_argument(
        "--check", action="append", default=[], metavar="C", help="only this, and what it needs"
    )
    run.add_argument(
        "--wheel",
        action="append",
        default=[],
        metavar="[T=]WHEEL",
        help="skip the build, and check this wheel",
    )
    run.add_argument(
        "--no-deps",
        action="store_true",
        help="install no runtime requirements: load the libraries, and not the package",
    )

    for flag, meaning in (
        ("--fast", "build no device code: symbols, import and ops alone"),
        ("--release", "build one wheel with all the targets' archs, and audit it"),
        ("--no-reuse", "build and load again, although nothing has changed"),
        ("--require-gpu", "fail unless launch and accuracy run on a real GPU"),
    ):
        run.add_argument(flag, action="store_true", help=meaning)
    run.add_argument(
        "--scenario", action="append", default=[], metavar="NAME", help="only this one; repeatable"
    )
    run.add_argument("--environment", metavar="NAME", help="the matrix file's that this is")
    add_gates(run)

    audit = command("audit", "read a wheel, and run none of it", "such as sm90; repeatable")
    audit.set_defaults(action=_audit)
    audit.add_argument("path", metavar="WHEEL | DIR | LIBRARY")
    audit.add_argument(
        "--torch", metavar="DIR|WHEEL", help="default: the installed one, if it fits"
    )
    audit.add_argument("--matrix", metavar="FILE", help="take targets and [[allow]] from this file")
    audit.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="WHEEL|DIR",
        help="find its drift from this",
    )
    add_gates(audit)

    summary = "run a command on a virtual GPU, and judge its launches"
    execute = commands.add_parser("exec", help=summary, description=summary)
    execute.set_defaults(action=_exec)
    execute.add_argument("--target", required=True, action="append", metavar="T", help="as sm121")
    add_out(execute)
    execute.add_argument("--matrix", metavar="FILE", help="take [[allow]] from this file")
    execute.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")

    report = command("report", "merge the reports of several runs", "a target that must be there")
    report.set_defaults(action=_report)
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR")

    summary = "print the nightly run's jobs as JSON, for a CI to fan out"
    jobs = commands.add_parser("jobs", help=summary, description=summary)
    jobs.set_defaults(action=_jobs)
    jobs.add_argument("path", nargs="?", default=".", metavar="PROJECT_DIR | MATRIX.toml")
    jobs.add_argument(
        "--gpu-runner", action="append", default=[], metavar="T=LABEL", help="add a job on a GPU"
    )
    return parser


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def _show(make: Callable[[], "Report"], options: argparse.Namespace) -> int:
    from kernelgate import github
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
    from kernelgate.progress import LiveProgress

    shared = {name: getattr(options, name) for name in ("baseline", "driver", "glibc", "out")}

    def make() -> "Report":
        with LiveProgress(_console(stderr=True)) as progress:
            return entry(options.path, targets=options.target, progress=progress, **shared, **own)

    return _show(make, options)


def _run(options: argparse.Namespace) -> int:
    own = {"checks": options.check, "wheels": options.wheel, "reuse": not options.no_reuse}
    own["scenarios"] = options.scenario
    own |= {
        n: getattr(options, n) for n in ("no_deps", "fast", "release", "environment", "require_gpu")
    }
    return _check(kernelgate.run, options, **own)


def _audit(options: argparse.Namespace) -> int:
    return _check(
        kernelgate.audit,
        options,
        torch=options.torch,
        matrix=options.matrix,
        plugins=options.plugin,
    )


def _exec(options: argparse.Namespace) -> int:
    target, *others = Target.parse_all(options.target)
    if others:
        raise InputError("exec takes one target. Run it once for each, or use [launch].")
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    report = kernelgate.execute(command, target=str(target), matrix=options.matrix, out=options.out)
    from kernelgate.render.terminal import print_report

    # Standard output is the command's.
    print_report(report, _console(stderr=True), options.out)
    return int(report.exit_code)


def _report(options: argparse.Namespace) -> int:
    from kernelgate.merge import merge
    from kernelgate.output import prepare_output, write_report

    report = merge(options.folders, options.out, Target.parse_all(options.target))
    write_report(report, prepare_output(options.out))
    return _show(lambda: report, options)


def _jobs(options: argparse.Namespace) -> int:
    import json

    from kernelgate.jobs import list_jobs, parse_runners
    from kernelgate.matrix import load_matrix

    jobs = list_jobs(load_matrix(Path(options.path)), parse_runners(options.gpu_runner))
    print(json.dumps({"include": [job.to_json() for job in jobs]}))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # A report is a great many small objects and no garbage, in the run or at its exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # CI cancels with SIGTERM. Unwinding, as for Ctrl-C, stops the child processes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")
    try:
        return int(options.action(options))
    except KernelgateError as error:
        # A CI runner would obey a command that a name in the message holds.
        print(" ".join(f"kernelgate: {error}".replace("##[", "## [").splitlines()), file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print(f"kernelgate: {error}. Check the disk and the permissions.", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        print("kernelgate: interrupted.", file=sys.stderr)
        return 130
