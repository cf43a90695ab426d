"""Reads kernel-builder's build.toml, in each of its editions, for a CUDA build."""

import re
from dataclasses import dataclass
from pathlib import Path

from kernelgate.binary.torch import Torch
from kernelgate.config.reader import Table
from kernelgate.config.toml import read_toml
from kernelgate.cuda import versions
from kernelgate.errors import CannotCheckError

_FILE_NAME = "build.toml"
# The entries of `python-depends` whose names differ from those of their distributions.
_DISTRIBUTIONS = {"tvm-ffi": "apache-tvm-ffi"}


@dataclass(frozen=True)
class Component:
    """The bindings, or one `[kernel.NAME]`: source files that are compiled with the same flags."""

    name: str
    sources: tuple[str, ...]
    includes: tuple[str, ...]
    depends: tuple[str, ...]
    # The archs, as torch's arch list spells them. Empty means every arch.
    capabilities: tuple[str, ...]
    cuda_flags: tuple[str, ...]
    cxx_flags: tuple[str, ...]
    # With an older CUDA than this one, the component is left out.
    oldest_cuda: str


@dataclass(frozen=True)
class HubKernel:
    name: str
    version: int
    license: str
    repository: str
    backends: tuple[str, ...]
    uses_tvm_ffi: bool
    # The folder of the Python package, and the endings of the files in it that are shipped.
    package: Path
    suffixes: tuple[str, ...]
    python_depends: tuple[str, ...]
    # The entries of `kernel-depends`, which only the `kernels` package interprets.
    kernel_depends: tuple[object, ...]
    # A kernel with nothing to compile has no components.
    components: tuple[Component, ...]
    # The archs that a kernel with nothing to compile declares. Empty means every arch.
    capabilities: tuple[str, ...]
    stable_abi: str
    # The oldest and the newest supported version of "torch" and of "CUDA". Either may be empty.
    limits: dict[str, tuple[str, str]]

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    @property
    def namespace(self) -> str:
        """The name of the ops' namespace, and of the extension module.

        kernel-builder appends the commit, which would make every op a new one to a baseline.
        """
        return f"_{self.module}_cuda"

    @property
    def requirements(self) -> tuple[str, ...]:
        return tuple(_DISTRIBUTIONS.get(name, name) for name in self.python_depends)

    @property
    def cutlass(self) -> str:
        """The version of CUTLASS that the kernel depends on, if any."""
        names = (name for each in self.components for name in each.depends)
        found = filter(None, (re.fullmatch(r"cutlass_(\d+)_(\d+)", name) for name in names))
        return next((f"{each[1]}.{each[2]}" for each in found), "")

    def require_support(self, torch: Torch) -> None:
        """Raises CannotCheckError if the kernel is not one for this torch and its CUDA."""
        if "cuda" not in self.backends:
            raise CannotCheckError(
                f"{self.name} is a kernel for {' and '.join(self.backends)}, and kernelgate checks "
                f"only CUDA. If it has a CUDA backend too, list that in {_FILE_NAME}."
            )
        if self.uses_tvm_ffi:
            raise CannotCheckError(
                f"Kernelgate cannot build the [tvm-ffi] bindings of {self.name}. Run "
                "`kernel-builder create-pyproject` there, which writes a build that it can use."
            )
        for what, found in (("torch", torch.version), ("CUDA", torch.cuda)):
            oldest, newest = self.limits[what]
            if is_older(found, oldest) or is_older(newest, found):
                supported = f"{oldest} or later" if is_older(found, oldest) else f"up to {newest}"
                raise CannotCheckError(
                    f"{_FILE_NAME} asks for {what} {supported}, and this is {what} {found}. Run "
                    f"kernelgate with such a {what}."
                )


def is_older(one: str, other: str) -> bool:
    """Compares two versions by their first two numbers. An empty one is never older or newer."""
    return bool(one and other) and versions.parse(one)[:2] < versions.parse(other)[:2]


def is_in(project: Path) -> bool:
    """Returns whether the project has a build.toml of this format. Other tools use the name too."""
    file = project / _FILE_NAME
    return file.is_file() and "general" in read_toml(file)


def read(project: Path) -> HubKernel:
    file = project / _FILE_NAME
    top = Table(read_toml(file), str(file), "", None)
    general, torch, noarch = (top.table(key, None) for key in ("general", "torch", "torch-noarch"))
    cuda, tables = general.table("cuda", None), top.table("kernel", None)
    name = torch.text("name") or general.required_text("name", "the kernel's name")
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.A):
        general.fail("name", "should be a name of letters, digits and hyphens.")
    package = project / torch.text("pyroot", "torch-ext") / name.replace("-", "_")
    backends = general.texts("backends") or ("cuda",)
    if "cuda" in backends and "tvm-ffi" not in top.data and not (package / "__init__.py").is_file():
        general.fail("name", f"is {name}, so the kernel's Python must be in {package}/__init__.py.")
    kernels = [tables.table(key, None) for key in tables.data]
    for_cuda = [
        each
        for each in kernels
        if each.text("backend", each.text("language", "cuda")) in ("cuda", "cuda-hipify")
    ]
    is_universal = general.flag("universal", False) or torch.flag("universal", False)
    is_compiled = "torch" in top.data and not is_universal
    has_abi_table = isinstance(torch.data.get("stable-abi"), dict)
    abi = _version(torch.table("stable-abi", None), "cuda") if has_abi_table else ""
    abi = abi if has_abi_table else _version(torch, "stable-abi")
    suffixes = torch.texts("pyext") or noarch.texts("pyext") or ("py", "pyi")
    oldest_torch = _version(torch, "minver")
    return HubKernel(
        name=name,
        version=general.number("version", 0, least=0) if "backends" in general.data else 0,
        license=general.text("license", "unknown"),
        repository=general.table("hub", None).text("repo-id"),
        backends=backends,
        uses_tvm_ffi="tvm-ffi" in top.data,
        package=package,
        suffixes=tuple(f".{each}" for each in ("py", *suffixes)),
        python_depends=(*general.texts("python-depends"), *cuda.texts("python-depends")),
        kernel_depends=(*general.values("kernel-depends"), *cuda.values("kernel-depends")),
        components=tuple(map(_component, [torch, *for_cuda])) if is_compiled else (),
        capabilities=_capabilities(noarch),
        stable_abi=abi,
        limits={
            "torch": (
                abi if is_older(oldest_torch or "0", abi) else oldest_torch,
                _version(torch, "maxver"),
            ),
            "CUDA": (
                _version(cuda, "minver") or _version(general, "cuda-minver"),
                _version(cuda, "maxver") or _version(general, "cuda-maxver"),
            ),
        },
    )


def _component(table: Table) -> Component:
    return Component(
        name=table.name,
        sources=table.texts("src"),
        includes=table.texts("include"),
        depends=table.texts("depends"),
        capabilities=_capabilities(table),
        cuda_flags=table.texts("cuda-flags"),
        cxx_flags=table.texts("cxx-flags"),
        oldest_cuda=_version(table, "cuda-minver"),
    )


def _capabilities(table: Table) -> tuple[str, ...]:
    key = "capabilities" if "capabilities" in table.data else "cuda-capabilities"
    if not all(re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", each) for each in table.texts(key)):
        table.fail(key, 'should list archs such as "8.0+PTX" and "9.0a".')
    return table.texts(key)


def _version(table: Table, key: str) -> str:
    if not re.fullmatch(r"(\d+\.\d+(\.\d+)?)?", table.text(key)):
        table.fail(key, 'should be a version, such as "12.8".')
    return table.text(key)
