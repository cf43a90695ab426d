"""Presents an nvcc and the CUDA packages beside torch as one complete CUDA_HOME."""

import platform
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

from kernelgate.binary.torch import Torch
from kernelgate.builder.toolchain.compilers import build_stub
from kernelgate.builder.wrapper import shims
from kernelgate.support.files import empty_dir, write_script

# The cache assembles its toolkits anew when this number changes.
LAYOUT = 2


def assemble(home: Path, nvcc: Path, torch: Torch) -> None:
    """Links nvcc's own files into `home`, and fills the gaps from torch's CUDA packages."""
    root = nvcc.parents[1]
    roots = [root, *root.glob(f"targets/*{_target_name()}*"), *sorted(torch.site.glob("nvidia/*"))]
    _merge(home / "bin", [root / "bin"])
    _merge(home / "include", [each / "include" for each in roots])
    _merge(home / "lib", [each / name for each in roots for name in ("lib64", "lib")])
    for library in sorted((home / "lib").glob("lib*.so.*")):
        unversioned = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not unversioned.exists():
            unversioned.unlink(missing_ok=True)
            unversioned.symlink_to(library.name)
    (home / "lib64").symlink_to("lib")
    (home / "targets").mkdir()
    for name in (f"{platform.machine()}-linux", "sbsa-linux"):
        folder = empty_dir(home / "targets" / name)
        for part in ("include", "lib", "lib64"):
            (folder / part).symlink_to(f"../../{part}")
    _add_nvvm(home, root)
    for part in ("extras", "version.json"):
        if (root / part).exists():
            (home / part).symlink_to(root / part)
    # nvcc finds the toolkit from its own location, so nvcc is copied and not linked.
    shutil.copy2(nvcc, home / "bin" / "nvcc.real")
    write_script(
        home / "bin" / "nvcc", shims.NVCC.format(real=shlex.quote(f"{home}/bin/nvcc.real"))
    )
    _add_driver_stub(home)


def _target_name() -> str:
    return "sbsa" if "aarch64" in sysconfig.get_platform() else platform.machine()


def _merge(into: Path, folders: list[Path]) -> None:
    into.mkdir()
    for folder in filter(Path.is_dir, folders):
        for entry in folder.iterdir():
            if entry.exists() and not (into / entry.name).exists():
                (into / entry.name).symlink_to(entry)


def _add_nvvm(home: Path, root: Path) -> None:
    """Adds nvcc's `nvvm`, with the `lib64` in which nvlink looks for libnvvm under `-dlto`.

    pip's toolkit has that library among the others.
    """
    _merge(home / "nvvm", [root / "nvvm"])
    if not (libraries := home / "nvvm" / "lib64").exists():
        libraries.mkdir()
        for library in home.glob("lib/libnvvm.so*"):
            (libraries / library.name).symlink_to(library)


def _add_driver_stub(home: Path) -> None:
    """Adds a stub libcuda.so, since pip's toolkit has nothing for `-lcuda` to link against."""
    stubs, header = home / "lib" / "stubs", home / "include" / "cuda.h"
    if (stubs / "libcuda.so").exists() or not header.exists():
        return
    stubs.unlink(missing_ok=True)
    names = set(re.findall(r"\bcu[A-Z]\w+", header.read_text("utf-8", "replace")))
    variants = [name + suffix for name in names for suffix in ("", "_ptds", "_ptsz")]
    build_stub(empty_dir(stubs) / "libcuda.so", variants, "libcuda.so.1")
