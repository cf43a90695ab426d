"""The live progress says what is happening."""

import contextlib

import pytest

import kernelgate
from kernelgate.builder.wrapper.slots import slot
from kernelgate.checks.framework.runner import Progress
from kernelgate.support.files import cache_dir

pytestmark = pytest.mark.compiles


class Lines(Progress):
    """Keeps each line, and frees what is `held` once a compile waits for a slot."""

    def __init__(self):
        self.said, self.held = [], contextlib.ExitStack()

    def working(self, target, check, detail):
        self.said.append(detail)
        if "slot" in detail:
            self.held.close()


def test_progress_names_the_running_test_and_the_file_that_it_compiles(shop):
    shop.write("slow.cu", "#include <cuda_fp16.h>\n__global__ void k(half* x) { *x = hsin(*x); }")
    tests = shop.write(
        "test_it.py",
        "import subprocess\n"
        "def test_first(): pass\n"
        "def test_compile():\n"
        "    command = ['nvcc', '-arch=all-major', '-c', 'slow.cu']\n"
        f"    subprocess.run(command, cwd={str(shop.folder)!r}, check=True)\n",
    )
    lines = Lines()
    kernelgate.run(tests, targets="sm90", out=shop.folder / "out", progress=lines)
    assert "test 2 of 2, test_it.py::test_compile; compiling slow.cu; 0 launches" in lines.said


def test_progress_names_a_file_that_waits_for_a_slot(shop):
    shop.write("project/slow.c", "int f(void) { return 1; }")
    build = 'command = ["cc", "-c", "slow.c", "-o", "slow.o"]\nenv.MAX_JOBS = 1\ntimeout = 60'
    matrix, lines = shop.write("project/kernelgate.toml", f"[build]\n{build}"), Lines()
    with lines.held:
        lines.held.enter_context(slot(cache_dir("slots"), 1))
        kernelgate.run(matrix, targets="sm90", out=shop.folder / "out", progress=lines)
    assert "waiting for a slot for slow.c" in lines.said
