"""A test suite that launches the kernels of `troubles.cu`, and each way to run it under kernelgate."""

import json
import sys
import textwrap
from dataclasses import replace

from workshop import PROJECTS, ROOT

PYTEST = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-v", "--tb=short")
WAYS = ("exec", "pytest", "run")
_HEAD = """\
import ctypes, importlib.util, os, subprocess, sys
import pytest
(folder,) = importlib.util.find_spec("tiny").submodule_search_locations
gpu = ctypes.CDLL(f"{folder}/_C.so")
"""


def allow(code, subject=None, reason="accepted"):
    named = "" if subject is None else f"subject = {json.dumps(subject)}\n"
    return f'[[allow]]\ncode = "{code}"\n{named}reason = "{reason}"\n'


class Suite:
    """The suite needs no torch, so a run takes about a second."""

    def __init__(self, shop):
        self.shop = shop
        self.library = shop.nvcc((PROJECTS / "launches/troubles.cu").read_text(), ["compute_90"])
        shop.write("site/tiny/__init__.py", "")
        shop.write("site/tiny/_C.so", "").write_bytes(self.library.read_bytes())
        self.env = {
            "PYTHONPATH": f"{ROOT / 'harness'}:{shop.folder / 'site'}",
            "PYTHONDONTWRITEBYTECODE": 1,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
            "CUDA_VISIBLE_DEVICES": "",
        }

    def write(self, source, name="test_it.py"):
        return self.shop.write(name, _HEAD + textwrap.dedent(source))

    def test(self, source, *arguments, way="exec", allow="", baseline=None, emulate=True, env=None):
        """Runs pytest, with these arguments, on this source."""
        self.write(source)
        command, env = [*PYTEST, "test_it.py", *arguments], self.env | (env or {})
        options = {"baseline": baseline and baseline.out, "no-emulate": not emulate}
        if way == "run":
            matrix = f"[launch]\ncommand = {json.dumps(['python', *command[1:]])}\n{allow}"
            files = {"tiny/_C.so": self.library}
            return self.shop.check_wheel(files, "launch", *_flags(options), matrix=matrix, env=env)
        if way == "exec":
            return self.execute(command, allow, options, env)
        self.shop.write("kernelgate.toml", allow)
        out = self.shop.new_folder("out")
        flags = _flags(options | {"target": "sm90", "out": out}, "kernelgate-")
        program = [*command, "-p", "kernelgate.pytest_plugin"]
        return replace(self.shop.plain(*flags, env=env, program=program), out=out)

    def script(self, source, allow="", baseline=None):
        command = [sys.executable, self.write(source, "script.py")]
        return self.execute(command, allow, {"baseline": baseline and baseline.out}, self.env)

    def execute(self, command, allow="", options=None, env=None):
        flags = _flags((options or {}) | {"matrix": self.shop.write("allow.toml", allow)})
        return self.shop.kernelgate(
            "exec", "--target=sm90", *flags, "--", *command, env=env or self.env
        )


def _flags(options, prefix=""):
    given = ((name, value) for name, value in options.items() if value)
    return [f"--{prefix}{name}" + ("" if value is True else f"={value}") for name, value in given]


def outcomes(run):
    """Returns each test's outcome in the report, by the test's own name."""
    tests = run.report.cell("sm90", "launch").tests
    return {test.name.rpartition("::")[2]: test.outcome for test in tests}


def standing(run):
    """The codes of the errors, and of what is unchecked."""
    return sorted(each.code for each in run.findings("sm90", "launch"))
