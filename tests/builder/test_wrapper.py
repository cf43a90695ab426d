"""The compiler wrapper and its cache, in front of the real compilers."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import count_images, read_containers
from kernelgate.builder.wrapper import ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.builder.wrapper.headers import with_precompiled
from kernelgate.builder.wrapper.main import read_invocations
from kernelgate.builder.wrapper.shims import install_shims
from kernelgate.cuda.targets import Target
from workshop import KERNEL, toolkit


@pytest.fixture
def wrapped(shop):
    cache, mark = shop.new_folder("cache"), shop.write("mark.h", "")

    def run(command, fast="", **variables):
        records = shop.new_folder("records")
        settings = {"target": 121, "workspace": shop.folder, "records": records, "cache": cache}
        settings |= {"slots": cache, "jobs": 2, "fast": fast, "archs": [], "pid": os.getpid()}
        settings |= {"mark": mark, "launchable": [], "project": shop.folder}
        env = os.environ | variables
        env |= install_shims(shop.folder / "shims", env) | {
            "PATH": f"{shop.folder}/shims:{toolkit()}/bin:{env['PATH']}",
            "KERNELGATE_BUILD": json.dumps(settings | {"tracer": ""}, default=str),
        }
        subprocess.run(
            command, shell=True, check=True, cwd=shop.folder, env=env, start_new_session=True
        )
        (invocation,) = read_invocations(records)
        run.last = invocation
        return invocation.cached

    return run


@pytest.mark.compiles
def test_a_compile_as_cmake_writes_it_is_cached_and_has_source_lines_under_fast(shop, wrapped):
    shop.write("a.cu", KERNEL)
    command = "nvcc -arch=sm_121 -x cu -c a.cu -o a.o; true"
    assert [wrapped(command, fast="deferred") for _ in range(2)] == [False, True]
    (text,) = ptx.read(Path(wrapped.last.ptx))
    assert (wrapped.last.host_only, b".loc" in text) == ("syntax", True)


@pytest.mark.compiles
def test_whatever_changes_the_object_misses_the_cache(shop, wrapped):
    shop.write("a.cpp", '#include "n.h"\nint f() { return N; }')
    header = shop.write("second dir/n.h", "#define N 1")
    command = "c++ -c a.cpp -Ifirst '-Isecond dir' -MD -MF a.d -o a.o"
    assert not wrapped(command)
    first = (shop.folder / "a.o").read_bytes()
    for name in ("a.o", "a.d"):
        (shop.folder / name).unlink()
    assert wrapped(command)
    assert (shop.folder / "a.o").read_bytes() == first
    assert "second\\ dir/n.h" in (shop.folder / "a.d").read_text()
    assert not wrapped(command + " -O2")
    header.write_text("#define N 2")
    assert not wrapped(command)
    shop.write("first/n.h", "#define N 3")
    assert not wrapped(command)


@pytest.mark.compiles
def test_flags_from_variables_and_files_count_and_are_trimmed(shop, wrapped):
    shop.write("k.cu", KERNEL)
    shop.write("flags", "-gencode arch=compute_80,code=sm_80")

    def images():
        return count_images(read_containers(Elf(shop.folder / "k.o")))

    assert (wrapped("nvcc -c k.cu --options-file flags"), images()) == (False, {"sm_80": 1})
    appended = "-gencode=arch=compute_120,code=[sm_120,compute_120]"
    cached = wrapped("nvcc -c k.cu --options-file flags", NVCC_APPEND_FLAGS=appended)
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
        ("-arch=all", ["sm_121"]),
        ("-arch all-major", ["sm_120"]),
        ("-arch=native", ["sm_121"]),
        ("-arch=sm_90", ["sm_90"]),
        ("-arch=compute_80 -code=sm_80,sm_120 -code compute_80", ["sm_120"]),
        ("-arch=sm_90a -gencode=arch=compute_100,code=sm_100", ["compute_90"]),
        ("-dc -arch=all", ["sm_121"]),
        (
            "-dc -gencode=arch=compute_80,code=lto_80 -gencode=arch=compute_120,code=lto_120",
            ["lto_120"],
        ),
        ("-Xcompiler -march=native", []),
    ],
)
def test_trimming(flags, kept):
    command, target = Command.parse("nvcc", ["-c", "k.cu", *flags.split()]), Target(121)
    assert command.for_gpu(target).trimmed(target, (75, 80, 90, 120, 121)).asked_for == kept


@pytest.mark.compiles
def test_an_object_whose_header_was_saved_meanwhile_is_not_kept(shop, wrapped):
    """A wrapper saves the header once, after it has been hashed and before it is compiled."""
    shop.write("a.cpp", '#include "n.h"\nint f() { return N; }')
    save = 'case "$*" in *" -M "*) ;; *) rm once 2> /dev/null && echo "#define N 2" > n.h;; esac'
    shop.write("wrapper", f'#!/bin/sh\n{save}\nexec "$@"').chmod(0o755)
    shop.write("once", "")
    cached = []
    for _ in range(3):
        shop.write("n.h", "#define N 1")
        cached.append(wrapped("c++ -wrapper ./wrapper -c a.cpp -o a.o"))
    assert cached == [False, False, True]


@pytest.mark.compiles
def test_a_file_that_the_assembler_embeds_counts(shop, wrapped):
    shop.write("a.cpp", r'asm(".incbin \"table.bin\"");')
    cached = []
    for text in ("one", "one", "two"):
        shop.write("table.bin", text)
        cached.append(wrapped("c++ -c a.cpp -o a.o"))
    assert cached == [False, True, False]


def test_an_options_file_may_be_named_twice_but_not_by_itself(shop):
    flags = shop.write("flags", "-gencode=arch=compute_90,code=sm_90")
    twice = Command.parse("nvcc", ["-c", "k.cu", f"-optf={flags}", f"-optf={flags}"])
    assert (twice.cacheable, twice.asked_for) == (True, ["sm_90"])
    flags.write_text(f"-optf={flags}")
    assert not Command.parse("nvcc", ["-c", "k.cu", f"-optf={flags}"]).cacheable


@pytest.mark.compiles
def test_a_hit_runs_no_preprocessor_and_a_header_that_comes_first_is_still_seen(shop, wrapped):
    spy = shop.write("bin/c++", f'#!/bin/sh\necho >> {shop.folder}/runs\nexec g++ "$@"')
    spy.chmod(0o755)
    shop.write("tree/src/a.cpp", '#include "deep/n.h"\n#include "../up.h"\nint n = N + UP + MORE;')
    more = "#if __has_include(<maybe.h>)\n#define MORE 9\n#else\n#define MORE 0\n#endif"
    shop.write("tree/x/last/deep/n.h", f"#define N 1\n{more}")
    shop.write("tree/x/up.h", "#define UP 0")

    def is_hit():
        shop.write("runs", "")
        command = "c++ -c tree/src/a.cpp -I tree/y/early -Itree/x/last -o a.o"
        cached = wrapped(command, PATH=f"{spy.parent}:{os.environ['PATH']}")
        assert cached != bool((shop.folder / "runs").read_text())
        return cached

    assert (is_hit(), is_hit()) == (False, True)
    shop.write("tree/src/unrelated.h", "")
    assert is_hit()
    for name, text in {
        "tree/x/last/maybe.h": "",
        "tree/y/early/deep/n.h": "#define N 2\n#define MORE 0",
        "tree/src/deep/n.h": "#define N 3\n#define MORE 0",
        "tree/y/up.h": "#define UP 10",
        "tree/up.h": "#define UP 20",
    }.items():
        shop.write(name, text)
        assert (is_hit(), is_hit()) == (False, True), name


@pytest.mark.compiles
def test_torchs_header_is_parsed_once_and_again_when_it_changes(
    shop, tmp_path_factory, monkeypatch
):
    """A header of our own stands in for torch's, which takes 20 seconds."""
    outside = tmp_path_factory.mktemp("outside")
    monkeypatch.setenv("KERNELGATE_CACHE", str(outside / "cache"))
    (outside / "torch").mkdir()

    def compiled(start=""):
        """What it prints, and whether GCC has used a precompiled header."""
        main = "#include <cstdio>\nint main() { puts(TEXT); }"
        source = shop.write("a.cpp", f"{start}// First.\n#include <torch/all.h>\n{main}")
        command = Command.parse("c++", [f"-I{outside}", "-c", str(source), "-o", f"{source}.o"])
        words = with_precompiled(command, str(shop.folder), time.time_ns()).words
        shown = subprocess.run([*words, "-H"], capture_output=True, check=True).stderr
        subprocess.run(["c++", f"{source}.o", "-o", shop.folder / "a"], check=True)
        return subprocess.check_output(shop.folder / "a", text=True).strip(), shown[:1] == b"!"

    for text in ("old", "new"):
        header = f'#pragma once\n#ifndef TEXT\n#define TEXT "{text}"\n#endif'
        (outside / "torch/all.h").write_text(header)
        assert [compiled() for _ in "123"] == [(text, False), (text, True), (text, True)]
    assert compiled('#define TEXT "own"\n') == ("own", False)
