"""Runs the command of the launch check, and judges how it ended."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.checks.framework.context import Context
from kernelgate.checks.selection import Selection
from kernelgate.checks.selection.dependencies import Subject
from kernelgate.checks.selection.files import Files
from kernelgate.checks.sessions import command_findings, commands, infra_errors, launch_findings
from kernelgate.config.matrix import Launch
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Finding, TestResult
from kernelgate.support.files import scratch_dir
from kernelgate.support.process import last_line, run_logged
from kernelgate.virtual.host.record import Record
from kernelgate.virtual.session import Session


class Ending(NamedTuple):
    # The command's exit status, or None after a timeout.
    status: int | None
    last_line: str


def launch_log(context: Context) -> Path:
    return context.log.with_name(f"{context.target}-launches.jsonl")


def selection_for(
    context: Context, settings: Launch, env: Mapping[str, str], is_virtual: bool
) -> Selection:
    """Returns what chooses the command's tests. On a real GPU, their uses are not noted."""
    subject, matrix = None, context.matrix
    if is_virtual:
        package = context.installed.package if context.facts.installation else None
        files = Files(
            matrix.project,
            package.root if package else None,
            context.out,
            os.environ | settings.env,
        )
        command = [word.replace(str(matrix.project), "{project}") for word in settings.command]
        known = {
            "the command": (command, settings.devices, settings.vary, matrix.emulate),
            "the matrix file's variables": (settings.env, matrix.recipe(context.target).env),
            "the build": context.builder
            and (context.builder.toolchain.description, context.is_fast),
        }
        subject = Subject(context.target, files, env, known, package, context.facts.build)
    return Selection(subject, context.environment.tests, context.target)


def run_command(context: Context, settings: Launch, session: Session) -> Ending:
    command = commands.words(context, settings.command, session.env)
    with scratch_dir() as scratch:
        options = f"-o cache_dir='{scratch}' {session.env.get('PYTEST_ADDOPTS', '')}"
        status, output = run_logged(
            command,
            context.log,
            env=session.env | {"PYTEST_ADDOPTS": options},
            cwd=context.matrix.project,
            timeout=settings.timeout,
            tick=lambda: context.say(session.progress()),
        )
    return Ending(status, last_line(output))


def judge(
    context: Context,
    settings: Launch,
    record: Record,
    ending: Ending,
    launched: Counter[tuple[str, str]],
) -> tuple[list[Finding], list[TestResult]]:
    """Returns the command's findings and tests. `launched` counts the project's own launches."""
    absent = _missing_requirements(context, record, ending)
    if ending.status is None:
        message = f"Stopped after {settings.timeout} s."
        late = unchecked("timeout", message, "Find the hang, or raise [launch] timeout.")
        findings = [*launch_findings.obstacles(record, must_run=True), late]
        tests = list(map(command_findings.after_timeout, record.tests))
    else:
        findings = command_findings.of_command(record, ending.status, ending.last_line, launched)
        tests = record.tests
    if "" in absent:
        findings = [absent[""] if f.code == "command-failed" else f for f in findings]
    findings += [replace(each, tests=(test,)) for test, each in absent.items() if test]
    tests = [
        replace(each, own="not judged", cause="missing-requirement")
        if each.name in absent
        else each
        for each in tests
    ]
    return findings, tests


def _missing_requirements(context: Context, record: Record, ending: Ending) -> dict[str, Finding]:
    """Returns a finding for each test that failed for lack of a third-party module.

    The keys are the tests' names. The empty key stands for the command itself.
    """
    errors = {test.name: test.message for test in record.tests if test.own == "failed"}
    errors |= {"": record.exception.text or ending.last_line} if ending.status else {}
    found = {
        name: infra_errors.missing_requirement(context, error) for name, error in errors.items()
    }
    return {name: finding for name, finding in found.items() if finding}
