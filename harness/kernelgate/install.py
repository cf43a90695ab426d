"""Fills a new environment with what a matrix needs, for the GitHub Action. Standard library only.

Usage: python -m kernelgate.install MATRIX [ARGUMENT...], with the arguments of `kernelgate run`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from kernelgate.config.environments import Wanted, choose, requirements
from kernelgate.config.matrix import load_matrix
from kernelgate.errors import KernelgateError


def pip_commands(arguments: list[str]) -> list[list[str]]:
    parser = argparse.ArgumentParser()
    parser.add_argument("path", type=Path)
    parser.add_argument("--environment")
    parser.add_argument("--fast", "--release", action="store_true", dest="no_model")
    parser.add_argument("--check", action="append", default=[])
    options, _ = parser.parse_known_args(arguments)
    matrix = load_matrix(options.path)
    listed = matrix.environments or (Wanted(),)
    wanted = choose(listed, options.environment or listed[0].name)
    named = {name.strip().lower() for each in options.check for name in each.split(",")}
    runs_model = matrix.accuracy and (not options.no_model or "accuracy" in named)
    extras = ["build", "eval"] if runs_model else ["build"]
    # A hosted runner has no disk to spare for a second copy of torch.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir"]
    return [[*pip, *each] for each in wanted.installs(requirements(*extras))]


if __name__ == "__main__":
    try:
        sys.exit(any(subprocess.run(each).returncode for each in pip_commands(sys.argv[1:])))
    except KernelgateError as error:
        sys.exit(f"kernelgate: {error}")
