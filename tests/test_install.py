"""Kernelgate as others get it: installed from a wheel or a git URL, and through their noxfile."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from kernelgate.install import pip_commands
from kernelgate.report.storage import read_report
from workshop import ROOT, commit_all, edit


def run(*command, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= options.pop("env", {})
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


@pytest.mark.compiles
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout(shop, source):
    clone = shop.project(ROOT / "harness", "clone/harness").parent
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    python, _ = shop.environment_without("kernelgate")
    flags = ["--no-deps", "--no-build-isolation"]
    if source == "git":
        commit_all(clone)
        what = f"git+file://{clone}"
    else:
        run(python, "-m", "pip", "wheel", *flags, "-w", shop.folder, clone, check=True)
        (what,) = shop.folder.glob("*.whl")
    run(python, "-m", "pip", "install", *flags, what, check=True)
    shutil.rmtree(clone)

    program = [python.with_name("kernelgate")]
    shop.kernelgate("run", shop.project(), "--target=sm90", program=program).assert_clean()
    needs = run(python, "-c", "from kernelgate.nox import requirements as r; print(*r('build'))")
    assert "cuda-toolkit" in needs.stdout
    assert "lm-eval" not in needs.stdout


@pytest.mark.parametrize(
    ("arguments", "is_needed"),
    [
        ("", True),
        ("--fast", False),
        ("--fast --check launch", False),
        ("--fast --check accuracy", True),
        ("--fast --check=symbols,Accuracy --check ops", True),
        ("--release --check accuracy", True),
    ],
)
def test_the_action_installs_lm_eval_whenever_accuracy_runs(arguments, is_needed):
    commands = pip_commands([str(ROOT / "matrices/default.toml"), *arguments.split()])
    assert any(word.startswith("lm-eval") for each in commands for word in each) == is_needed


def test_a_fresh_clone_lists_its_sessions_with_nox_alone(shop):
    python, _ = shop.environment_without(
        "torch", "rich", "pycxxfilt", "isal", "pyproject_hooks", "msgspec", "httpx", "psutil"
    )
    listed = run(python, "-m", "nox", "--list", cwd=ROOT).stdout
    by_default = [line.split()[1] for line in listed.splitlines() if line.startswith("* ")]
    assert by_default == ["sm90", "sm100", "sm121", "report"]


@pytest.mark.compiles
@pytest.mark.slow
def test_another_projects_noxfile(shop):
    project = shop.project()
    shop.write("project/kernelgate.toml", 'targets = ["sm90", "sm121"]')
    shop.write("project/noxfile.py", "from kernelgate.nox import register\nregister()")

    def nox(*arguments):
        env = {"PYTHONPATH": str(ROOT / "harness")}
        return run(sys.executable, "-m", "nox", "--no-venv", *arguments, cwd=project, env=env)

    def builds():
        report = read_report(project / "reports")
        return [report.cell(target, "build").summary == "missing" for target in report.targets]

    assert nox("-s", "sm90", "report").returncode == 1
    assert builds() == [False, True]
    assert nox("-s", "sm121", "report").returncode == 0
    assert builds() == [False, False]
    edit(project / "csrc/fill.cu", "= 1", "= 2")
    assert "different sources" in nox("-s", "sm121", "report").stdout


def test_a_pin_that_comes_back_is_installed_again(shop):
    for version in (1, 2):
        with zipfile.ZipFile(shop.folder / f"pinned-{version}-py3-none-any.whl", "w") as wheel:
            info = f"pinned-{version}.dist-info"
            wheel.writestr("pinned.py", f"print('version {version}')")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: pinned\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    noxfile = """
import nox
from kernelgate.nox import shared_python

@nox.session(python=False)
def pins(session):
    for version in (1, 2, 1):
        session.run(shared_python(session, f"pinned=={version}"), "-m", "pinned", external=True)
"""
    shop.write("noxfile.py", noxfile)
    env = {
        "PYTHONPATH": str(ROOT / "harness"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(shop.folder),
    }
    done = run(sys.executable, "-m", "nox", cwd=shop.folder, env=env)
    assert done.stdout.splitlines() == ["version 1", "version 2", "version 1"], done.stderr
