"""Prints the public interface of the kernelgate on the path, for `tests/stored/COMMIT/`.

Usage: python tests/interface.py CHECKOUT
"""

import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import sys
import typing
from pathlib import Path

import yaml

MODULES = ("kernelgate", "kernelgate.nox")
COMMANDS = ("run", "audit", "exec", "report", "init", "doctor", "jobs")


def parameters(function):
    """Returns a function's positional parameters in their order, and each parameter's default."""
    found = inspect.signature(function).parameters.values()
    return {
        "positional": [p.name for p in found if p.kind is not p.KEYWORD_ONLY],
        "keywords": {
            p.name: "required" if p.default is p.empty else repr(p.default) for p in found
        },
    }


def held_by(kind, found):
    """Each class that a report holds, with its public attributes."""
    if dataclasses.is_dataclass(kind) and kind.__name__ not in found:
        hints = typing.get_type_hints(kind)
        found[kind.__name__] = sorted({*hints, *(n for n in vars(kind) if n[0] != "_")})
        inner = hints.values()
    else:
        inner = typing.get_args(kind)
    for each in inner:
        held_by(each, found)
    return found


def output(*arguments, folder=None):
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def flags(command):
    return sorted(set(re.findall(r"^  (--[\w-]+)", output("kernelgate", command, "--help"), re.M)))


def describe(checkout):
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }
    public["kernelgate.cli.main"] = importlib.import_module("kernelgate.cli").main
    called = {name: value for name, value in public.items() if inspect.isfunction(value)}
    pages = [*checkout.glob("docs/*.md"), *checkout.glob("CONTRIBUTING.md")]
    manual = "".join(page.read_text() for page in pages)
    sessions = json.loads(output("nox", "--list", "--json", folder=checkout))
    action = yaml.safe_load((checkout / "action.yml").read_text())
    return {
        "names": sorted(public),
        "functions": {name: parameters(value) for name, value in called.items()},
        "classes": held_by(public["kernelgate.Report"], {}),
        "flags": {command: flags(command) for command in COMMANDS},
        "variables": sorted(set(re.findall(r"KERNELGATE_\w+", manual))),
        "sessions": sorted(each["session"] for each in sessions),
        "inputs": {name: each["default"] for name, each in action["inputs"].items()},
        "outputs": sorted(action["outputs"]),
    }


if __name__ == "__main__":
    print(json.dumps(describe(Path(sys.argv[1])), indent=1))
