"""The Action and the workflows: linted, and rehearsed on a git repository."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from downloads import Downloads
from kernelgate.report.storage import read_report
from runner import GitHub
from workshop import ROOT, commit_all, edit, git


def assert_accepts_the_workflows(*linter):
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run([*linter, *workflows], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint_finds_nothing():
    actionlint = Downloads().actionlint() or pytest.skip("needs actionlint on PATH")
    assert_accepts_the_workflows(actionlint)


def test_zizmor_finds_nothing():
    zizmor = Path(sys.executable).with_name("zizmor")
    assert_accepts_the_workflows(zizmor, "--offline", "--config=.github/zizmor.yml", "action.yml")


@pytest.fixture
def repository(shop):
    """Laid out as this one is, with the tiny project for its kernels."""
    shop.project(name="repository/kernels")
    shop.write("repository/matrices/default.toml", 'project = "../kernels"\ntargets = [90, 121]')
    shop.write("repository/matrices/nightly.toml", 'extends = "default.toml"\ntargets = 121')
    shutil.copy(ROOT / ".gitignore", shop.folder / "repository")
    commit_all(shop.folder / "repository")
    return shop.folder / "repository"


@pytest.mark.compiles
@pytest.mark.parametrize("install", [False, pytest.param(True, marks=pytest.mark.real)])
def test_a_pull_request_with_a_planted_fault(shop, repository, install):
    github = GitHub(shop, "pr.yml", repository, "push", install)
    push = github.run("gate")
    assert (push.code, "no baseline yet" in push.commands[0]) == (0, True), push.log
    shop.write(
        "repository/reports/baseline.json", (github.artifacts["report"] / "report.json").read_text()
    )
    commit_all(repository)

    git(repository, "checkout", "-qb", "fault")
    edit(
        repository / "kernels/csrc/gemm.cu",
        'static int registered = impl("gemm", "CUDA", &gemm);',
        "",
    )
    edit(repository / "kernels/csrc/bindings.cpp", "};", '    impl("gemm", "CUDA", &gemm),\n};')
    # The base branch's baseline counts, whatever the branch does to its own.
    (repository / "reports/baseline.json").write_text("broken")
    commit_all(repository)
    git(repository, "checkout", "-q", "--detach", "HEAD^")
    git(repository, "merge", "-q", "--no-ff", "fault")

    github = GitHub(shop, "pr.yml", repository, "pull_request")
    pull = github.run("gate")
    assert (github.artifacts["report"] / "report.html").exists()
    assert pull.code == 1, pull.log
    assert pull.commands[0].startswith("::error file=kernels/csrc/bindings.cpp,line=7,title=")
    assert "csrc/gemm.cu defines it" in pull.commands[0]
    assert "**Failed on sm121.**" in pull.summary
    assert "## Since baseline.json" in pull.summary

    del github.jobs["gate"]["steps"][0]["with"]["fetch-depth"]
    github.is_private = True
    shallow = github.run("gate")
    assert (shallow.code, "fetch-depth: 2" in shallow.commands[0]) == (2, True)


def baseline_read(shop, github, **checkout):
    """Each commit's baseline is its name, and no report. So the run ends as soon as it has read it."""
    github.jobs["gate"]["steps"][0]["with"] |= checkout
    ran = github.run("gate")
    read = [file.read_text() for file in shop.folder.glob("temp*/baseline.json")]
    return read[0] if read else (ran.code, ran.commands)


@pytest.fixture
def commits(shop, repository):
    """`main` has moved on since a change of two commits left it, and each has edited the baseline."""

    def commit(name):
        shop.write("repository/reports/baseline.json", name)
        commit_all(repository)
        return git(repository, "rev-parse", "HEAD").strip()

    git(repository, "checkout", "-qB", "main")
    found = {"old base": commit("old base"), "base": commit("base")}
    git(repository, "checkout", "-qb", "change", "HEAD^")
    found |= {"first": commit("first"), "head": commit("head")}
    git(repository, "checkout", "-qb", "merge", "main")
    git(repository, "merge", "-q", "--no-ff", "-Xtheirs", "change")
    return found


def test_a_pull_request_gets_the_baseline_that_it_was_merged_with(shop, repository, commits):
    payload = {"pull_request": {"base": {"sha": commits["old base"]}}}
    github = GitHub(shop, "pr.yml", repository, "pull_request", payload=payload)
    github.is_private = True
    assert baseline_read(shop, github) == "base"


@pytest.mark.parametrize("event", ["pull_request", "pull_request_target", "merge_group"])
@pytest.mark.parametrize(("is_private", "depth"), [(False, 2), (True, 0)])
def test_a_checked_out_head_gets_its_bases_baseline(
    shop, repository, commits, event, is_private, depth
):
    base = commits["base"]
    payload = {"pull_request": {"base": {"sha": base}}}
    payload = {"merge_group": {"base_sha": base}} if event == "merge_group" else payload
    github = GitHub(shop, "pr.yml", repository, event, payload=payload)
    github.is_private = is_private
    assert baseline_read(shop, github, ref=commits["head"], **{"fetch-depth": depth}) == "base"


def test_a_base_that_cannot_be_had_stops_the_job(shop, repository, commits):
    payload = {"pull_request": {"base": {"sha": commits["base"]}}}
    github = GitHub(shop, "pr.yml", repository, "pull_request", payload=payload)
    github.is_private = True
    code, (error,) = baseline_read(shop, github, ref=commits["head"])
    assert (code, "fetch-depth: 0" in error) == (2, True)


@pytest.mark.parametrize(
    ("branch", "is_protected", "expected"),
    [("change", "false", "base"), ("change", "true", "head"), ("main", "false", "base")],
)
def test_a_push_uses_its_own_baseline_only_on_a_default_or_protected_branch(
    shop, repository, commits, branch, is_protected, expected
):
    git(repository, "checkout", "-q", branch)
    github = GitHub(
        *(shop, "pr.yml", repository, "push"),
        payload={"repository": {"default_branch": "main"}},
        GITHUB_REF_TYPE="branch",
        GITHUB_REF_NAME=branch,
        GITHUB_REF_PROTECTED=is_protected,
    )
    assert baseline_read(shop, github) == expected


@pytest.mark.compiles
@pytest.mark.slow
def test_a_night_on_which_one_shard_dies(shop, repository):
    github = GitHub(shop, "nightly.yml", repository, "schedule")
    planned = json.loads(github.run("plan").outputs["jobs"])["include"]
    assert [(each["name"], each["runner"]) for each in planned] == [
        ("sm121", ["ubuntu-24.04-arm"]),
        ("release", ["ubuntu-24.04"]),
    ]
    for each in planned:
        part = github.run("part", **each)
        assert part.code == 0, part.log
    whole = github.run("report")
    assert (whole.code, "| release | sm121 |" in whole.summary) == (0, True), whole.log

    del github.artifacts["part-release"]
    broken = github.run("report")
    assert (broken.code, "MISSING" in broken.summary) == (1, True), broken.log
    assert "missing-cell" in broken.commands[0]
    assert read_report(github.artifacts["report"]).cell("sm121", "build").status == "pass"
