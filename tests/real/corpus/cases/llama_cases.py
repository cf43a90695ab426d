"""Each case of llama.cpp's `test-backend-ops`, which compares a CUDA op with the CPU's, as a test.

The wheel lacks that program, so it is compiled here and linked with the wheel's libraries.
"""

import csv
import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

SOURCES = Path("vendor/llama.cpp").resolve()
LIBRARIES = Path(importlib.util.find_spec("llama_cpp").origin).with_name("lib")
# The program is kept beside the project's folder, where the runs of all targets find its object.
OBJECT = SOURCES.parents[2] / "test-backend-ops.o"
PROGRAM = OBJECT.with_name(f"test-backend-ops-{os.environ['KERNELGATE_TARGET']}")


def build():
    if not OBJECT.exists():
        source, headers = SOURCES / "tests/test-backend-ops.cpp", SOURCES / "ggml/include"
        subprocess.run(["c++", "-std=c++17", "-O1", f"-I{headers}", "-c", source, "-o", OBJECT])
    links = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lggml", "-lggml-base", "-pthread"]
    unresolved = "-Wl,--allow-shlib-undefined"
    subprocess.run(["c++", OBJECT, *links, unresolved, "-o", PROGRAM], check=True)


def rows(*arguments):
    command = [PROGRAM, *arguments, "-b", "CUDA0", "--output", "csv"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    table = [line for line in done.stdout.splitlines() if line.startswith('"')]
    return done.returncode, list(csv.DictReader(table))


def supported_cases():
    build()
    listed = (row for row in rows("support")[1] if row["supported"] == "1")
    return list(dict.fromkeys(f"{row['op_name']}({row['op_params']})" for row in listed))


@pytest.mark.parametrize("case", supported_cases(), ids=str)
def test_op(case):
    status, results = rows("test", "-o", case)
    assert (status, {row["error_message"] for row in results}) == (0, {""})
