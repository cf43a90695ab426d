"""Runs in front of every compile: trims archs, consults the cache, and records what happened.

It starts once a source file, without site-packages, so it imports only the standard library.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.builder import objects
from kernelgate.builder.command import Command
from kernelgate.files import write_text
from kernelgate.targets import Target


@dataclass
class Invocation:
    """One run of a compiler."""

    nvcc: bool
    sources: list[str]
    output: str
    asked_for: list[str]
    arch_lookalikes: list[str]
    status: int = 0
    cached: bool = False
    # The workspace's files that it read.
    inputs: list[str] = field(default_factory=list)
    # A copy of the output, since builds delete theirs.
    copy: str = ""


def read_invocations(records: Path) -> list[Invocation]:
    files = sorted(records.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
    return [Invocation(**json.loads(file.read_text())) for file in files]


def main() -> int:
    compiler, *arguments = sys.argv[1:]
    del os.environ["KERNELGATE_LAUNCHER"]
    settings = json.loads(os.environ["KERNELGATE_BUILD"])
    if Path(compiler).name.startswith("nvcc"):
        # On the command line they are trimmed and hashed like any other flag.
        before, after = (
            shlex.split(os.environ.pop(f"NVCC_{side}_FLAGS", "")) for side in ("PREPEND", "APPEND")
        )
        arguments = [*before, *arguments, *(flag for flag in after if flag != settings["tracer"])]
    command = Command.parse(compiler, arguments)
    if not command.output or _is_not_the_projects(command):
        os.execv(compiler, [compiler, *arguments])

    invocation = Invocation(
        nvcc=command.is_nvcc,
        sources=[os.path.abspath(source) for source in command.sources],
        output=os.path.abspath(command.output),
        asked_for=command.asked_for,
        arch_lookalikes=command.arch_lookalikes,
    )
    _compile(command.trimmed(Target(settings["target"])), invocation, settings)
    record = Path(settings["records"], f"{uuid.uuid4().hex}.json")
    worth_keeping = command.is_nvcc or command.compiles_only
    if worth_keeping and invocation.status == 0 and os.path.isfile(invocation.output):
        invocation.copy = shutil.copyfile(invocation.output, str(record.with_suffix(".o")))
    write_text(record, json.dumps(vars(invocation)))
    return invocation.status if invocation.status >= 0 else 128 - invocation.status


def _is_not_the_projects(command: Command) -> bool:
    """CMake's and Meson's tests of the compiler, and the inner steps of an nvcc."""
    paths = " ".join(os.path.abspath(path) for path in [command.output, *command.sources])
    marks = ("/cmTC_", "/CompilerId", "CMakeTmp", "/meson-private/", "/tmpxft_")
    return any(mark in paths for mark in marks)


def _compile(command: Command, invocation: Invocation, settings: dict[str, str]) -> None:
    dependencies = objects.list_dependencies(command) if command.cacheable else None
    if dependencies is None:
        invocation.status = subprocess.run(command.words).returncode
        return
    workspace, output = settings["workspace"], Path(command.output)
    absolute = map(os.path.abspath, dependencies)
    invocation.inputs = [name for name in absolute if name.startswith(workspace)]
    entry = Path(settings["cache"], f"{objects.object_key(command, dependencies, workspace)}.o")
    invocation.cached = objects.fetch(entry, output)
    if invocation.cached:
        if command.depfile:
            objects.write_depfile(command, dependencies)
        return
    invocation.status = subprocess.run(command.words).returncode
    if invocation.status == 0 and output.is_file():
        objects.keep(output, entry)
