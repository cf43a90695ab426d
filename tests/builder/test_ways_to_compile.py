"""Every way to compile and link gives kernels that run, and a build sees its target's GPU."""

import json
import shutil
import sys
import sysconfig
import zipfile

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import count_images, read_containers
from kernelgate.builder.relinking import store
from workshop import PROJECTS, edit, wheel_of

pytestmark = pytest.mark.compiles

SOURCES = PROJECTS / "ctypes_cmake"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
MAIN = """
#include <cstdio>
extern "C" int successor(int x);
int main(int, char** words) { printf("%s %d\\n", words[1], successor(1)); }
"""
# A build backend that runs a script, and packs the folder `plain`.
BACKEND = """
import pathlib, subprocess, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    subprocess.run(["sh", "-e", "build.sh"], check=True)
    with zipfile.ZipFile(f"{folder}/plain-1.0-py3-none-any.whl", "w") as wheel:
        for file in pathlib.Path("plain").iterdir():
            wheel.write(file)
        wheel.writestr("plain-1.0.dist-info/METADATA", "Name: plain\\nVersion: 1.0\\n")
    return "plain-1.0-py3-none-any.whl"
"""


def packed(run, target, name):
    with zipfile.ZipFile(wheel_of(run, target)) as wheel:
        return Elf(wheel.read(name))


def needs_shared_runtime(elf):
    return any(name.startswith("libcudart") for name in elf.dynamic.needed)


def scripted(shop, script):
    project = shop.project("ctypes_cmake")
    (project / "CMakeLists.txt").unlink()
    (project / "backend.py").write_text(BACKEND)
    (project / "build.sh").write_text(script)
    system = 'requires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (project / "pyproject.toml").write_text(f"[build-system]\n{system}")
    return project


def test_a_cmake_project_with_many_archs_rdc_and_the_static_runtime(shop):
    run = shop.kernelgate("run", shop.project("ctypes_cmake"), env=NO_GPU)
    assert (run.row("build"), run.row("launch")) == (["pass"] * 2, ["pass", "fail"]), run.stdout
    assert set(run.test_outcomes("sm90").values()) == {"PASSED"}
    assert run.test_outcomes("sm121") == {
        "test_library": "FAILED",
        "test_program": "FAILED",
        "test_shipped_fatbin": "PASSED",
    }
    for target, seen in {"sm90": "90-real 9.0 9.0", "sm121": "121-real 12.1 12.1"}.items():
        assert f"Seen: {seen}" in (run.out / f"logs/{target}-build.log").read_text()
        library = packed(run, target, "plain/libkernels.so")
        assert list(count_images(read_containers(library))) == [f"sm_{target[2:]}"]
        assert not needs_shared_runtime(library)
        assert library.dynamic.runpath + library.dynamic.rpath == ("$ORIGIN",)


def test_a_script_that_asks_the_gpu_and_moves_its_library_under_fast(shop):
    ask = "import torch; c = torch.cuda; print(c.is_available(), c.device_count(), c.get_device_capability())"
    project = scripted(
        shop,
        f"""
        echo Seen: $(python -c '{ask}') $(nvcc --run csrc/detect.cu) $(__nvcc_device_query)
        nvcc -arch=all -Xcompiler -fPIC -dc csrc/kernels.cu csrc/step.cu
        nvcc -arch=all -Xcompiler -fPIC -dlink -o link.o kernels.o step.o
        c++ -shared kernels.o step.o link.o "$CUDA_HOME/lib/libcudart_static.a" -o first.so
        strip -o plain/libkernels.so first.so
        nvcc -arch=native -cubin csrc/shipped.cu -o plain/shipped.fatbin
        """,
    )
    edit(project / "kernelgate.toml", '"cases.py"', '"cases.py", "-k", "not program"')
    run = shop.kernelgate("run", project, "--target=sm121", "--fast", "--check=launch", env=NO_GPU)
    assert "Seen: True 1 (12, 1) 12.1 121" in (run.out / "logs/sm121-build.log").read_text()
    assert run.test_outcomes("sm121") == {"test_library": "FAILED", "test_shipped_fatbin": "PASSED"}
    assert [launch["ran"] for launch in launches_of(run)] == [True, True]


def launches_of(run):
    (file,) = run.out.rglob("*launches.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_a_release_build_sees_no_gpu(shop):
    project = scripted(shop, "__nvcc_device_query || echo Seen: nothing\nexit 1")
    run = shop.kernelgate("run", project, "--release", "--check=build")
    assert "Seen: nothing" in (run.out / "logs/sm90-build.log").read_text()


def test_a_build_that_fails_on_what_the_virtual_gpu_lacks_could_not_be_checked(shop):
    project = scripted(shop, "nvidia-smi --query-gpu=fan.speed.of.light")
    run = shop.kernelgate("run", project, "--target=sm90", "--check=build")
    assert run.code == 3, run.stdout
    assert "fan.speed.of.light" in run.findings("sm90", "build")[0].message


def test_what_a_command_compiles_runs_and_stays_as_it_was_made(shop):
    shutil.copytree(SOURCES, shop.folder, dirs_exist_ok=True)
    shop.write("main.cpp", MAIN)
    shop.write("same/kernels.cu", (SOURCES / "csrc/step.cu").read_text())
    shop.write("whole.txt", '#include "csrc/step.cu"\n#include "csrc/kernels.cu"')
    shop.write(
        "load.py",
        "import pathlib, sys, plain\nprint('ctypes', plain.successor(1))\n"
        "for name in sys.argv[1:]: print(name, plain.arch_of(pathlib.Path(name)))",
    )
    script = """
    export NVCC_APPEND_FLAGS="-arch=native -Xcompiler -fPIC"
    c++ -c main.cpp
    nvcc -rdc=true csrc/kernels.cu same/kernels.cu main.o -o equal && ./equal equal-names
    mkdir kept
    nvcc -rdc=true --keep --keep-dir kept -t 2 csrc/kernels.cu csrc/step.cu main.o -run -run-args run
    nvcc -dc -gencode=arch=compute_121,code=lto_121 csrc/kernels.cu csrc/step.cu
    nvcc -lib step.o -o libstep.a
    nvcc -dlink -dlto kernels.o -L. -lstep -o link.o
    c++ main.o kernels.o link.o libstep.a -L"$CUDA_HOME/lib" -lcudart_static -o lto && ./lto lto
    nvcc -shared -x cu whole.txt -Xfatbin -compress-all -o first.so
    strip -o plain/libkernels.so first.so
    c++ main.o -Lplain -lkernels -Wl,-rpath,'$ORIGIN/plain' -o needs && ./needs needed
    for phase in fatbin cubin ptx; do nvcc -$phase csrc/shipped.cu; done
    "$0" load.py shipped.fatbin shipped.cubin shipped.ptx
    """
    script = script.replace("nvcc -dc", "NVCC_APPEND_FLAGS=-Xcompiler=-fPIC nvcc -dc")
    run = shop.execute("sm121", "sh", "-ec", script, sys.executable)
    run.assert_clean()
    assert dict(map(str.split, run.stdout.splitlines())) == {
        **dict.fromkeys(["equal-names", "run", "lto", "needed", "ctypes"], "3"),
        **dict.fromkeys(["shipped.fatbin", "shipped.cubin", "shipped.ptx"], "1210"),
    }
    assert (shop.folder / "kept/step.ptx").exists()
    for name in ("equal", "lto", "plain/libkernels.so"):
        assert not needs_shared_runtime(Elf(shop.folder / name))
    later = shop.execute("sm121", "./equal", "later")
    assert (later.code, later.stdout) == (0, "later 3\n")


def test_torchs_device_link_and_its_reuse(shop):
    project = shop.project()
    shutil.copy(SOURCES / "csrc/step.cu", project / "csrc")
    edit(project / "csrc/fill.cu", "__global__", "extern __device__ int step(int);\n__global__")
    edit(project / "csrc/fill.cu", "= 1;", "= step(0);")
    edit(project / "setup.py", '"csrc/fill.cu"]', '"csrc/fill.cu", "csrc/step.cu"]')
    edit(project / "setup.py", "nvcc = []", 'nvcc = ["-rdc=true"]')
    edit(project / "setup.py", "nvcc})]", "nvcc}, dlink=True)]")
    code = "import tiny, torch; x = torch.zeros(1).cuda(); torch.ops.tiny.fill(x); assert x.item() == 1"
    (project / "kernelgate.toml").write_text(f'[launch]\ncommand = ["python", "-c", "{code}"]')
    run = shop.kernelgate("run", project, "--target=sm100,sm121", "--check=launch", env=NO_GPU)
    assert (run.row("build"), run.row("launch")) == (["pass"] * 2, ["pass", "fail"]), run.stdout
    again = shop.kernelgate("run", project, "--target=sm100", "--check=build", env=NO_GPU)
    assert "reused" in again.report.cell("sm100", "build").summary


EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "asks"};
PyMODINIT_FUNC PyInit_asks() {
  cudaDeviceProp gpu;
  if (cudaGetDeviceProperties(&gpu, 0)) return PyErr_Format(PyExc_RuntimeError, "no GPU");
  printf("major %d\\n", gpu.major);
  return PyModule_Create(&module);
}
"""


def test_an_extension_that_calls_the_static_runtime_as_it_loads(shop):
    build = (
        f"nvcc -shared -Xcompiler -fPIC -I{sysconfig.get_path('include')} asks.cu -o plain/asks.so"
    )
    project = scripted(shop, f"{build}\ncd plain\npython -c 'import asks'")
    (project / "asks.cu").write_text(EXTENSION)
    (project / "plain/__init__.py").write_text("from . import asks")
    run = shop.kernelgate("run", project, "--target=sm100", "--check=import", env=NO_GPU)
    assert "major 10" in (run.out / "logs/sm100-build.log").read_text()
    assert run.row("import") == ["pass"], run.stdout


def test_a_copy_gets_the_run_path_and_the_needed_names_of_a_repaired_binary(shop):
    def linked(library, *flags):
        needed = shop.cxx("int one() { return 1; }", f"-Wl,-soname,{library}", name=library)
        return shop.cxx("int one(); int two() { return one() + 1; }", needed, *flags)

    padded = f"-Wl,-rpath,/old:/toolkit/lib{'/' * store.PADDING}"
    folder = shop.new_folder("store")
    store.keep(folder, linked("libone.so.1", "-Wl,-rpath,/old"), linked("libone.so.1", padded))
    repaired = linked("libone-0123abcd.so.1", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../libs")
    copy = Elf(store.fetch(folder, repaired, "/site/plain")).dynamic
    assert (copy.rpath, copy.runpath) == (("/site/plain/../libs", "/toolkit/lib"), ())
    assert "libone-0123abcd.so.1" in copy.needed
    assert store.fetch(folder, shop.cxx("int one(); int two() { return one() + 2; }")) is None


def test_a_fault_in_a_default_program_is_located_in_its_relative_source(shop):
    launch = "int main() { int* p; cudaMalloc(&p, 4); past<<<1, 1>>>(p); }"
    shop.write("src/past.cu", f"\n__global__ void past(int* p) {{ p[1] = 1; }}\n{launch}")
    run = shop.execute("sm90", "sh", "-c", "cd src && nvcc -arch=native past.cu && ./a.out")
    finding = run.only("sm90", "launch", "illegal-address")
    assert (finding.file, finding.line) == ("src/past.cu", 2)


def test_a_device_link_for_an_older_gpu_runs_from_the_ptx_of_its_objects(shop):
    project = scripted(
        shop,
        "nvcc -rdc=true -arch=sm_80 -shared -Xcompiler -fPIC csrc/step.cu csrc/kernels.cu "
        "-o plain/libkernels.so",
    )
    edit(project / "kernelgate.toml", '"cases.py"', '"cases.py::test_library"')
    run = shop.kernelgate("run", project, "--target=sm121", env=NO_GPU)
    run.assert_clean()
    assert run.report.cell("sm121", "images").summary == "1 kernel: 1 from PTX"
    assert run.test_outcomes("sm121") == {"test_library": "PASSED"}
