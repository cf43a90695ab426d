"""What is unchanged is not done again, and nothing stale is ever shown."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate.support import cache
from workshop import ROOT, commit_all, edit, git

# This project needs no torch, so that each of the many builds here takes a second or two.
BUILD = """
import os, subprocess, sys, zipfile
with open(os.environ["RUNS"], "a") as log: log.write("x")
subprocess.run(f"nvcc -arch=sm_90 -Xcompiler -fPIC -I{os.environ['OUTSIDE']} -c k.cu && c++ -shared k.o -o k.so -L$CUDA_HOME/lib -lcudart", shell=True, check=True)
with zipfile.ZipFile(sys.argv[1] + "/own-1-py3-none-any.whl", "w") as wheel:
    wheel.write("k.so", "own/k.so")
    wheel.writestr("own/__init__.py", "import helper")
    wheel.writestr("own-1.dist-info/METADATA", "Name: own\\nVersion: 1\\n")
"""


def small_project(shop):
    shop.write("p/build.py", BUILD)
    shop.write("p/k.cu", '#include "n.h"\n__global__ void k(int* p) { *p = N; }')
    shop.write("outside/n.h", "#define N 1")
    shop.write("modules/helper.py", "")
    path = f"{os.environ.get('PYTHONPATH', '')}:{shop.folder}/modules"
    variables = (
        f'RUNS = "{shop.folder}/runs", OUTSIDE = "{shop.folder}/outside", PYTHONPATH = "{path}"'
    )
    shop.write(
        "p/kernelgate.toml",
        f'[build]\ncommand = "python build.py {{out}}"\nenv = {{ {variables} }}',
    )
    return shop.folder / "p"


@pytest.mark.compiles
@pytest.mark.slow
def test_each_kind_of_change_builds_again(shop):
    project = small_project(shop)
    commit_all(project)

    def builds(*options, env=None):
        shop.write("runs", "")
        run = shop.kernelgate("run", project, "--target=90", "--check=build", *options, env=env)
        run.assert_clean()
        built = bool((shop.folder / "runs").read_text())
        assert ("reused" in run.report.cell("sm90", "build").summary) != built
        return built

    assert (builds(), builds()) == (True, False)
    shop.kernelgate(
        "report",
        shop.kernelgate("run", project, "--target=90", "--check=build").out,
        out=project / "old",
    )
    assert not builds()
    changes = {
        "a file that is no source": lambda: shop.write("p/notes.txt", "new"),
        "its mode": lambda: (project / "notes.txt").chmod(0o755),
        "its removal": (project / "notes.txt").unlink,
        "a header elsewhere": lambda: shop.write("outside/n.h", "#define N 2"),
        "a tag": lambda: git(project, "tag", "v2"),
    }
    for name, change in changes.items():
        change()
        assert builds(), name
    assert [builds(env={"A_SWITCH": 1}), builds(env={"A_SWITCH": 1})] == [True, False]
    assert builds("--no-reuse", env={"A_SWITCH": 1})


@pytest.mark.compiles
def test_a_load_is_reused_until_a_module_that_it_imports_changes(shop):
    project = small_project(shop)

    def run():
        return shop.kernelgate("run", project, "--target=90", "--check=import")

    first, second = run(), run()
    assert ["reused" in each.report.cell("sm90", "import").summary for each in (first, second)] == [
        False,
        True,
    ]
    shop.write("modules/helper.py", "raise RuntimeError('broken since')")
    assert "broken since" in run().only("sm90", "import", "import-error").message


def test_another_package_or_torch_is_other_surroundings(shop):
    def surroundings():
        code = "from kernelgate.support import cache; print(cache.surroundings({}))"
        path = f"{cache.__file__.rpartition('/kernelgate/')[0]}:{shop.folder}"
        return subprocess.check_output([sys.executable, "-c", code], env={"PYTHONPATH": path})

    seen = [surroundings()]
    assert surroundings() == seen[0]
    for file in ("new-1.dist-info/RECORD", "torch/lib/libtorch_cpu.so"):
        shop.write(file, "")
        seen.append(surroundings())
    assert len(set(seen)) == 3


def test_a_change_to_any_part_of_kernelgate_is_other_surroundings(shop):
    package = shop.project(ROOT / "harness/kernelgate", "copy/kernelgate")
    code = "from kernelgate.support import cache; print(cache.surroundings({}))"
    seen = set()
    for file in ("support/cache.py", "builder/wrapper/fast.py", "errors.py", "data/gpus.toml"):
        with (package / file).open("a") as opened:
            opened.write("# changed\n")
        seen.add(subprocess.check_output([sys.executable, "-c", code], cwd=package.parent))
    assert len(seen) == 4


@pytest.mark.compiles
def test_two_runs_at_once_keep_to_the_job_limit_and_to_their_own_results(shop):
    """A wrapper around the compiler notes any overlap."""
    project = small_project(shop)
    other = shop.project(project, "other")
    edit(other / "k.cu", "= N", "= N + 1; } __global__ void second(int* p) { *p = 2")
    busy = shop.folder / "busy"
    alone = f'mkdir {busy} || touch {busy}.twice; g++ "$@"; s=$?; sleep .1; rmdir {busy}; exit $s'
    wrapper = shop.write("bin/wrapper", f"#!/bin/sh\n{alone}")
    wrapper.chmod(0o755)
    env, out = {"MAX_JOBS": 1, "NVCC_APPEND_FLAGS": f"-ccbin {wrapper}"}, shop.new_folder("out")

    def run(job):
        return shop.kernelgate("run", job[0], "--target=90", "--check=images", env=env, out=job[1])

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run, [(project, out), (project, out), (other, None)]))
    assert [each.code for each in runs] == [0, 0, 0]
    assert [len(each.report.libraries[0].kernels) for each in runs] == [1, 1, 2]
    assert not busy.with_suffix(".twice").exists()
