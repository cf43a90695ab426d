"""Reads the metadata and libraries of a wheel, an installed package or a single library."""

import contextlib
import email.message
import email.parser
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag, sys_tags
from packaging.utils import canonicalize_name

from kernelgate.binary import layout, wheel
from kernelgate.binary.elf import HOST_MACHINES, MAGIC, Elf
from kernelgate.binary.fatbin import Container, read_containers
from kernelgate.errors import CorruptError, InputError
from kernelgate.support.files import digest

# The decorators that mark a Python file as holding kernels that are compiled at run time.
RUN_TIME_COMPILERS = {
    b"@triton.jit": "Triton",
    b"@cute.kernel": "CuTe DSL",
    b"@tilelang.jit": "TileLang",
}
_RUN_TIME_MARK = re.compile(b"|".join(map(re.escape, RUN_TIME_COMPILERS)))
_METADATA = re.compile(r"[^/]+\.dist-info/(METADATA|WHEEL)")
_TAG = re.compile(r"(\w+(\.\w+){0,9}-){2}\w+(\.\w+){0,9}")
_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
# Matches a symbolic link that a zip tool stored as text, or a linker script.
_POINTER = re.compile(rb"[\w./+-]+\s*\Z|INPUT\s*\(|GROUP\s*\(|/\* GNU ld script")


@dataclass(frozen=True, eq=False)
class Binary:
    """One shared library of a package."""

    path: str
    file: Path
    elf: Elf
    containers: tuple[Container, ...]

    @property
    def module(self) -> str:
        """The library's Python module name, or empty if it is not an extension module."""
        *folders, name = self.path.split("/")
        stem = name.split(".")[0]
        return ".".join([*folders, stem]) if f"PyInit_{stem}" in self.elf.exports else ""

    @cached_property
    def family(self) -> str:
        """A name shared by the builds of one library for different CUDAs or GPUs.

        A package loads only one library of a family.
        """
        # `_C_sm90.so` and `_C_sm100.so` may both be loaded, unlike `sm90/_C.so` and `sm100/_C.so`.
        return re.sub(r"(cuda|cu)_?\d+|(sm)_?\d+[af]?(?=/)", r"\1\2", self.path)

    @property
    def gpu(self) -> int | None:
        """The arch that the library's folder is named after, as in `sm90/_C.so`."""
        match = re.search(r"sm_?(\d+)[af]?/", self.path)
        return int(match[1]) if match else None

    @property
    def cuda(self) -> str:
        """The CUDA version in the library's path, without the dot: 128 for `lib_cuda128.so`."""
        match = re.search(r"(?:cuda|cu)_?(\d+)", self.path.partition("/")[2] or self.path)
        return match[1] if match else ""

    @property
    def fingerprint(self) -> object:
        return self.elf.contents_of(".note.gnu.build-id") or (self.elf.sections, self.containers)

    @property
    def is_bundled(self) -> bool:
        """Whether the library is a third party's, which auditwheel copied into the wheel."""
        return ".libs/" in self.path

    @property
    def machine(self) -> str:
        return HOST_MACHINES[self.elf.machine]

    @property
    def uses_torch(self) -> bool:
        return any(name.startswith(("libtorch", "libc10")) for name in self.elf.dynamic.needed)


@dataclass(frozen=True, eq=False)
class Package:
    # The path that the user named, which is usually a wheel.
    source: Path
    root: Path
    # `files` gives the size of every file, and `present` names the files that are on disk.
    files: dict[str, int]
    present: tuple[str, ...]
    binaries: tuple[Binary, ...]
    name: str
    requires: tuple[Requirement, ...] = ()
    requires_python: str = ""
    tags: frozenset[Tag] = frozenset()

    @property
    def prefix(self) -> Path:
        """The prefix that holds the package's programs and data files, if it is installed."""
        return layout.prefix_of(self.root)

    @cached_property
    def machine(self) -> str:
        """The CPU architecture that most of the package's libraries are built for."""
        machines = [binary.machine for binary in self.binaries]
        return max(machines, key=machines.count, default="")

    @property
    def hash(self) -> str:
        """A digest that tells two builds apart without reading all their bytes again."""
        return digest(self.name, sorted(self.files.items()), [b.fingerprint for b in self.binaries])

    @cached_property
    def fits_this_python(self) -> bool:
        here = {(tag.interpreter, tag.abi) for tag in sys_tags()}
        return not self.tags or any((tag.interpreter, tag.abi) in here for tag in self.tags)

    @cached_property
    def top_level(self) -> tuple[str, ...]:
        """The top-level names that the package makes importable."""
        modules = {binary.path for binary in self.binaries if binary.module}
        modules |= {name for name in self.files if name.endswith(".py")}
        names = {name.split("/")[0] if "/" in name else name.split(".")[0] for name in modules}
        return tuple(sorted(filter(str.isidentifier, names)))


def install_wheel(path: Path, into: Path) -> Package:
    """Installs a wheel into the prefix `into`, as pip would on another machine."""
    package = _from_wheel(path, into, lambda name, head: True)
    layout.write_scripts(into, package.present)
    for binary in package.binaries:
        layout.cut_builders_paths(binary.elf, binary.file)
    return package


def with_files(package: Package, files: Mapping[str, Path]) -> Package:
    """Copies `files` into an installed package, each to the path that is its key."""
    for name, file in files.items():
        (package.root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, package.root / name)
    added = [binary for name in files if (binary := _binary(package.source, package.root, name))]
    for binary in added:
        layout.cut_builders_paths(binary.elf, binary.file)
    return replace(
        package,
        files=package.files | {name: file.stat().st_size for name, file in files.items()},
        present=tuple(sorted([*package.present, *files])),
        binaries=tuple(sorted([*package.binaries, *added], key=lambda each: each.path)),
    )


def open_package(path: Path, scratch: Path) -> Package:
    """Opens a wheel, a package's folder or a library, only to read it.

    From a wheel, only the files that will be read are unpacked into `scratch`.
    """
    if path.is_dir():
        return _from_folder(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name a wheel, a package's folder or a library.")
    with path.open("rb") as file:
        head = file.read(4)
    if path.suffix == ".whl" or head.startswith(b"PK"):
        return _from_wheel(path, scratch, _is_worth_reading)
    if head != MAGIC and not _LIBRARY_NAME.search(path.name):
        raise InputError(
            f"{path} is neither a wheel nor a library. For a source archive, unpack it and use "
            "kernelgate run."
        )
    file_path = path.resolve()
    files = {file_path.name: file_path.stat().st_size}
    return _package(path, file_path.parent, files, files, None)


def _is_worth_reading(name: str, head: bytes) -> bool:
    if name.endswith(".py"):
        return len(head) >= wheel.HEAD_BYTES // 4 or bool(_RUN_TIME_MARK.search(head))
    if _LIBRARY_NAME.search(name) or _METADATA.fullmatch(name):
        return True
    # An executable names its dynamic linker near its start, and a library does not.
    return head.startswith(MAGIC) and not re.search(rb"/lib(64)?/ld-linux", head[:4096])


def _from_wheel(path: Path, prefix: Path, keep: wheel.Keep) -> Package:
    into = prefix / layout.SITE
    files, present = wheel.unpack(path, into, keep)
    layout.link_data(prefix, present)
    described = [name for name in present if _METADATA.fullmatch(name)]
    if not described:
        raise InputError(f"{path} has no .dist-info folder, so it is no wheel. Name a wheel.")
    return _package(path, into, files, present, (into / described[0]).parent)


def _from_folder(source: Path) -> Package:
    """Reads an unpacked wheel, or one package of a site-packages with the `.libs` beside it."""
    folder = source.resolve()
    infos = sorted(folder.glob("*.dist-info"))
    if infos[1:]:
        raise InputError(f"{source} holds {len(infos)} packages. Name the folder of one of them.")
    root, folders = folder, [folder]
    if not infos:
        root, start = folder.parent, f"\n{folder.name}/".encode()
        records = sorted(root.glob("*.dist-info/RECORD"))
        infos = [record.parent for record in records if start in b"\n" + record.read_bytes()]
        folders.append(root / f"{infos[0].name.split('-')[0] if infos else folder.name}.libs")
    files: dict[str, int] = {}
    for parent, _, names in (step for each in folders for step in os.walk(each)):
        for file in (Path(parent, name) for name in names if not name.endswith(".pyc")):
            # A link to another of the package's files would count that library twice.
            if file.is_file() and not (file.is_symlink() and file.resolve().is_relative_to(folder)):
                files[str(file.relative_to(root))] = file.stat().st_size
        wheel.refuse_too_many(source, len(files))
    return _package(source, root, files, files, infos[0] if infos else None)


def is_torch(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) == "torch"


def parse_requirements(lines: Iterable[str]) -> tuple[Requirement, ...]:
    """Returns the requirements that apply to this environment when no extra is asked for.

    A line that cannot be parsed is skipped, as pip skips it.
    """
    requirements = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement, ValueError):
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                requirement.marker = None
                requirements.append(requirement)
    return tuple(requirements)


def _package(
    source: Path, root: Path, files: dict[str, int], present: Iterable[str], info: Path | None
) -> Package:
    def headers(name: str) -> email.message.Message:
        text = (
            (info / name).read_text("utf-8", "replace") if info and (info / name).is_file() else ""
        )
        return email.parser.HeaderParser().parsestr(text)

    metadata, present = headers("METADATA"), tuple(sorted(present))
    tags = [tag.strip() for tag in headers("WHEEL").get_all("Tag", [])]
    # Installers go by the file's name, which may have been changed since WHEEL was written.
    if source.suffix == ".whl" and source.stem.count("-") >= 4:
        tags = ["-".join(source.stem.split()[0].split("-")[-3:])]
    name = f"{metadata.get('Name', '')} {metadata.get('Version', '')}".strip()
    return Package(
        source=source,
        root=root,
        files=files,
        present=present,
        binaries=tuple(filter(None, (_binary(source, root, path) for path in present))),
        name=name or source.name,
        requires=parse_requirements(metadata.get_all("Requires-Dist", [])),
        requires_python=metadata.get("Requires-Python", ""),
        tags=frozenset(t for text in tags if _TAG.fullmatch(text) for t in parse_tag(text)),
    )


def _binary(source: Path, root: Path, path: str) -> Binary | None:
    """Returns the shared library at `path`, or None for a file that a program cannot load.

    Text, executables, object files and other devices' code all give None.
    """
    file, label = root / path, f"{path} in {source}" if source.name != path else str(source)
    with file.open("rb") as stream:
        head = stream.read(256)
    named_so = _LIBRARY_NAME.search(path)
    if not head.startswith(MAGIC + b"\x02\x01"):
        if named_so and not _POINTER.match(head) and not head.startswith(MAGIC + b"\x01"):
            raise CorruptError(label, "it is named as a library, but is no ELF file")
        return None
    elf = Elf(file, label)
    if not elf.is_library:
        if named_so and elf.type != 3:
            raise elf.corrupt("it is named as a library, but its header says that it is none")
        return None
    elf.verify_library()
    return Binary(path, file, elf, read_containers(elf))
