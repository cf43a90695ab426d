"""Runs a workflow's job on this machine, with the steps of our Action, as GitHub would.

Other people's actions are left out. Their effects, a checkout and the downloaded parts, are the
test's to bring about.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

import yaml

from workshop import ROOT


@dataclass
class Ran:
    code: int
    log: str
    summary: str
    outputs: dict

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


def _fill(value, context):
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context[match[1]], str(value))


def run_job(shop, workflow, job, checkout, event, context=None, install=False):
    """`context` gives the value of each expression. Without `install`, this Python is used."""
    jobs = yaml.safe_load((ROOT / ".github/workflows" / workflow).read_text())["jobs"]
    (use,) = (step for step in jobs[job]["steps"] if step.get("uses") == "./")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    given = {name: each["default"] for name, each in action["inputs"].items()} | use["with"]
    inputs = {f"inputs.{name}": _fill(value, context or {}) for name, value in given.items()}
    inputs["steps.python.outputs.python-path"] = sys.executable

    temp = shop.new_folder("temp")
    files = {name: shop.write(temp / name, "") for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | files
    env |= {"RUNNER_TEMP": temp, "GITHUB_ACTION_PATH": ROOT, "GITHUB_EVENT_NAME": event}
    (temp / "kernelgate-cache").symlink_to(os.environ["KERNELGATE_CACHE"])
    os.makedirs(os.environ["KERNELGATE_CACHE"], exist_ok=True)
    if not install:
        python = f'#!/bin/sh\nPYTHONPATH="{ROOT}/harness" exec "{sys.executable}" "$@"'
        shop.write(temp / "kernelgate/bin/python", python).chmod(0o755)
    code, log = 0, ""
    for step in action["runs"]["steps"]:
        if "run" in step and not code and (install or step["id"] != "install"):
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=checkout,
                env=env | {name: _fill(value, inputs) for name, value in step["env"].items()},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            code, log = done.returncode, log + done.stdout
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    return Ran(code, log, files["GITHUB_STEP_SUMMARY"].read_text(), outputs)
