"""The command line's arguments and its help."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kernelgate
from kernelgate.errors import suggest

# Each command's summary, and then its examples. The main help shows each command's first example.
_COMMANDS: dict[str, tuple[Any, ...]] = {
    "run": (
        "check a project, or one file, on each target",
        (".", "sm90, sm100 and sm121; no configuration"),
        ("kernel.cu", "one program, script.py or test_x.py"),
        (". -- -k softmax", "with arguments for the program or the tests"),
        (". --fast", "no device code, for a pull request"),
        ("matrix.toml --target sm121", "one column of a matrix file"),
        ("--wheel dist/a.whl --no-deps", "a wheel that was built elsewhere"),
    ),
    "audit": (
        "read a wheel, and run none of it",
        ("dist/a.whl", "which kernel runs on which GPU"),
        ("a.whl --kernel flash_fwd", "one kernel across the targets"),
        ("new.whl --baseline old.whl", "what a release has lost"),
    ),
    "exec": (
        "run a command on a virtual GPU, and judge its launches",
        ("--target sm121 -- pytest", "your tests on a GPU that you lack"),
    ),
    "report": (
        "merge the reports of several runs",
        ("parts/*", "join columns that ran apart"),
        ("old/report.json --out page", "a stored report as a page"),
    ),
    "init": (
        "write a project's matrix file, noxfile and workflows; overwrite nothing",
        (".", "set this project up"),
    ),
    "doctor": (
        "say what this machine can check, and how to get what it lacks",
        ("", "is anything missing here?"),
    ),
    "jobs": (
        "print the nightly run's jobs as JSON, for a CI to fan out",
        (". --gpu-runner sm90=h100", "with one more job on a real GPU"),
        (". --ci buildkite", "as a pipeline, also for gitlab"),
    ),
}
_EXIT_CODES = "exit codes: 0 nothing failed, 1 a cell failed, 2 bad input, 3 could not check"
_NO_EMULATE = "--no-emulate", "judge the launches, and run no kernel on the CPU"
_VARY = "--vary", "call each op again with odd sizes, huge sizes and other strides"
_VERBOSE = "say why, on stderr: which PTX was chosen, why a cache missed, what was compiled"
_CIS = ("github", "buildkite", "gitlab")
_PROJECT = "PROJECT_DIR | MATRIX.toml"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser(
        prog="kernelgate",
        description="Finds, with no GPU, the architectures on which a CUDA extension breaks.",
        epilog=_epilog([(name, rest[1]) for name, rest in _COMMANDS.items()]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=kernelgate.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="action")
    for name, (summary, *examples) in _COMMANDS.items():
        commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=_epilog([(name, each) for each in examples]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        commands.choices[name].add_argument("--verbose", action="store_true", help=_VERBOSE)
    parser.set_defaults(dump_kernels=None)
    for name, add in _ARGUMENTS.items():
        add(commands.choices[name])
    if not words:
        parser.exit(2, parser.format_help())
    if not words[0].startswith("-") and words[0] not in _COMMANDS:
        parser.exit(
            2, f"kernelgate: Unknown command {words[0]!r}. {suggest(words[0], _COMMANDS)}\n"
        )
    # argparse would take the first word after `--` for the path.
    end = words.index("--") if words[0] == "run" and "--" in words else len(words)
    options = parser.parse_args(words[:end])
    options.arguments = words[end + 1 :]
    return options


def _epilog(examples: Sequence[tuple[str, Sequence[str]]]) -> str:
    lines = (f"  kernelgate {f'{name} {rest}':33}  {said}" for name, (rest, said) in examples)
    return "\n".join(["examples:", *lines, "", _EXIT_CODES])


def _repeatable(to: argparse.ArgumentParser, flag: str, metavar: str, meaning: str) -> None:
    to.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)


def _out(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--out", type=Path, default=Path("reports"), metavar="DIR", help="default: reports"
    )


def _reporting(to: argparse.ArgumentParser, target: str = "such as sm90; repeatable") -> None:
    _repeatable(to, "--target", "T", target)
    _out(to)
    to.add_argument(
        "--kernel", metavar="PART", help="also show the kernels whose name contains this"
    )
    to.add_argument(
        "--github", action="store_true", help="also write annotations and the job's summary"
    )


def _gates(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--baseline", metavar="REPORT|WHEEL", help="fail on regressions, and on nothing old"
    )
    to.add_argument("--glibc", metavar="2.28", help="the oldest glibc that users may have")
    to.add_argument("--driver", metavar="535", help="the oldest driver that users may have")


def _dump_kernels(to: argparse.ArgumentParser) -> None:
    meaning = "write the PTX and LLVM IR of each launched kernel into this folder"
    to.add_argument("--dump-kernels", type=Path, metavar="DIR", help=meaning)


def _selecting(to: argparse.ArgumentParser) -> None:
    meaning = "run only the tests that the change since --baseline can affect"
    to.add_argument("--affected", action="store_true", help=meaning)
    to.add_argument("--shard", metavar="K/N", help="run the Kth of N parts of the tests")


def _run(to: argparse.ArgumentParser) -> None:
    subject = f"{_PROJECT} | FILE.cu | FILE.py"
    meaning = "default: this folder; what follows `--` goes to the file, or to [launch] command"
    to.add_argument("path", nargs="?", default=".", metavar=subject, help=meaning)
    _reporting(to)
    _repeatable(to, "--check", "C", "only this, and what it needs")
    _repeatable(to, "--wheel", "[T=]WHEEL", "skip the build, and check this wheel")
    for flag, meaning in (
        ("--no-deps", "install no runtime requirements: load the libraries, and not the package"),
        ("--fast", "build no device code: symbols, import and ops, and what --check names"),
        ("--release", "build one wheel with all the targets' archs, and audit it"),
        _NO_EMULATE,
        _VARY,
        ("--no-reuse", "build and load again, although nothing has changed"),
        ("--require-gpu", "fail unless launch, scenarios and accuracy run on a real GPU"),
    ):
        to.add_argument(flag, action="store_true", help=meaning)
    _repeatable(to, "--scenario", "NAME", "only this one; repeatable")
    _repeatable(to, "--variant", "NAME", "only this one of [accuracy]; repeatable")
    to.add_argument("--environment", metavar="NAME", help="the matrix file's that this is")
    _dump_kernels(to)
    _selecting(to)
    _gates(to)


def _audit(to: argparse.ArgumentParser) -> None:
    to.add_argument("path", metavar="WHEEL | DIR | LIBRARY")
    _reporting(to)
    to.add_argument("--torch", metavar="DIR|WHEEL", help="default: the installed one, if it fits")
    to.add_argument("--matrix", metavar="FILE", help="take targets and [[allow]] from this file")
    _repeatable(to, "--plugin", "WHEEL|DIR", "find its drift from this")
    _gates(to)


def _exec(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--target", required=True, action="append", metavar="T", help="as sm121; repeatable"
    )
    _out(to)
    to.add_argument("--matrix", metavar="FILE", help="take [[allow]] from this file")
    to.add_argument("--baseline", metavar="REPORT", help="fail only on what is new since this")
    for flag, meaning in (_NO_EMULATE, _VARY):
        to.add_argument(flag, action="store_true", help=meaning)
    to.add_argument("--devices", type=int, default=1, metavar="N", help="how many GPUs; default: 1")
    _dump_kernels(to)
    _selecting(to)
    to.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def _report(to: argparse.ArgumentParser) -> None:
    to.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    _reporting(to, "a target that must be there")


def _action(to: argparse.ArgumentParser) -> None:
    to.add_argument(
        "--action",
        dest="workflow_action",
        metavar="OWNER/REPO@REF",
        help="where the CI gets kernelgate; default: where this one came from",
    )


def _init(to: argparse.ArgumentParser) -> None:
    to.add_argument("path", nargs="?", default=".", metavar="PROJECT_DIR")
    meaning = "the CI to write for; repeatable; default: GitHub, and any that the repository uses"
    to.add_argument("--ci", action="append", default=[], choices=_CIS, help=meaning)
    _action(to)


def _jobs(to: argparse.ArgumentParser) -> None:
    to.add_argument("path", nargs="?", default=".", metavar=_PROJECT)
    _repeatable(to, "--gpu-runner", "T=LABEL", "add a job on a GPU")
    meaning = "default: github, which is a matrix; for the others, a whole pipeline"
    to.add_argument("--ci", default="github", choices=_CIS, help=meaning)
    meaning = "for GitHub, list the jobs that build for the shards instead"
    to.add_argument("--builds", action="store_true", help=meaning)
    meaning = "in a pipeline, give each job this report, whose times balance the shards"
    to.add_argument("--baseline", metavar="REPORT", help=meaning)
    _action(to)


_ARGUMENTS = {
    "run": _run,
    "audit": _audit,
    "exec": _exec,
    "report": _report,
    "init": _init,
    "jobs": _jobs,
}
