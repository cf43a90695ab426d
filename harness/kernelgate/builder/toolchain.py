"""Finds an nvcc that works, and presents it as one complete CUDA_HOME."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.binary.torch import Torch
from kernelgate.builder import fast, shims
from kernelgate.errors import CannotCheckError, InputError
from kernelgate.files import cache_dir, digest, empty_dir, locked, program_digest, write_script
from kernelgate.process import last_line

_TRIAL = "#include <cuda_runtime.h>\n__global__ void k(int* p) { *p = 0; }\n"


@dataclass(frozen=True)
class Toolchain:
    home: Path
    # Such as "13.0.88".
    version: str
    # Such as "nvcc 13.0.88 (pip), c++ (Debian 12.2.0) 12.2.0".
    description: str
    archs: frozenset[int]

    @cached_property
    def fast_way(self) -> str:
        """How it can leave out device code: `host`, `syntax`, or empty for not at all."""
        wanted = os.environ.get("KERNELGATE_FAST", "")
        if wanted not in ("", "syntax"):
            raise InputError(f"KERNELGATE_FAST is {wanted!r}. Unset it, or set it to syntax.")
        if self.version.rpartition(".")[0] in fast.TESTED and not wanted:
            return "host"
        options = _run([str(self.home / "bin/nvcc"), "--help"], "nvcc does not run")
        return "syntax" if fast.SYNTAX_ONLY in options else ""


def host_compiler(variable: str = "CXX", default: str = "c++") -> str:
    """The compiler's path, without any launcher that the variable puts in front of it."""
    words = shlex.split(os.environ.get(variable, "")) or [default]
    name = next((w for w in words if Path(w).name not in shims.CACHES), words[0])
    if not (found := shutil.which(name)):
        raise CannotCheckError(
            f"No C++ compiler: {name} was not found. Install one (apt install g++), "
            f"or name it in {variable}."
        )
    return found


def find_toolchain(torch: Torch) -> Toolchain:
    """The first candidate that has torch's CUDA major, and passes a trial build."""
    compiler = host_compiler()
    problems = []
    for nvcc in dict.fromkeys(_candidates(torch)):
        try:
            return _prepare(nvcc, torch, compiler)
        except CannotCheckError as error:
            problems.append(f" {nvcc} {error}.")
    remedy = (
        f"pip install 'cuda-toolkit[nvcc,cccl]=={torch.cuda}.*'"
        if (torch.cuda_major or 0) >= 13
        else f"install the CUDA {torch.cuda} toolkit and set CUDA_HOME"
    )
    raise CannotCheckError(
        f"No working nvcc for torch {torch.version}.{''.join(problems)} To get one, {remedy}."
    )


def build_stub(output: Path, symbols: Iterable[str], soname: str = "") -> None:
    """A library that only defines these functions. Each returns CUDA_ERROR_NO_DEVICE."""
    names = sorted({name for name in symbols if re.fullmatch(r"[\w.$]+", name)})
    source = "".join(
        f'int f{index}() __asm__("{name}");\nint f{index}() {{ return 100; }}\n'
        for index, name in enumerate(names)
    )
    flags = ["-shared", "-fPIC", "-x", "c++", "-", f"-Wl,-soname,{soname or output.name}"]
    _run([host_compiler(), *flags, "-o", str(output)], "cannot build a stub library", source)


def _candidates(torch: Torch) -> Iterator[Path]:
    if chosen := os.environ.get("KERNELGATE_NVCC"):
        yield Path(chosen).absolute()
        return
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    names = [f"{home}/bin/nvcc" for home in homes if home] + ["nvcc", "/usr/local/cuda/bin/nvcc"]
    yield from (Path(found).absolute() for name in names if (found := shutil.which(name)))
    for site in (torch.site, *map(Path, sys.path)):
        yield from site.absolute().glob(f"nvidia/cu{torch.cuda_major}/bin/nvcc")


def _run(command: list[str], failure: str, stdin: str = "") -> str:
    env = {k: v for k, v in os.environ.items() if not re.fullmatch(r"NVCC_\w+_FLAGS", k)}
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", env=env
        )
    except OSError as error:
        raise CannotCheckError(f"{failure} ({error.strerror})") from None
    if done.returncode:
        cause = re.search(r".*(error|cannot find).*", done.stderr)
        raise CannotCheckError(f"{failure} ({cause[0] if cause else last_line(done.stderr)})")
    return done.stdout + done.stderr


def _prepare(nvcc: Path, torch: Torch, compiler: str) -> Toolchain:
    version = re.search(r"V((\d+)\.\d+\.\d+)", _run([str(nvcc), "--version"], "does not run"))
    if not version or int(version[2]) != torch.cuda_major:
        found = f"is CUDA {version[1]}" if version else "gives no version"
        raise CannotCheckError(f"{found}, and torch needs CUDA {torch.cuda_major}")
    # The file on PATH may be a wrapper. A dry run says where the real one is.
    steps = _run([str(nvcc), "--dryrun", "-ccbin", compiler, "-c", "k.cu"], "does not run")
    here = re.search(r"^#\$ _HERE_=(.*)$", steps, re.M)
    real = (Path(here[1]) / "nvcc" if here else nvcc).resolve()
    host = _run([compiler, "--version"], f"cannot run {compiler}").partition("\n")[0]
    parts = (real, real.with_name("ptxas"), real.parents[1] / "nvvm/bin/cicc")
    contents = [program_digest(part) for part in parts if part.exists()]
    key = digest(real, contents, version[1], host, torch, shims.NVCC)
    home = cache_dir("toolchains") / key
    with locked(home):
        if not (home / "trial.so").exists():
            _assemble(empty_dir(home), real, torch)
            (home / "trial.cu").write_text(_TRIAL)
            flags = ["-ccbin", compiler, "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-lcudart"]
            trial = [str(home / "trial.cu"), "-o", str(home / "trial.partial")]
            _run([str(home / "bin/nvcc"), *flags, *trial], "fails a trial build")
            (home / "trial.partial").rename(home / "trial.so")
    archs = re.findall(r"sm_(\d+)", _run([str(nvcc), "--list-gpu-code"], "lists no GPU"))
    kind = "pip" if real.parents[2:3] and real.parents[2].name == "nvidia" else "system"
    description = f"nvcc {version[1]} ({kind}), {host}"
    return Toolchain(home, version[1], description, frozenset(map(int, archs)))


def _assemble(home: Path, nvcc: Path, torch: Torch) -> None:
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
    for part in ("nvvm", "extras", "version.json"):
        if (root / part).exists():
            (home / part).symlink_to(root / part)
    # nvcc finds the toolkit from its own location, so it has to lie here.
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


def _add_driver_stub(home: Path) -> None:
    """pip's toolkit has nothing for `-lcuda` to link against."""
    stubs, header = home / "lib" / "stubs", home / "include" / "cuda.h"
    if (stubs / "libcuda.so").exists() or not header.exists():
        return
    stubs.unlink(missing_ok=True)
    names = set(re.findall(r"\bcu[A-Z]\w+", header.read_text("utf-8", "replace")))
    variants = [name + suffix for name in names for suffix in ("", "_ptds", "_ptsz")]
    build_stub(empty_dir(stubs) / "libcuda.so", variants, "libcuda.so.1")
