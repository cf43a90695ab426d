"""Code that was built outside kernelgate gets its PTX from its recipe, or from its -rdc files."""

import json
import shlex
import subprocess

import pytest

from workshop import edit, toolkit

pytestmark = pytest.mark.compiles
ALONE = """#include <cstdio>
#include <cstdlib>
__global__ void fill(int* p, int at) { p[at] = VALUE + 1; }
int main(int, char** argv) {
  int* p;
  cudaMallocManaged(&p, 16);
  p[3] = 0;
  fill<<<1, 1>>>(p, atoi(argv[1]));
  cudaDeviceSynchronize();
  printf("%d\\n", p[3]);
}
"""
LOCAL_ONLY = """#include <cstdio>
namespace {
__device__ int value = 41;
__global__ void show() { printf("%d\\n", ++value); }
struct AtLoad { AtLoad() { show<<<1, 1>>>(); cudaDeviceSynchronize(); } } at_load;
}
"""
SHARED = """
struct Shape { __device__ virtual int sides() = 0; };
template <class T> __device__ __noinline__ T twice(T x) { return 2 * x; }
extern __shared__ int scratch[];
"""
MAIN = f"""#include <cstdio>
#include <cstdlib>
{SHARED}
extern __device__ int counter;
extern __device__ int (*chosen)(int);
extern __device__ Shape* square();
extern __device__ void put(int* p, int at);
static __device__ __noinline__ int own(int x) {{ return x + 1; }}
__global__ void use(int* p, int at) {{
  scratch[0] = own(counter) + chosen(1) + twice(square()->sides());
  put(p, at);
}}
__global__ void child(int* p) {{ *p = 1; }}
__global__ void parent(int* p) {{ child<<<1, 1>>>(p); }}
int main(int count, char** argv) {{
  int *p, start = 1000;
  cudaMallocManaged(&p, 16);
  cudaMemcpyToSymbol(counter, &start, 4);
  use<<<1, 1, 4>>>(p, atoi(argv[1]));
  cudaDeviceSynchronize();
  printf("%d\\n", p[3]);
  if (count > 2) parent<<<1, 1>>>(p);
}}
"""
OTHER = f"""{SHARED}
__device__ void put(int* p, int at) {{ p[at] = scratch[0]; }}
__device__ int counter = 7;
static __device__ __noinline__ int own(int x) {{ return twice(x) * 100; }}
__device__ int (*chosen)(int) = own;
struct Square : Shape {{ __device__ int sides() override {{ return 4; }} }};
__device__ Shape* square() {{ return new Square; }}
"""


def link_flags():
    return ["-cudart=shared", f"-Xlinker=-rpath={toolkit()}/lib"]


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def unrun(run):
    assert run.code == 3
    return run.only("sm90", "launch", "not-emulated", "warning")


def test_a_ninja_build_gives_its_ptx_only_while_its_source_is_unchanged(shop):
    # A new name makes the cubin differ from those of earlier runs, which the cache knows.
    name = f"fill_{abs(hash(shop.folder))}"
    source, nvcc = (
        shop.write("my project/a.cu", ALONE.replace("fill", name)),
        toolkit() / "bin/nvcc",
    )
    rules = f"""
rule cuda
  command = touch ran && {nvcc} -MD -MF $out.d -DVALUE=6 -gencode arch=compute_90,code=sm_90 -c $in -o $out
rule link
  command = {nvcc} {shlex.join(link_flags())} $in -o $out
build a.o: cuda ../a.cu
build a: link a.o
"""
    folder = shop.write("my project/build/build.ninja", rules).parent
    subprocess.run(["ninja"], cwd=folder, check=True)
    edit(source, "VALUE + 1", "VALUE + 2")
    stale = unrun(shop.execute("sm90", folder / "a", 3))
    assert "has changed since the library was built" in stale.hint
    assert "ninja -C" in stale.hint
    edit(source, "VALUE + 2", "VALUE + 1")
    before = files_in(source.parent)
    healthy = shop.execute("sm90", folder / "a", 3)
    healthy.assert_clean()
    assert healthy.stdout == "7\n"
    fault = shop.execute("sm90", folder / "a", 4).only("sm90", "launch", "illegal-address")
    assert (fault.file, fault.line) == ("my project/a.cu", 3)
    assert files_in(source.parent) == before
    (folder / "build.ninja").unlink()
    assert shop.execute("sm90", folder / "a", 3).stdout == "7\n"


def test_a_device_link_runs_from_its_compilation_database(shop):
    name = f"counter_{abs(hash(shop.folder))}"
    for file, text in (("main.cu", MAIN), ("other.cu", OTHER)):
        shop.write(f"project/{file}", text.replace("counter", name))
    shop.write("project/setup.py", "")
    folder = shop.write("project/build/flags.rsp", "-gencode=arch=compute_90,code=sm_90").parent
    nvcc, entries = str(toolkit() / "bin/nvcc"), []
    for stem in ("main", "other"):
        words = [nvcc, "--options-file", "flags.rsp", "-dc", f"../{stem}.cu", "-o", f"{stem}.o"]
        subprocess.run(words, cwd=folder, check=True)
        entries.append({"directory": str(folder), "command": shlex.join(words), "file": words[4]})
    linking = [nvcc, "-arch=sm_90", *link_flags(), "main.o", "other.o", "-o", "../a"]
    subprocess.run(linking, cwd=folder, check=True)
    program = folder.parent / "a"
    assert "`kernelgate run " in unrun(shop.execute("sm90", program, 3)).hint
    (folder / "compile_commands.json").write_text(json.dumps(entries))
    (folder / "main.o").unlink()
    run = shop.execute("sm90", program, 3, "and a launch from device code")
    assert (run.stdout, [each["ran"] for each in run.launches]) == ("1209\n", [True, False])
    assert "launches from device code" in unrun(run).message
    fault = shop.execute("sm90", program, 4).only("sm90", "launch", "illegal-address")
    assert (fault.file, fault.line) == ("project/other.cu", 6)


@pytest.mark.parametrize("mode", ["-c", "-dc"])
def test_a_file_with_no_external_symbol_is_proven_despite_its_random_names(shop, mode):
    folder = shop.write("project/a.cu", LOCAL_ONLY).parent
    nvcc, arch = str(toolkit() / "bin/nvcc"), "--generate-code=arch=compute_90,code=[sm_90]"
    words = [nvcc, arch, "-Xcompiler=-fPIC", "-x", "cu", mode, "a.cu", "-o", "a.o"]
    subprocess.run(words, cwd=folder, check=True)
    linking = [nvcc, arch, "-shared", *link_flags(), "a.o", "-o", "a.so"]
    subprocess.run(linking, cwd=folder, check=True)
    entry = {"directory": str(folder), "arguments": ["ccache", *words], "file": "a.cu"}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    run = shop.python("sm90", "import ctypes; ctypes.CDLL('project/a.so')")
    run.assert_clean()
    assert run.stdout == "42\n"
