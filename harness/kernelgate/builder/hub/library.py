"""Compiles a Hub kernel's components into its extension module, with kernel-builder's flags."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from kernelgate.binary.torch import Torch
from kernelgate.builder.hub.description import Component, HubKernel, is_older
from kernelgate.builder.pyenv.overlays import is_satisfied
from kernelgate.cuda import versions

_CUTLASS = "nvidia-cutlass"
_FOLDER = Path("build/kernelgate")
_RULES = """\
rule run
  command = $line
  description = $out
"""


def compile_library(kernel: HubKernel, torch: Torch) -> tuple[Path, list[str]]:
    """Builds the extension module in the current folder. Returns its file and its archs."""
    home, library = Path(os.environ["CUDA_HOME"]), _FOLDER / f"{kernel.namespace}.abi3.so"
    nvcc, cxx = [str(home / "bin/nvcc")], shlex.split(os.environ.get("CXX", "c++"))
    _FOLDER.mkdir(parents=True, exist_ok=True)
    header = kernel.package.with_name("registration.h")
    if not header.exists():
        shutil.copyfile(Path(__file__).with_name(header.name), header)
    common = _common_flags(kernel, torch, home)
    known = subprocess.check_output([*nvcc, "--list-gpu-arch"], text=True).split()
    steps, every_arch = dict[Path, str](), set[str]()
    for component in kernel.components:
        if is_older(torch.cuda, component.oldest_cuda):
            continue
        includes = [f"-I{os.path.abspath(folder)}" for folder in (*component.includes, "csrc")]
        for source in map(Path, component.sources):
            if source.suffix == ".cu":
                archs = _archs(component, known)
                every_arch.update(archs)
                compiler = nvcc
                own = ["-Xcompiler=-fPIC", "--expt-relaxed-constexpr", "--expt-extended-lambda"]
                own += ["-DENABLE_FP8", *_gencodes(archs), *component.cuda_flags]
            elif source.suffix in (".cpp", ".cc", ".cxx"):
                compiler, own = cxx, ["-fPIC", *component.cxx_flags]
            else:
                continue
            output = _FOLDER / f"{os.path.normpath(source).replace('../', '__/').lstrip('/')}.o"
            files = ["-c", str(source.absolute()), "-o", str(output)]
            steps[output] = _step(output, [source], [*compiler, *includes, *common, *own, *files])
    link = [*cxx, "-shared", *map(str, steps), "-o", str(library), f"-L{torch.folder}/lib"]
    link += [f"-L{home}/lib", f"-L{home}/lib64", "-lcudart"]
    link += [f"-l{name}" for name in ("torch", "torch_cpu", "torch_cuda", "c10", "c10_cuda")]
    plan = _FOLDER / "build.ninja"
    plan.write_text("".join([_RULES, *steps.values(), _step(library, list(steps), link)]))
    if status := subprocess.run(["ninja", "-f", plan, "-j", os.environ["MAX_JOBS"]]).returncode:
        raise SystemExit(status)
    return library, sorted(every_arch)


def _common_flags(kernel: HubKernel, torch: Torch, home: Path) -> list[str]:
    standard = 17 if is_older(torch.version, "2.12") else 20
    macros = ["NDEBUG", "CUDA_KERNEL", "USE_CUDA=1", "Py_LIMITED_API=3"]
    macros.append(f"TORCH_EXTENSION_NAME={kernel.namespace}")
    if kernel.stable_abi:
        major, minor = versions.parse(kernel.stable_abi)[:2]
        macros.append(f"TORCH_TARGET_VERSION={major << 56 | minor << 48:#x}")
    folders = [torch.folder / "include", torch.folder / "include/torch/csrc/api/include"]
    folders += [home / "include", Path(sysconfig.get_path("include"))]
    if kernel.cutlass:
        cutlass = _cutlass(kernel)
        folders[:0] = [cutlass / "include", cutlass / "tools/util/include"]
    flags = [*(f"-D{macro}" for macro in macros), *(f"-I{folder}" for folder in folders)]
    return ["-O3", f"-std=c++{standard}", *flags]


def requirements(kernel: HubKernel) -> list[str]:
    """Returns NVIDIA's package with the kernel's CUTLASS, unless the user names a checkout."""
    is_needed = kernel.cutlass and not os.environ.get("CUTLASS_SRC_DIR")
    return [f"{_CUTLASS}=={kernel.cutlass}.*"] if is_needed else []


def _cutlass(kernel: HubKernel) -> Path:
    if not (needed := requirements(kernel)):
        return Path(os.environ["CUTLASS_SRC_DIR"]).absolute()
    if not is_satisfied(Requirement(needed[0])):
        raise SystemExit(
            f"error: CUTLASS {kernel.cutlass} is absent. Name a checkout of it in CUTLASS_SRC_DIR."
        )
    return Path(str(metadata.distribution(_CUTLASS).locate_file("cutlass_library/source")))


def _archs(component: Component, known: Sequence[str]) -> list[str]:
    """Returns the archs of a component: those that it lists and nvcc knows, or else the target's.

    A component that leaves the target out is thus linked without an image for it, as for its users.
    """
    if not component.capabilities:
        return re.findall(r"[^; ]+", os.environ["TORCH_CUDA_ARCH_LIST"])
    listed = component.capabilities
    if archs := [each for each in listed if f"compute_{re.sub(r'[^0-9]', '', each)}" in known]:
        return archs
    raise SystemExit(f"error: this nvcc knows none of the cuda-capabilities of {component.name}.")


def _gencodes(archs: Sequence[str]) -> Iterator[str]:
    for arch in archs:
        number = arch.removesuffix("+PTX").replace(".", "")
        yield f"-gencode=arch=compute_{number},code=sm_{number}"
        if arch.endswith("+PTX"):
            yield f"-gencode=arch=compute_{number},code=compute_{number}"


def _step(output: Path, inputs: Sequence[Path], command: Sequence[str]) -> str:
    """Returns ninja's statement that makes `output` with `command`."""
    made, *read = (re.sub(r"[$ :]", r"$\g<0>", str(path)) for path in (output, *inputs))
    line = shlex.join(command).replace("$", "$$")
    return f"build {made}: run {' '.join(read)}\n  line = {line}\n"
