"""The pipelines of Buildkite and GitLab: checked against their schemas, and rehearsed."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from kernelgate.report.storage import read_report
from workshop import ROOT, commit_all, edit, git

SCHEMAS = {"buildkite": "vendor.buildkite", "gitlab": "vendor.gitlab-ci"}
FILES = {"buildkite": ".buildkite/kernelgate.yml", "gitlab": ".gitlab/kernelgate.yml"}
MATRIX = """
targets = [90, 121]
[target.sm90]
runner = "big"
[launch]
command = "pytest"
shards = 3
[[environment]]
python = "3.12"
torch = "2.11"
"""
# Here `python -m venv` makes an environment with this Python's packages, and installs nothing.
PYTHON = f"""#!/bin/sh
case "$*" in
  "-m venv "*) mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; ln -sf /bin/true "$4/bin/pip"
    printf '#!/bin/sh\\nexec %s -m kernelgate "$@"' "$0" > "$4/bin/kernelgate"
    chmod +x "$4/bin/kernelgate"; exit;;
  *kernelgate.install*) exit;;
esac
PYTHONPATH="{ROOT / "harness"}" exec "{sys.executable}" "$@"
"""


def is_valid(service, *files):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", SCHEMAS[service]]
    done = subprocess.run([*command, *files], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done.returncode == 0


@pytest.mark.parametrize("service", SCHEMAS)
def test_what_init_and_jobs_write_is_valid_by_the_published_schema(shop, service):
    project = shop.project()
    shop.write("project/.gitmodules", "")
    assert shop.plain("init", project, f"--ci={service}").code == 0
    assert not (project / ".github").exists()
    matrix = shop.write("project/m.toml", MATRIX)
    jobs = shop.plain("jobs", matrix, f"--ci={service}", "--gpu-runner=sm90=h100").stdout
    assert is_valid(service, project / FILES[service], shop.write("jobs.yml", jobs))
    assert not is_valid(service, shop.write("bad.yml", jobs.replace('"cache"', '"cash"')))


def test_init_also_writes_for_a_ci_that_the_repository_uses(shop):
    project = shop.project()
    shop.write("project/.gitlab-ci.yml", "")
    assert "include: .gitlab/kernelgate.yml" in shop.plain("init", project).stdout
    assert [(project / each).exists() for each in (".github", *FILES.values())] == [1, 0, 1]


def test_a_targets_shards_share_one_build(shop):
    matrix = shop.write("m.toml", MATRIX.partition("[[env")[0])
    shop.write("setup.py", "")
    jobs, builds = (
        json.loads(shop.plain("jobs", matrix, *more).stdout)["include"]
        for more in ([], ["--builds"])
    )
    assert [(job["name"], job["build"], job["arguments"]) for job in jobs[:2]] == [
        ("sm90-1of3", "sm90-build", "--target=sm90 --shard=1/3"),
        ("sm90-2of3", "sm90-build", "--target=sm90 --shard=2/3 --check=launch"),
    ]
    assert [(job["name"], job["runner"], job["arguments"]) for job in builds] == [
        ("sm90-build", ["big"], "--target=sm90 --check=build"),
        ("sm121-build", ["ubuntu-24.04-arm"], "--target=sm121 --check=build"),
    ]


def scripts_of(service, text):
    """Returns each job's script, in the order of the pipeline, as its agent would get it."""
    pipeline = yaml.safe_load(text)
    if service == "gitlab":
        return ["\n".join(job["script"]) for job in pipeline.values() if "script" in job]
    lines = (step.get("commands") or [step["command"]] for step in pipeline["steps"])
    return ["\n".join(each).replace("$$", "$") for each in lines]


def rehearse(shop, script, folder, **variables):
    """Runs a job's script. Buildkite's agent moves no artifact, since all jobs share a folder."""
    for name, text in {"python3": PYTHON, "buildkite-agent": "#!/bin/sh\nexit 1"}.items():
        shop.write(f"bin/{name}", text).chmod(0o755)
    script = script.replace("/tmp/kernelgate-", f"{shop.folder}/kernelgate-")
    env = os.environ | variables | {"PATH": f"{shop.folder}/bin:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=env).returncode


@pytest.fixture
def in_place(shop):
    """A project with no build, in a folder whose name a shell or Buildkite would expand."""
    library = shop.nvcc(
        '__global__ void k(int* p) { if (p) *p = 1; }\nextern "C" void go() { k<<<1, 1>>>(0); }',
        ["compute_90"],
    )
    test = f"import ctypes\ndef test_a(): ctypes.CDLL('{library}').go()\ndef test_b(): assert 1\n"
    shop.write("repository/a $b/test_it.py", test)
    matrix = 'targets = [90]\n[launch]\ncommand = "python -m pytest"\nshards = 2'
    shop.write("repository/a $b/kernelgate.toml", matrix)
    commit_all(shop.folder / "repository")
    return shop.folder / "repository"


@pytest.mark.compiles
@pytest.mark.parametrize("service", SCHEMAS)
def test_a_night_in_shards_and_then_a_change_against_its_report(shop, in_place, service):
    jobs = shop.plain("jobs", in_place / "a $b", f"--ci={service}").stdout
    assert [rehearse(shop, each, in_place) for each in scripts_of(service, jobs)] == [0, 0, 0]
    report = in_place / "reports/report.json"
    assert read_report(report).cell("sm90", "launch").test_counts.passed == 2

    shop.plain("init", in_place / "a $b", f"--ci={service}")
    report.rename(in_place / "a $b/kernelgate-baseline.json")
    commit_all(in_place)
    git(in_place, "branch", "base")
    git(in_place, "remote", "add", "origin", in_place)
    edit(in_place / "a $b/test_it.py", "assert 1", "assert 0")
    gate = scripts_of(service, (in_place / FILES[service]).read_text())[0]
    bases = {"BUILDKITE_PULL_REQUEST_BASE_BRANCH": "base", "CI_DEFAULT_BRANCH": "base"}
    assert rehearse(shop, gate, in_place, **bases) == 1
    tests = {each.name: each for each in read_report(report).cell("sm90", "launch").tests}
    assert tests["test_it.py::test_a"].carried
    assert tests["test_it.py::test_b"].outcome == "failed"
