"""`init`, `doctor` and `--help`."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from downloads import Downloads
from kernelgate.commands.init import workflow
from kernelgate.config.matrix import load_matrix
from preloads import READ_ONLY_VTABLES
from workshop import ROOT, commit_all, edit, git

GUARD = """if os.getenv("TINY_FORCE_BUILD", "FALSE") == "TRUE" and not os.getenv("SKIP_BUILD_CUDA"):
    extensions = [CUDAExtension("tiny._C", sources)]
else:
    extensions = []  # """
# Each Python on a virtual GPU starts with this, and so has a torch that lacks a name.
LOSES_NAMES = """
import os
if "KERNELGATE_SOCKET" in os.environ:
    import torch
    del torch._C._has_storage
"""


def contents(folder):
    return {f: f.read_bytes() for f in folder.rglob("*") if f.is_file() and ".git" not in f.parts}


@pytest.mark.compiles
@pytest.mark.slow
def test_init_turns_a_build_that_drops_cuda_into_one_that_passes(shop):
    project = shop.project(name="repo/my kernëls")
    edit(project / "setup.py", "extensions = [", GUARD)
    commit_all(project.parent)
    git(project, "branch", "-M", "master")
    shop.kernelgate("run", project, "--target=90").only("sm90", "build", "no-device-code")

    assert shop.plain("init", project, "--action=us/kernelgate@v1").code == 0
    assert load_matrix(project).build.env == {"TINY_FORCE_BUILD": "TRUE"}
    shop.kernelgate("run", project, "--target=90").assert_clean()
    nox = [sys.executable, "-m", "nox", "--list"]
    listed = subprocess.check_output(nox, cwd=project, env={"PYTHONPATH": ROOT / "harness"})
    assert all(name in listed.decode() for name in ("sm121", "report", "pr", "nightly"))
    nightly, pr = sorted(project.parent.glob(".github/workflows/*"))
    subprocess.run([Downloads().actionlint(), nightly, pr], cwd=project.parent, check=True)
    loaded = yaml.safe_load(pr.read_text())
    step = loaded["jobs"]["gate"]["steps"][1]
    assert (step["uses"], step["with"]["path"]) == (
        "us/kernelgate@v1",
        "my kernëls/kernelgate.toml",
    )
    assert loaded[True]["push"]["branches"] == ["master"]


def test_init_overwrites_nothing_and_runs_nothing(shop):
    project = shop.project()
    shop.write("project/setup.py", "open(__file__ + '.ran', 'w')")
    shop.write("project/noxfile.py", "import nox\n")
    shop.write("project/kernelgate.toml", "targets = 80")
    (project / ".github/workflows").mkdir(parents=True)
    (project / ".github/workflows/kernelgate-pr.yml").symlink_to(shop.folder / "elsewhere")
    before = contents(shop.folder)
    first = shop.plain("init", project)
    after = contents(shop.folder)
    assert after.items() >= before.items()
    assert [file.name for file in after.keys() - before.keys()] == ["kernelgate-nightly.yml"]
    assert "    from kernelgate.nox import register" in first.stdout
    assert (shop.plain("init", project).code, contents(shop.folder)) == (0, after)


def test_inits_commented_examples_load(shop):
    shop.plain("init", shop.project())
    lines = (shop.folder / "project/kernelgate.toml").read_text().splitlines()
    keys = [
        line[2:] for line in lines if line.startswith("# [") or (" = " in line[:16] and "#" in line)
    ]
    matrix = load_matrix(shop.write("m.toml", "\n".join(keys)))
    assert all([matrix.launch, matrix.accuracy, matrix.allow, matrix.overrides, matrix.build.env])


def test_init_refuses_what_is_no_project(shop):
    shop.write("loose/kernel.cu", "")
    shop.plain("init", "loose").assert_refused(2, "no pyproject.toml or setup.py", "kernelgate run")
    shop.plain("init", "nowhere").assert_refused(2, "nowhere is no folder")
    shop.plain("init", shop.project(), "--action=a b").assert_refused(2, "OWNER/kernelgate@")
    assert not list(shop.folder.rglob("kernelgate.toml"))


def test_init_takes_the_action_from_where_kernelgate_was_installed(shop):
    origin = {"url": "https://u:secret@github.com/us/kg.git", "vcs_info": {"commit_id": "abc"}}
    shop.write("site/kernelgate-1.dist-info/direct_url.json", json.dumps(origin))
    path = f"{shop.folder}/site:{ROOT}/harness"
    shop.plain("init", shop.project(), env={"PYTHONPATH": path})
    written = (shop.folder / "project/.github/workflows/kernelgate-pr.yml").read_text()
    assert ("uses: us/kg@abc\n" in written, "secret" in written) == (True, False)


@pytest.mark.parametrize(("name", "matrix"), [("pr", "default"), ("nightly", "nightly")])
def test_init_writes_the_workflows_that_are_rehearsed(name, matrix):
    values = {"action": "./", "baseline": "reports/baseline.json", "branch": "main"}
    made = workflow(f"{name}.yml", matrix=f"matrices/{matrix}.toml", submodules=False, **values)
    assert made == (ROOT / f".github/workflows/{name}.yml").read_text()


@pytest.mark.parametrize("branch", ["true", "null", "1.10", "a: b", "x]", "é"])
def test_a_branch_stays_text_in_a_workflow(branch):
    made = workflow("pr.yml", action="./", baseline="b", matrix="m", branch=branch, submodules=True)
    assert yaml.safe_load(made)[True]["push"]["branches"] == [branch]


def answers(run):
    return [line.split()[0] for line in run.stdout.partition("can run:\n")[2].splitlines()]


@pytest.mark.compiles
def test_doctor_tells_a_whole_machine_from_a_bare_one(shop):
    whole = shop.plain("doctor")
    assert (whole.code, answers(whole)) == (0, ["yes"] * 5), whole.stdout
    assert re.search("^ok +torch hooks", whole.stdout, re.M), whole.stdout
    python, _ = shop.environment_without("torch", "lm_eval")
    options = {"program": [python, "-m", "kernelgate"], "env": {"PYTHONPATH": ROOT / "harness"}}
    bare = shop.plain("doctor", **options)
    assert (bare.code, answers(bare)) == (3, ["yes", "no", "no", "no", "no"])
    build, evaluate = (shlex.split(each) for each in re.findall("Run: (.*)", bare.stdout))
    assert build[:5] == [str(python), "-m", "pip", "install", "torch>=2.10"]
    assert evaluate[4].startswith("lm-eval")


@pytest.mark.compiles
def test_doctor_tries_the_compilers_and_the_data(shop):
    shop.write("data/train.jsonl", "{")
    broken = {"KERNELGATE_NVCC": "/bin/false", "KERNELGATE_GSM8K": "data"}
    run = shop.plain("doctor", env=broken)
    assert (run.code, answers(run)) == (3, ["yes", "yes", "no", "yes", "no"])
    assert all(each in run.stdout for each in ("pip install 'cuda-toolkit", "train.jsonl, line 1"))


@pytest.mark.compiles
def test_doctor_says_what_torch_lacks_and_what_cannot_be_checked_without_it(shop):
    site = shop.write("site/sitecustomize.py", LOSES_NAMES).parent
    env = {"PYTHONPATH": f"{site}:{ROOT}/harness", "LD_PRELOAD": shop.cxx(READ_ONLY_VTABLES)}
    run = shop.plain("doctor", env=env)
    (said,) = re.findall("^lacking torch hooks +(.*)", run.stdout, re.M)
    name, allocator, _ = said.split(" cannot be checked. ")
    assert name == "Since torch lacks torch._C._has_storage, autotuned Triton kernels"
    assert re.search("allocator .*mprotect.*, a kernel's accesses to tensors", allocator)
    assert re.search("Run: .* -m pip install 'torch==", said)
    assert (run.code, answers(run)) == (0, ["yes", "yes", "yes", "no", "no"])


@pytest.mark.parametrize(
    "command", ["", "run", "audit", "exec", "report", "init", "doctor", "jobs"]
)
def test_help_has_examples_and_imports_nothing_slow(shop, command):
    run = shop.plain(*command.split(), "--help", env={"PYTHONPROFILEIMPORTTIME": 1})
    assert (run.code, f"examples:\n  kernelgate {command}" in run.stdout) == (0, True)
    assert not re.search(r"\| +(rich|jinja2|torch|kernelgate\.report\.model)$", run.stderr, re.M)


def test_a_misspelt_command(shop):
    shop.plain("docter").assert_refused(2, "Did you mean doctor?")
