"""How the C files are built, and what they export."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest

import messages_header
from kernelgate.binary.elf import Elf
from kernelgate.emulator.runtime import PUBLIC_HEADER, runtime_library
from kernelgate.errors import CannotCheckError
from kernelgate.support.c_library import c_library
from kernelgate.virtual.host import libraries
from kernelgate.virtual.host.exports import NATIVE, Exports

STRICT = ["-Wall", "-Wextra", "-Werror"]
UNUSED_PARAMETER = "int forgetful(int unused) { return 0; }\n"


@pytest.mark.compiles
def test_each_file_compiles_alone_with_no_warning():
    files = sorted(NATIVE.rglob("*.[ch]"))
    assert len(files) > 40
    assert not [file for file in files if re.search(r'#include ".*\.c"', file.read_text())]
    sources = [file for file in files if file.suffix == ".c"]
    command = [
        "cc",
        "-fsyntax-only",
        *STRICT,
        *{f"-I{file.parent}" for file in files},
        f"-I{PUBLIC_HEADER.parent}",
    ]
    subprocess.run([*command, *sources], check=True)
    for header in sorted(set(files) - set(sources)):
        subprocess.run([*command, "-xc", "-"], input=f'#include "{header}"'.encode(), check=True)


@pytest.mark.compiles
def test_our_libraries_build_with_no_warning(monkeypatch):
    """Some warnings come only from the optimiser."""
    monkeypatch.setenv("CC", "cc -Werror")
    core, _ = libraries.virtual()
    assert all(each.exists() for each in (core, libraries.tracer(), runtime_library()))


@pytest.mark.compiles
def test_only_an_error_stops_a_users_build(tmp_path, monkeypatch):
    native = shutil.copytree(NATIVE, tmp_path / "native")
    monkeypatch.setattr(libraries, "NATIVE", native)
    monkeypatch.setenv("KERNELGATE_CACHE", str(tmp_path))
    (native / "tracer/more.c").write_text(UNUSED_PARAMETER)
    assert libraries.tracer().exists()
    monkeypatch.setenv("CC", "cc -Werror")
    with pytest.raises(CannotCheckError, match=r"unused.*GCC or Clang in CC"):
        libraries.tracer()


@pytest.mark.compiles
def test_other_flags_give_another_library(monkeypatch):
    usual = libraries.tracer()
    assert libraries.tracer() == usual
    monkeypatch.setattr(libraries, "COMPILE_FLAGS", (*libraries.COMPILE_FLAGS, "-g"))
    assert b".debug_info" in libraries.tracer().read_bytes()
    assert b".debug_info" not in usual.read_bytes()


@pytest.mark.compiles
def test_the_libraries_export_cudas_names_and_nothing_of_their_insides():
    core, drivers = libraries.virtual(["cuFromTheFuture_ptsz"])
    own, cuda, nvml = (set(Elf(file).exports) for file in (core, *drivers))
    assert {"cudaMalloc", "cudaLaunchKernel_ptsz", "cudaMallocArray", "kernelgate_cuInit"} <= own
    prefixes = "cuda|__cuda|cublas|cufft|cu(dnn|solverDn|sparse)Create$|nccl|nvrtc|(__)?nvJitLink|kernelgate_"
    assert {name for name in own if not re.match(prefixes, name)} == {
        "dlsym",
        *tomllib.loads((NATIVE / "exports.toml").read_text())["wrapped"],
        "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
        "_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator10raw_deleteEPv",
        "_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator8allocateEm",
    }
    assert {"cuInit", "cuFromTheFuture", "cuMemcpy_ptds"} <= cuda
    assert {name[:4] for name in nvml} == {"nvml"}
    assert {name[:2] for name in cuda} == {"cu"}


def test_the_table_lists_each_function_that_the_files_define():
    """One that it left out would collide with its stub, or never be exported."""
    name = r"((?:cu[A-Z]|cuda|cublas|nccl[A-Z]|rt[A-Z]|nvml|__cuda|copy_a)\w+)"
    definition = re.compile(rf"^(?!static)\w[\w ]*[ *]{name}\(", re.M)
    texts = [file.read_text() for file in NATIVE.glob("*/*.c")]
    by_macros = [line for text in texts for line in re.findall(r"^[A-Z]+\(.*", text, re.M)]
    defined = {each for text in texts for each in definition.findall(text)}
    defined |= set(re.findall(name, " ".join(by_macros)))
    assert defined == set(Exports().functions.values()) - {"accept_call", "refuse_sensor"}


def test_the_c_side_of_the_messages_is_current():
    assert messages_header.FILE.read_text() == messages_header.header(), messages_header.__doc__


@pytest.mark.compiles
def test_a_deep_stack_of_contexts_loses_none(shop):
    script = """
from ctypes import CDLL, byref, c_int, c_void_p
driver, context, device = CDLL("libcuda.so.1"), c_void_p(), c_int()
assert not driver.cuInit(0)
for number in [1, 1, 0] * 20:
    assert not driver.cuDevicePrimaryCtxRetain(byref(context), number)
    assert not driver.cuCtxPushCurrent_v2(context)
for _ in range(60):
    assert not driver.cuCtxGetDevice(byref(device))
    print(device.value, end="")
    assert not driver.cuCtxPopCurrent_v2(None)
"""
    command = sys.executable, shop.write("script.py", script)
    run = shop.kernelgate("exec", "--target=sm90", "--devices=2", "--", *command)
    assert run.stdout == "011" * 20, run.stderr


@pytest.mark.compiles
def test_a_capture_with_no_memory_to_save_what_it_overwrites_could_not_check(shop):
    script = """
        import psutil, resource
        from ctypes import CDLL, byref, c_size_t, c_void_p
        driver, memory, stream, size = CDLL("libcuda.so.1"), c_void_p(), c_void_p(), c_size_t(1 << 30)
        assert not driver.cuInit(0) + driver.cuCtxCreate_v2(byref(c_void_p()), 0, 0)
        assert not driver.cuMemAlloc_v2(byref(memory), size)
        assert not driver.cuStreamCreate(byref(stream), 0)
        assert not driver.cuStreamBeginCapture_v2(stream, 0)
        limit = psutil.Process().memory_info().vms + (256 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        driver.cuMemsetD8Async(memory, 0, size, stream)
    """
    run = shop.python("sm90", script)
    assert "more memory" in run.only("sm90", "launch", "could-not-check", "warning").message
    assert (run.code, "run out of the host's memory" in run.stderr) == (3, True)


@pytest.mark.compiles
def test_libraries_that_differ_only_in_name_are_both_built():
    made = {"one.c": "int one = 1;"}
    for name in ("first.so", "second.so"):
        assert c_library(name, [], made, ["-shared"], []).exists()
