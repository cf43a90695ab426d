"""Environments, the demand for a GPU, the release wheel, and the list of jobs."""

import json
import os
import platform
import subprocess
import sys
from dataclasses import replace

import pytest

from kernelgate.config.environments import Wanted
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import InputError
from kernelgate.report.model import Allowance, Cell, Origin, Policy, Report
from kernelgate.report.storage import read_report, to_json
from kernelgate.verdict.gate import apply_policy
from launching import tiny_package
from workshop import ROOT, TORCH, edit

PYTHON = ".".join(platform.python_version_tuple()[:2])
ENVIRONMENTS = f"""
[[environment]]
python = "3.99"
torch = 2.10
cuda = "12.8"
[[environment]]
name = "here"
python = "{PYTHON}"
cuda = "{TORCH.cuda}"
"""


def command(*arguments, cwd=None):
    env = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    return subprocess.run(
        [sys.executable, "-m", *arguments], env=env, cwd=cwd, capture_output=True, text=True
    )


def test_jobs(shop):
    matrix = shop.write(
        "m.toml", f'targets = [90, 121]\n[target.sm90]\nrunner = "big"\n{ENVIRONMENTS}'
    )
    jobs = json.loads(command("kernelgate", "jobs", matrix, "--gpu-runner=sm90=h100").stdout)[
        "include"
    ]
    assert [(job["name"], job["runner"], job["arguments"]) for job in jobs[4:]] == [
        ("here-sm90", ["big"], "--environment=here --target=sm90"),
        (
            "here-sm90-gpu",
            ["self-hosted", "h100"],
            "--environment=here --target=sm90 --require-gpu",
        ),
        ("here-sm121", ["ubuntu-24.04-arm"], "--environment=here --target=sm121"),
        ("here-release", ["ubuntu-24.04"], "--environment=here --release"),
    ]
    assert (jobs[0]["name"], jobs[0]["torch"]) == ("py3.99-torch2.10-cuda12.8-sm90", "2.10")
    assert "sm90=h100" in command("kernelgate", "jobs", matrix, "--gpu-runner=h100").stderr


def test_an_older_cuda_takes_torch_from_its_own_index_and_no_toolkit_from_pip():
    needs = ["rich", "torch>=2.10", "cuda-toolkit[nvcc]"]
    first, second = Wanted("old", torch="2.8", cuda="12.8").installs(needs)
    assert (first[0], first[-1][-6:], second) == (
        "torch==2.8.*",
        "/cu128",
        ["rich", "torch==2.8.*"],
    )
    assert Wanted().installs(needs) == [needs]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[environment]]\npython = "three"', "python should be a version"),
        ('[[environment]]\nname = "../up"', "name should be"),
        ('[target.sm90]\nevidence = "gpu"', "needs a check that can use a GPU"),
        ('[target.sm90]\nevidence = "real"', 'can only be "gpu"'),
        ('extends = "m.toml"', "leads back to itself"),
        ('extends = "absent.toml"', "absent.toml"),
    ],
)
def test_a_wrong_matrix(shop, text, words):
    with pytest.raises(InputError, match=words):
        load_matrix(shop.write("m.toml", text))


def test_the_nightly_matrix_extends_the_default_one():
    usual, nightly = (
        load_matrix(ROOT / f"matrices/{name}.toml") for name in ("default", "nightly")
    )
    assert replace(nightly, accuracy=None) == replace(usual, accuracy=None)
    assert (nightly.accuracy.patch, nightly.accuracy.dtypes) == (
        usual.accuracy.patch,
        ("fp32", "bf16"),
    )


@pytest.mark.compiles
def test_a_result_is_put_down_only_to_the_environment_that_it_ran_in(shop):
    files = {"tiny/_C.so": shop.nvcc()}
    matrix = f'targets = "sm90"\n{ENVIRONMENTS}'
    wrong = shop.check_wheel(
        files, "symbols", "--environment=py3.99-torch2.10-cuda12.8", matrix=matrix
    )
    wrong.assert_refused(3, "Python 3.99")
    here = shop.check_wheel(files, "symbols", matrix=matrix)
    assert (here.code, here.report.environments) == (0, ("here",))
    merged = shop.kernelgate("report", here.out)
    assert merged.code == 1
    assert merged.report.cell("sm90", "symbols", "here").status == "pass"
    assert "Failed on sm90 in py3.99-torch2.10-cuda12.8." in merged.stdout


@pytest.mark.compiles
def test_a_runner_whose_gpu_has_vanished_fails(shop):
    shop.write("calls.py", "import torch, tiny\ntorch.ops.tiny.fits(torch.ones(8).cuda())")
    matrix = (
        'emulate = false\n[launch]\ncommand = "python calls.py"\n[target.sm90]\nevidence = "gpu"'
    )
    run = shop.check_wheel(
        tiny_package(shop), "launch", matrix=matrix, env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "virtual" in run.only("sm90", "launch", "gpu-required").message


def test_a_part_with_a_gpu_meets_the_demand_and_nothing_else_does(shop):
    def part(evidence, torch="2.11", environment="default"):
        cell = Cell(
            environment=environment, target="sm90", check="launch", status="pass", evidence=evidence
        )
        policy = Policy(("sm90",), allow=(Allowance("gpu-required", "no"),), on_gpu=("sm90",))
        report = apply_policy(Report(origin=Origin(torch=torch), policy=policy, cells=(cell,)))
        return shop.write(f"{shop.new_folder('part').name}/report.json", to_json(report))

    assert shop.kernelgate("report", part("virtual")).code == 1
    assert shop.kernelgate("report", part("virtual"), part("gpu")).code == 0
    assert shop.kernelgate("report", part("gpu"), part("gpu", "2.14", "new")).code == 0


@pytest.mark.parametrize(
    ("check", "evidence", "code"),
    [("scenarios", "host", 0), ("scenarios", "virtual", 1), ("accuracy", "host", 1)],
)
def test_no_gpu_is_demanded_of_scenarios_that_use_none(check, evidence, code):
    cell = Cell(target="sm90", check=check, status="pass", evidence=evidence)
    assert apply_policy(Report(policy=Policy(on_gpu=("sm90",)), cells=(cell,))).exit_code == code


@pytest.mark.compiles
@pytest.mark.slow
def test_nightly_finds_a_fault_that_only_the_release_wheel_has(shop):
    """The filter keeps a Hopper file whenever 9.0 is listed, and then it is built for all archs."""
    project = shop.project()
    edit(
        project / "csrc/gemm.cu",
        "x[0] = x[1] * x[2];",
        '\n#if __CUDA_ARCH__ > 900\n#error "Hopper only"\n#endif\n*x = 1;',
    )
    shop.write("project/kernelgate.toml", 'targets = ["sm90", "sm121"]')
    shop.write("project/noxfile.py", "from kernelgate.nox import register\nregister()")
    assert command("nox", "--no-venv", "-s", "nightly", cwd=project).returncode == 1
    report = read_report(project / "reports")
    failed = {(c.environment, c.target, c.check) for c in report.cells if c.status == "fail"}
    assert failed == {("release", "sm90", "build"), ("release", "sm121", "build")}

    edit(project / "csrc/gemm.cu", '#error "Hopper only"', "return;")
    release = shop.kernelgate("run", project, "--release")
    release.assert_clean()
    assert release.report.libraries[0].images == {"sm_90": 2, "sm_121": 2}
    assert "1 hollow" in release.report.cell("sm121", "images").summary
    assert release.row("import") == ["skipped"] * 2
    asked = shop.kernelgate("run", project, "--release", "--check=import")
    assert (asked.row("import"), asked.row("images")) == (["pass"] * 2, ["skipped"] * 2)
