"""A CMake build goes on in its folder when only compiled files have changed, and says the same."""

import pytest

from kernelgate.binary.names import demangle
from kernelgate.builder import progress
from workshop import edit

CMAKE = """
cmake_minimum_required(VERSION 3.26)
project(own LANGUAGES CUDA)
file(GLOB SOURCES *.cu)
include(extra.cmake)
add_library(k MODULE ${SOURCES})
set_target_properties(k PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
"""
BUILD = """
import os, shutil, subprocess, sys, zipfile
def run(command): subprocess.run(command, shell=True, check=True)
run("cmake -G Ninja -B build && cmake --build build --target k more")
shutil.copy("build/libk.so", "k.so")
with zipfile.ZipFile(sys.argv[1] + "/own-1-py3-none-any.whl", "w") as wheel:
    wheel.write("k.so", "own/k.so")
    wheel.writestr("own-1.dist-info/METADATA", "Name: own\\nVersion: 1\\n")
"""
MATRIX = '[build]\ncommand = "python build.py {out}"\n'


def project(shop):
    shop.write("p/CMakeLists.txt", CMAKE)
    shop.write("p/extra.cmake", "add_custom_target(more)")
    shop.write("p/build.py", BUILD)
    shop.write("p/kernelgate.toml", MATRIX)
    shop.write("p/name.h", "#define NAME first")
    shop.write("p/a.cu", '#include "name.h"\n__global__ void NAME() {}')
    shop.write("p/b.cu", "__global__ void second() {}")
    return shop.folder / "p"


def build(shop):
    """Returns the build's kernels, and whether CMake started from nothing."""
    run = shop.kernelgate("run", shop.folder / "p", "--target=sm90", "--check=images")
    names = [demangle(k.name) for each in run.report.libraries for k in each.kernels]
    fresh = "compiler identification" in (run.out / "logs/sm90-build.log").read_text()
    return sorted(name.removesuffix("()") for name in names), fresh, run


@pytest.mark.compiles
def test_an_edit_goes_on_and_any_other_change_starts_anew(shop):
    folder = project(shop)
    assert build(shop)[:2] == (["first", "second"], True)
    edit(folder / "name.h", "first", "edited")
    kernels, fresh, run = build(shop)
    assert (kernels, fresh) == (["edited", "second"], False)
    assert "2 files compiled" in run.report.cell("sm90", "build").summary
    edit(folder / "b.cu", "{}", "{ nonsense }")
    _, fresh, run = build(shop)
    assert (run.only("sm90", "build", "compile-error").file, fresh) == ("b.cu", False)
    (folder / "b.cu").unlink()
    assert build(shop)[:2] == (["edited"], True)


@pytest.mark.compiles
@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('run("cmake', 'os.path.exists("build") or run("cmake'),
        ('run("cmake', 'run("mkdir build && cmake'),
        ("shutil.copy(", 'os.path.exists("k.so") or shutil.copy('),
    ],
    ids=["skips cmake", "cannot run twice", "packs its old library"],
)
def test_a_build_that_cannot_go_on_starts_anew(shop, old, new):
    folder = project(shop)
    edit(folder / "build.py", old, new)
    build(shop)
    edit(folder / "b.cu", "second", "edited")
    assert build(shop)[:2] == (["edited", "first"], True)


@pytest.mark.compiles
def test_a_part_that_is_left_out_is_not_built_and_the_cell_names_it(shop):
    folder = project(shop)
    shop.write("p/extra.cmake", 'message(FATAL_ERROR "its repository is out of reach")')
    assert build(shop)[2].row("build") == ["fail"]
    shop.write("p/kernelgate.toml", f'{MATRIX}leave-out = {{ "extra.cmake" = ["more"] }}')
    kernels, _, run = build(shop)
    assert kernels == ["first", "second"]
    assert "left out: extra.cmake" in run.report.cell("sm90", "build").summary
    assert "FATAL_ERROR" in (folder / "extra.cmake").read_text()
    edit(folder / "kernelgate.toml", "extra.cmake", "../outside.cmake")
    shop.kernelgate("run", folder).assert_refused(2, "outside.cmake", "is no file of")


def test_progress_follows_the_log_and_estimates_from_the_latest_steps(shop, monkeypatch):
    log, clock = shop.write("log", "[9/9] of an earlier attempt\n"), [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    shown = progress.Steps(log, shop.folder)

    def after(seconds, line):
        clock[0] += seconds
        with log.open("a") as file:
            print(line, file=file)
        return str(shown)

    assert after(1, "-- Found CUDA") == "configuring"
    assert after(1, "[1/63] nvcc") == "step 1 of 63"
    after(10, "[2/63] nvcc")
    assert after(10, "[3/63] nvcc") == "step 3 of 63, about 10 min left"
    assert after(0, "[60/63] nvcc") == "step 60 of 63, under a minute left"
    assert after(5, "[ 12%] Building") == "12%"
