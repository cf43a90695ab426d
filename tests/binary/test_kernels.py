"""The fatbin, cubin and PTX readers, on what nvcc really makes."""

import csv
from pathlib import Path

import pytest

from kernelgate.binary import kernels as binary_kernels
from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import Container, read_containers
from kernelgate.binary.kernels import read_code
from kernelgate.binary.names import demangle, qualified_name, shorten
from kernelgate.binary.package import open_package
from kernelgate.checks.subject.image_selection import distinct_kernels, read_units
from kernelgate.cuda.targets import Target
from workshop import KERNEL

BODIES = """
#include <cassert>
#include <cstdio>
#define K extern "C" __global__ void
__device__ __noinline__ void helper(int* p) { *p = 1; }
K hollow_empty(int* p) {}
K hollow_trap(int* p) { __trap(); }
K hollow_assert(int* p) { assert(false); }
K hollow_complaint(int* p) { printf("needs sm_%d\\n", 90); __trap(); }
K real_store(int* p) { *p = 0; }
K real_atomic(int* p) { atomicAdd(p, 1); }
K real_call(int* p) { helper(p); }
K real_indirect(void (*f)()) { f(); }
K real_check(int n) { if (n < 0) __trap(); }
K real_wait() { __nanosleep(100); }
K real_barrier() { __syncthreads(); }
K real_shared(int* p) { __shared__ int s[100]; s[*p] = 1; __syncthreads(); *p = s[1]; }
"""


def kernels(library, arch):
    (binary,) = open_package(library, library.parent).binaries
    return distinct_kernels(read_units({binary: {}}, [Target(arch)])[binary])


@pytest.mark.compiles
@pytest.mark.parametrize("flags", [[], ["-rdc=true"]], ids=["whole", "rdc"])
def test_hollow_bodies_and_resources_on_every_generation(shop, flags):
    images = ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100f", "sm_121", "compute_90"]
    library = Elf(shop.nvcc(BODIES, images, *flags))
    seen = set()
    for entry in (e for container in read_containers(library) for e in container.entries):
        found = {kernel.name: kernel for kernel in read_code(library, entry).kernels}
        if found:
            seen.add(str(entry.image))
            assert len(found) == 12
            wrong = [name for name, k in found.items() if k.hollow != name.startswith("hollow")]
            assert wrong == [], entry.image
            assert found["real_shared"].shared_memory == (None if entry.image.ptx else 400)
    assert seen >= set(images[:-1] if flags else images)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("flags", "codec"),
    [
        (["-no-compress"], ""),
        (["-Xfatbin=-compress-all", "--compress-mode=speed"], "lz4"),
        (["-Xfatbin=-compress-all", "--compress-mode=size"], "zstd"),
    ],
)
def test_each_compression(shop, flags, codec):
    library = shop.nvcc(KERNEL, ["sm_90", "compute_90"], *flags)
    assert codec in {e.codec for c in read_containers(Elf(library)) for e in c.entries}
    assert kernels(library, 90)[0].on["sm90"].state == "native"
    assert kernels(library, 100)[0].on["sm100"].state == "ptx"


@pytest.mark.compiles
def test_every_image_set_that_a_real_h200_was_given(shop):
    """The library has the entries that nvcc really writes for these images."""
    with (Path(__file__).parents[1] / "hardware/sm90/images.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    every = sorted({image for row in rows for image in row["images"].split(",")})
    # nvcc refuses a family arch beside its plain one, so each suffix is a build of its own.
    groups = [[i for i in every if i.endswith("f") == family] for family in (True, False)]
    entries = {
        str(entry.image): entry
        for group in groups
        for container in read_containers(Elf(shop.nvcc(KERNEL, group, "-c", name="k.o")))
        for entry in container.entries
    }
    for row in rows:
        container = Container(0, 0, tuple(entries[image] for image in row["images"].split(",")))
        chosen = container.choose(Target(90))
        assert (str(chosen.image).partition("_")[2] if chosen else "-") == row["arch_that_ran"]


@pytest.mark.compiles
def test_names_are_the_same_from_one_build_to_the_next(shop):
    source = """
    #include <cub/util_namespace.cuh>
    CUB_NAMESPACE_BEGIN template <class T> __global__ void sort(T* p) { *p = {}; } CUB_NAMESPACE_END
    namespace v2 { namespace { struct Tile {}; __global__ void hidden(Tile* p, int* q) { *q = 1; } } }
    static __global__ void local(int* p) { *p = 1; }
    void f() { cub::sort<v2::Tile><<<1, 1>>>(0); v2::hidden<<<1, 1>>>(0, 0); local<<<1, 1>>>(0); }
    """
    builds = [shop.nvcc(source, ["sm_90"]), shop.nvcc(source, ["sm_80", "sm_90"], "-rdc=true")]
    first, second = ({kernel.name for kernel in kernels(library, 90)} for library in builds)
    assert first == second
    assert {qualified_name(demangle(name)) for name in first} == {
        "cub::CUB::sort",
        "v2::hidden",
        "local",
    }


def test_long_names_shorten_to_what_identifies_them():
    name = f"void cutlass::device_kernel<{'Tile<1, 2>, ' * 200}int>(Params)"
    assert shorten(name) == "cutlass::device_kernel<…>(…)"
    assert demangle("_Znot_mangled") == "_Znot_mangled"


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("flags", "extra", "from_cubin"),
    [
        (["-gencode=arch=compute_90,code=sm_90"], "", True),
        (["-gencode=arch=compute_80,code=sm_90"], "", False),
        (["-gencode=arch=compute_90,code=sm_90"], "__global__ void empty(int* p) {}", False),
    ],
)
def test_ptx_is_read_from_its_cubin_only_where_the_two_must_agree(
    shop, monkeypatch, flags, extra, from_cubin
):
    long = '__global__ void long_kernel(float* p) { _Pragma("unroll") for (int i = 0; i < 64; i++) p[i] = sinf(p[i]); }'
    source = f"{long}\n{extra}"
    library = Elf(shop.nvcc(source, ["compute_90"], *flags))
    container = read_containers(library)[-1]
    entry = container.choose(Target(121))
    whole = read_code(library, entry)
    monkeypatch.setattr(binary_kernels, "LARGE_PTX", 0)
    assert set(binary_kernels.read_quickly(library, container, entry).kernels) == set(whole.kernels)
    monkeypatch.setattr(binary_kernels, "read_ptx", lambda text: None)
    assert bool(binary_kernels.read_quickly(library, container, entry)) == from_cubin
