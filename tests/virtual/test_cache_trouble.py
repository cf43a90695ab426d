"""A damaged cache is repaired, and one that cannot be used is never the project's fault."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from kernelgate.builder.wrapper import ptx
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder
from workshop import ROOT

# This program runs a shell command, and then writes one element too many if it has an argument.
SOURCE = r"""
#include <cstdio>
#include <cstdlib>
__global__ void fill(int* x) { x[threadIdx.x] = 7; }
int main(int count, char**) {
  int *x, first = 0;
  cudaMalloc(&x, 4 * sizeof(int));
  if (getenv("FIRST") && system(getenv("FIRST"))) return 9;
  fill<<<1, 3 + count>>>(x);
  cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
  printf("%d\n", first);
}
"""
PRIVATE = ["unshare", "--map-root-user", "--mount"]


def overwrite(file, change):
    """The file keeps its size and its date."""
    before = file.stat()
    file.write_bytes(change(file.read_bytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def zeroed(data):
    return bytes(len(data))


def with_one_bit_changed(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("size", [5, 20 * 2**20], ids=["small", "large"])
def test_a_folder_is_filled_again_after_any_damage_and_not_after_a_copy(tmp_path, size):
    fills, whole = [], b"x" * size

    def fill(folder):
        fills.append(folder)
        (folder / "program").write_bytes(whole)
        (folder / "program").chmod(0o755)
        (folder / "link").symlink_to("program")

    def get(cache="cache"):
        (tmp_path / cache).mkdir(exist_ok=True)
        return kept_folder(tmp_path / cache / "kept", fill)

    harms = [
        lambda folder: overwrite(folder / "program", zeroed),
        lambda folder: overwrite(folder / "program", with_one_bit_changed),
        lambda folder: (folder / "program").chmod(0o644),
        lambda folder: (folder / "link").unlink(),
        lambda folder: overwrite(folder.with_suffix(".seal"), zeroed),
    ]
    for done, harm in enumerate(harms):
        harm(get())
        assert ((get() / "link").read_bytes() == whole, len(fills)) == (True, done + 2)
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", symlinks=True)
    get("copy")
    assert len(fills) == len(harms) + 1


def test_a_damaged_archive_of_ptx_names_the_cache(shop):
    folder = shop.write("kept/a.ptx", ".version 8.0\n" * 99).parent
    ptx.pack(folder, archive := shop.folder / "ptx.zip", None)
    assert len(ptx.read(archive)) == 1
    overwrite(archive, zeroed)
    with pytest.raises(CannotCheckError, match="Delete the cache"):
        ptx.read(archive)


def test_a_failure_to_make_ptx_with_lines_is_put_down_to_nvcc(shop):
    with zipfile.ZipFile(archive := shop.folder / "ptx.zip", "w") as packed:
        packed.writestr("a.ptx", ".version 8.0")
        packed.writestr("make-ptx.sh", "echo cicc: not found >&2; exit 127")
    assert ptx.read(archive) == [b".version 8.0"]
    with pytest.raises(CannotCheckError, match="with source lines: cicc: not found") as caught:
        ptx.read(archive, with_lines=True)
    assert not re.search("-lineinfo|--fast|does not compile", str(caught.value))


@pytest.fixture(scope="module")
def program(module_shop):
    return module_shop.program(SOURCE, ["compute_90"])


@pytest.fixture(scope="module")
def cache(module_shop, program):
    """One of its own, since other tests run from the usual one meanwhile."""
    folder = module_shop.new_folder("cache")
    module_shop.execute("sm90", program, env={"KERNELGATE_CACHE": folder}).assert_clean()
    return folder


@pytest.mark.compiles
@pytest.mark.xdist_group("cache trouble")
@pytest.mark.parametrize(
    "pattern",
    [
        "kernels/*/kernel.so",
        "kernels/*/tables.msgpack",
        "ptxas/*",
        "virtual/*/libcuda.so.1",
        "virtual/*/libkernelgate-virtual.so",
        pytest.param("virtual/*/libkernelgate-emulator.so", marks=pytest.mark.slow),
    ],
)
def test_a_zeroed_product_is_made_again(shop, program, cache, pattern):
    (file,) = cache.glob(pattern)
    overwrite(file, zeroed)
    faulty = shop.execute("sm90", program, "more", env={"KERNELGATE_CACHE": cache})
    faulty.only("sm90", "launch", "illegal-address")
    healthy = shop.execute("sm90", program, env={"KERNELGATE_CACHE": cache})
    healthy.assert_clean()
    assert (healthy.stdout, any(file.read_bytes())) == ("7\n", True)


def assert_names_the_cache(run, cache, *words):
    found = run.report.cells[0].findings
    assert run.code == 3, run.stdout + run.stderr
    assert not {"unmodelled-api", "internal-error"} & {each.code for each in found}
    (finding,) = (each for each in found if each.code == "could-not-check")
    for word in (cache.name, "KERNELGATE_CACHE", *words):
        assert word in f"{finding.message} {finding.hint}"


@pytest.mark.compiles
@pytest.mark.xdist_group("cache trouble")
@pytest.mark.parametrize(
    ("mount", "words"),
    [
        ("-t tmpfs -o size=4k none {cache}/kernels", "No space left"),
        ("-t tmpfs -o ro none {cache}/kernels", "Read-only"),
        ("-t tmpfs -o size=4k none {cache}/ptxas && fallocate -l 4k {cache}/ptxas/x", "No space left"),
        ("-t tmpfs -o ro none {cache}", "Read-only"),
    ],
)  # fmt: skip
def test_a_cache_that_fills_or_turns_read_only_could_not_check(shop, program, cache, mount, words):
    if subprocess.run([*PRIVATE, "mount", "-t", "tmpfs", "none", cache]).returncode:
        pytest.skip("This needs the right to mount a tmpfs in a namespace of its own.")
    run = shop.kernelgate(
        *("exec", "--target=sm90", "--", program),
        program=[*PRIVATE, sys.executable, "-m", "kernelgate"],
        env={
            "KERNELGATE_CACHE": cache,
            "PYTHONPATH": ROOT / "harness",
            "FIRST": f"mount {mount.format(cache=cache)}",
        },
    )
    assert_names_the_cache(run, cache, words)


@pytest.mark.compiles
@pytest.mark.xdist_group("cache trouble")
def test_a_file_in_the_place_of_a_folder_could_not_check(shop, program, cache):
    shutil.rmtree(cache / "kernels")
    (cache / "kernels").touch()
    run = shop.execute("sm90", program, env={"KERNELGATE_CACHE": cache})
    (cache / "kernels").unlink()
    assert_names_the_cache(run, cache)
    shop.execute("sm90", program, env={"KERNELGATE_CACHE": cache}).assert_clean()
