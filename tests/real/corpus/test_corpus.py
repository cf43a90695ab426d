"""`init` and then `run`, on unedited public projects. `-s` shows each one's row of the scoreboard."""

import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from public_projects import FAULTY_TARGET, PROJECTS

from kernelgate.nox import requirements
from workshop import ROOT

pytestmark = [pytest.mark.real, pytest.mark.parametrize("project", PROJECTS, ids=lambda p: p.name)]
PLUGINS = Path(__file__).with_name("plugins")
MOST_LINES, LEAST_CASES, JUDGED_SHARE = 5, 100, 0.95


def cpu_minutes():
    times = os.times()
    return (times.children_user + times.children_system) / 60


def initialised(downloads, shop, project):
    """Returns the matrix file of a fresh copy of the project."""
    source = downloads.source(project.name, project.version)
    folder = shutil.copytree(source, shop.folder / "project", symlinks=True)
    assert shop.plain("init", folder).code == 0
    assert len(project.lines) <= MOST_LINES
    lines = 'extends = "kernelgate.toml"', *project.lines
    return shop.write("project/corpus.toml", "\n".join(lines))


def run_sample(downloads, shop, matrix, project, size, *options):
    targets = [f"--target={each}" for each in project.targets]
    checks = "--fast", "--check=symbols,ops,launch"
    sample = "-p", "seeded_sample", f"--sample={size}", *project.population, *options
    env = {"PYTHONPATH": f"{ROOT / 'harness'}{os.pathsep}{PLUGINS}"}
    python = sys.executable
    if project.torch:
        wanted = f"torch=={project.torch}", *requirements("build")
        python = downloads.python(f"torch-{project.torch}", *wanted)
    words = "run", matrix, *targets, *checks, "--", *sample
    return shop.kernelgate(*words, env=env, program=[python, "-m", "kernelgate"])


def unexplained(run, project, target):
    """Returns the target's errors and failed tests that are no known fault of the project's."""
    cells = (cell for cell in run.report.cells if cell.target == target)
    errors = (finding for cell in cells for finding in cell.findings if finding.severity == "error")
    failures = [text for f in errors for text in (f.items if f.from_review else ()) or [f.message]]
    return [text for text in failures if not any(re.search(e, text) for e in project.true_faults)]


def test_the_sample_is_judged_with_no_false_alarm(downloads, shop, project):
    matrix = initialised(downloads, shop, project)
    before = cpu_minutes()
    run = run_sample(downloads, shop, matrix, project, project.sample)
    tests = {target: run.report.cell(target, "launch").tests for target in project.targets}
    outcomes = {target: Counter(test.outcome for test in tests[target]) for target in tests}
    print(f"\n{project.name}: {outcomes}, in {cpu_minutes() - before:.0f} minutes of CPU time")
    for target, counts in outcomes.items():
        judged = counts["passed"] + counts["failed"]
        assert judged + counts["not judged"] >= LEAST_CASES, run.stdout
        assert judged >= JUDGED_SHARE * (judged + counts["not judged"]), run.stdout
        assert unexplained(run, project, target) == [], run.stdout


def test_a_kernel_that_is_wrong_on_one_target_fails_that_target_alone(downloads, shop, project):
    matrix = initialised(downloads, shop, project)
    project.fault.plant(matrix.parent)
    run = run_sample(downloads, shop, matrix, project, 3, f"--among={project.fault.tests}")
    other = run.report.cell(project.other_target, "launch")
    assert other.status == "pass", run.stdout
    faulty = run.report.cell(FAULTY_TARGET, "launch")
    assert (faulty.status, run.code) == ("fail", 1), run.stdout
    assert "assertion" in {test.cause for test in faulty.tests}, run.stdout
