"""Runs a workflow's jobs on this machine, step by step, as GitHub would.

Our shell steps really run. Each of other people's actions is a method that leaves the folders as
the pinned version does.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import yaml

from workshop import ROOT, git

# A pin that moves may change what an action does: read its notes, and then this file.
PINS = {
    "checkout": "de0fac2e",
    "setup-python": "a309ff8b",
    "cache/restore": "cdf6c1fa",
    "cache/save": "cdf6c1fa",
    "upload-artifact": "043fb46d",
    "download-artifact": "37930b1c",
}
# setup-python's builds find libpython only at the path that hosted runners have.
PYTHON = """#!/bin/sh
case ":$LD_LIBRARY_PATH:" in *:{prefix}/lib:*) ;; *)
  echo "python: error while loading shared libraries: libpython3.so.1.0" >&2; exit 127;;
esac
"""
# Where nothing is installed, `python -m venv DIR` makes one with this Python's packages.
NO_INSTALL = """
case "$*" in
  "-m venv "*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; ln -s /bin/true "$3/bin/pip"; exit;;
  *kernelgate.install*) exit;;
esac
export PYTHONPATH="{harness}"
"""


@dataclass
class Ran:
    code: int = 0
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)

    @property
    def commands(self):
        """The lines that the runner would obey."""
        obeyed, token = [], None
        for line in map(str.strip, self.log.splitlines()):
            if token:
                token = None if line == f"::{token}::" else token
            elif line.startswith("::stop-commands::"):
                token = line.rpartition("::")[2]
            elif line.startswith("::") or "##[" in line:
                obeyed.append(line)
        return obeyed


class GitHub:
    """One run of a workflow, with its artifacts. Without `install`, this Python's packages serve."""

    is_private = False

    def __init__(self, shop, workflow, repository, event, install=False, payload=None, **variables):
        """The event is about the repository's HEAD. `variables` are more of GitHub's own."""
        self.variables = variables | {
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": shop.write(
                shop.new_folder("event") / "e", json.dumps(payload or {})
            ),
            "GITHUB_SHA": git(repository, "rev-parse", "HEAD").strip(),
        }
        self.shop, self.repository, self.install = shop, repository, install
        self.jobs = yaml.safe_load((ROOT / ".github/workflows" / workflow).read_text())["jobs"]
        self.artifacts, self.context = {}, {"vars.KERNELGATE_GPU_RUNNERS": ""}

    def run(self, name, /, **matrix):
        job = _Job(self, self.context | {f"matrix.{key}": each for key, each in matrix.items()})
        job.steps(self.jobs[name]["steps"])
        for key, value in self.jobs[name].get("outputs", {}).items():
            self.context[f"needs.{name}.outputs.{key}"] = job.fill(value)
        return job.ran


class _Job:
    def __init__(self, github, context):
        self.github, self.ran = github, Ran()
        self.folder, self.temp = github.shop.new_folder("workspace"), github.shop.new_folder("temp")
        self.context = context | {
            "runner.temp": str(self.temp),
            "runner.arch": "X64",
            "github.sha": "0",
        }
        self.variables = {
            k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")
        }
        os.makedirs(os.environ["KERNELGATE_CACHE"], exist_ok=True)
        (self.temp / "kernelgate-cache").symlink_to(os.environ["KERNELGATE_CACHE"])

    def _value(self, expression):
        if join := re.fullmatch(
            r"join\(fromJSON\((.*)\)\.include\.\*\.(\w+), '(.*)'\)", expression
        ):
            return join[3].join(
                each[join[2]] for each in json.loads(self.context[join[1]])["include"]
            )
        name, _, default = expression.partition(" || ")
        return self.context[name] or self.context.get(default, default.strip("'"))

    def fill(self, value):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: self._value(match[1]), str(value))

    def _holds(self, condition):
        terms = condition.split(" && ")
        if any(self.context[each[1:]] for each in terms if each.startswith("!")):
            return False
        terms = [each for each in terms if not each.startswith("!")]
        tests = [
            re.fullmatch(r"(\S+) == '(.*)'", each) for each in terms if each not in ("", "always()")
        ]
        return ("always()" in terms or not self.ran.code) and all(
            self.context[t[1]] == t[2] for t in tests
        )

    def steps(self, steps):
        for step in steps:
            if not self._holds(step.get("if", "")):
                continue
            given = {key: self.fill(value) for key, value in step.get("with", {}).items()}
            if "run" in step:
                outputs = self._shell(step)
            elif step["uses"] == "./":
                outputs = self._ours(given)
            else:
                name, _, pin = step["uses"].removeprefix("actions/").partition("@")
                assert pin.startswith(PINS[name])
                outputs = getattr(self, re.sub("[/-]", "_", name))(given) or {}
            self.context |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}

    def _shell(self, step):
        output, summary = (self.github.shop.write(self.temp / name, "") for name in "os")
        env = self.variables | {name: self.fill(value) for name, value in step["env"].items()}
        env |= {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary, "RUNNER_TEMP": self.temp}
        env |= {"GITHUB_ACTION_PATH": ROOT, **self.github.variables}
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(
            shell,
            cwd=self.folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.ran.code, self.ran.log = done.returncode, self.ran.log + done.stdout
        self.ran.summary += summary.read_text()
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _ours(self, given):
        action = yaml.safe_load((ROOT / "action.yml").read_text())
        inputs = {name: each["default"] for name, each in action["inputs"].items()} | given
        self.context |= {f"inputs.{name}": value for name, value in inputs.items()}
        self.context |= {f"steps.kernelgate.outputs.{name}": "" for name in action["outputs"]}
        self.context |= {"steps.install.outputs.month": ""}
        self.steps(action["runs"]["steps"])
        self.ran.outputs = {
            name: self.fill(each["value"]) for name, each in action["outputs"].items()
        }
        return self.ran.outputs

    def checkout(self, given):
        """One commit and its parents, or with a depth of 0 every branch too."""
        depth, commit = given.get("fetch-depth", "1"), self.github.variables["GITHUB_SHA"]
        commit = given.get("ref", commit)
        more = "+refs/heads/*:refs/remotes/origin/*" if depth == "0" else f"--depth={depth}"
        git(self.folder, "init", "-q")
        git(self.folder, "remote", "add", "origin", f"file://{self.github.repository}")
        git(self.folder, "fetch", "-q", "origin", commit, more)
        git(self.folder, "checkout", "-q", commit)
        # A private repository answers no later step, since the workflows keep no credentials.
        if self.github.is_private:
            git(self.folder, "remote", "set-url", "origin", self.temp / "refused")

    def setup_python(self, given):
        prefix = self.temp / "tool-cache"
        shortcut = "" if self.github.install else NO_INSTALL.format(harness=ROOT / "harness")
        text = f'{PYTHON.format(prefix=prefix)}{shortcut}exec "{sys.executable}" "$@"'
        self.github.shop.write(prefix / "bin/python", text).chmod(0o755)
        if given.get("update-environment") != "False":
            self.variables["LD_LIBRARY_PATH"] = f"{prefix}/lib"
        return {"python-path": f"{prefix}/bin/python"}

    def cache_restore(self, given):
        """The tests' own cache lies at that path already."""
        kinds = given["path"].replace(f"{self.temp}/kernelgate-cache/", "").split()
        assert kinds in (["objects"], ["kernels", "triton"])

    cache_save = cache_restore

    def upload_artifact(self, given):
        """An artifact holds what is in the folder, and not the folder itself."""
        if (self.folder / given["path"]).exists():
            self.github.artifacts[given["name"]] = self.folder / given["path"]

    def download_artifact(self, given):
        """Since version 5, a lone match gets no folder of its own."""
        names = [name for name in self.github.artifacts if fnmatchcase(name, given["pattern"])]
        flat = len(names) == 1 or given.get("merge-multiple") == "True"
        for name in names:
            into = self.folder / given["path"] / ("" if flat else name)
            shutil.copytree(self.github.artifacts[name], into, dirs_exist_ok=True)
