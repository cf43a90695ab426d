"""The command line. It imports the rest only after parsing, so that --help answers at once."""

import argparse
import atexit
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

    add_gates(run)

    audit = command("audit", "read a wheel, and run none of it", "such as sm90; repeatable")
    audit.set_defaults(action=_audit)
    audit.add_argument("path", metavar="WHEEL | DIR | LIBRARY")
    audit.add_argument(
        "--torch", metavar="DIR|WHEEL", help="default: the installed one, if it fits"
    )
    audit.add_argument("--matrix", metavar="FILE", help="take targets and [[allow]] from this file")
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
    return parser


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def _show(report: "Report", options: argparse.Namespace) -> int:
    from kernelgate.render.terminal import print_kernels, print_report

    print_report(report, _console(), options.out)
    if options.kernel is not None:
        print_kernels(report, _console(), options.kernel)
    return report.exit_code


def _check(entry: Callable[..., "Report"], options: argparse.Namespace, **own: object) -> int:
    from kernelgate.progress import LiveProgress

    shared = {name: getattr(options, name) for name in ("baseline", "driver", "glibc", "out")}
    with LiveProgress(_console(stderr=True)) as progress:
        report = entry(options.path, targets=options.target, progress=progress, **shared, **own)
    return _show(report, options)


def _run(options: argparse.Namespace) -> int:
    own = {"checks": options.check, "wheels": options.wheel, "no_deps": options.no_deps}
    return _check(kernelgate.run, options, **own)


def _audit(options: argparse.Namespace) -> int:
    return _check(kernelgate.audit, options, torch=options.torch, matrix=options.matrix)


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
    return _show(report, options)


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
        print(f"kernelgate: {error}", file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print(f"kernelgate: {error}. Check the disk and the permissions.", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        print("kernelgate: interrupted.", file=sys.stderr)
        return 130
