"""The launcher and its cache, in front of the real compilers."""

import json
import os
import subprocess

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import count_images, read_containers
from kernelgate.builder.command import Command
from kernelgate.builder.launcher import read_invocations
from kernelgate.builder.objects import prune
from kernelgate.builder.shims import install_shims
from kernelgate.cuda.targets import Target
from workshop import KERNEL, toolkit


@pytest.fixture
def launch(shop):
    cache = shop.new_folder("cache")

    def run(command, **variables):
        records = shop.new_folder("records")
        settings = {"target": 121, "workspace": shop.folder, "records": records, "cache": cache}
        settings |= {"slots": cache, "jobs": 2, "fast": ""}
        env = os.environ | variables
        env |= install_shims(shop.folder / "shims", env) | {
            "PATH": f"{shop.folder}/shims:{toolkit()}/bin:{env['PATH']}",
            "KERNELGATE_BUILD": json.dumps(settings | {"tracer": ""}, default=str),
        }
        subprocess.run(command, shell=True, check=True, cwd=shop.folder, env=env)
        (invocation,) = read_invocations(records)
        return invocation.cached

    return run


@pytest.mark.compiles
def test_whatever_changes_the_object_misses_the_cache(shop, launch):
    shop.write("a.cpp", '#include "n.h"\nint f() { return N; }')
    header = shop.write("second dir/n.h", "#define N 1")
    command = "c++ -c a.cpp -Ifirst '-Isecond dir' -MD -MF a.d -o a.o"
    assert not launch(command)
    first = (shop.folder / "a.o").read_bytes()
    for name in ("a.o", "a.d"):
        (shop.folder / name).unlink()
    assert launch(command)
    assert (shop.folder / "a.o").read_bytes() == first
    assert "second\\ dir/n.h" in (shop.folder / "a.d").read_text()
    assert not launch(command + " -O2")
    header.write_text("#define N 2")
    assert not launch(command)
    shop.write("first/n.h", "#define N 3")
    assert not launch(command)


@pytest.mark.compiles
def test_flags_from_variables_and_files_count_and_are_trimmed(shop, launch):
    shop.write("k.cu", KERNEL)
    shop.write("flags", "-gencode arch=compute_80,code=sm_80")

    def images():
        return count_images(read_containers(Elf(shop.folder / "k.o")))

    assert (launch("nvcc -c k.cu --options-file flags"), images()) == (False, {"sm_80": 1})
    appended = "-gencode=arch=compute_120,code=[sm_120,compute_120]"
    cached = launch("nvcc -c k.cu --options-file flags", NVCC_APPEND_FLAGS=appended)
    assert (cached, images()) == (False, {"sm_120": 1})


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (
            "-gencode arch=compute_90,code=sm_90 -gencode arch=compute_90,code=compute_90",
            ["compute_90"],
        ),
        ("--generate-code=arch=compute_120f,code=[compute_120f,sm_120f]", ["sm_120f"]),
        ("-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", ["sm_90"]),
        ("-gencode=arch=compute_90,code=[sm_90,compute_90] -rdc=true", ["sm_90", "compute_90"]),
        ("-arch=all", ["all"]),
        ("-Xcompiler -march=native", []),
    ],
)
def test_trimming(flags, kept):
    command = Command.parse("nvcc", ["-c", "k.cu", *flags.split()])
    assert command.trimmed(Target(121)).asked_for == kept


def test_prune_keeps_the_most_recently_used(shop):
    for age in (1, 2, 3):
        os.utime(shop.write(f"{age}.o", "x" * 10), (100 - age, 100 - age))
    prune(shop.folder, limit=25)
    assert sorted(file.name for file in shop.folder.iterdir()) == ["1.o", "2.o"]


@pytest.mark.compiles
def test_an_object_whose_header_was_saved_meanwhile_is_not_kept(shop, launch):
    """A wrapper saves the header once, after it has been hashed and before it is compiled."""
    shop.write("a.cpp", '#include "n.h"\nint f() { return N; }')
    save = 'case "$*" in *" -M "*) ;; *) rm once 2> /dev/null && echo "#define N 2" > n.h;; esac'
    shop.write("wrapper", f'#!/bin/sh\n{save}\nexec "$@"').chmod(0o755)
    shop.write("once", "")
    cached = []
    for _ in range(3):
        shop.write("n.h", "#define N 1")
        cached.append(launch("c++ -wrapper ./wrapper -c a.cpp -o a.o"))
    assert cached == [False, False, True]


@pytest.mark.compiles
def test_a_file_that_the_assembler_embeds_counts(shop, launch):
    shop.write("a.cpp", r'asm(".incbin \"table.bin\"");')
    cached = []
    for text in ("one", "one", "two"):
        shop.write("table.bin", text)
        cached.append(launch("c++ -c a.cpp -o a.o"))
    assert cached == [False, True, False]


def test_an_options_file_may_be_named_twice_but_not_by_itself(shop):
    flags = shop.write("flags", "-gencode=arch=compute_90,code=sm_90")
    twice = Command.parse("nvcc", ["-c", "k.cu", f"-optf={flags}", f"-optf={flags}"])
    assert (twice.cacheable, twice.asked_for) == (True, ["sm_90"])
    flags.write_text(f"-optf={flags}")
    assert not Command.parse("nvcc", ["-c", "k.cu", f"-optf={flags}"]).cacheable
