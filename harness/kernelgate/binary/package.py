"""A wheel as it lies installed: its metadata and its libraries."""

import contextlib
import email.message
import email.parser
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag, parse_tag, sys_tags

from kernelgate.binary import wheel
from kernelgate.binary.elf import HOST_MACHINES, MAGIC, Elf
from kernelgate.binary.fatbin import Container, read_containers
from kernelgate.errors import CorruptError, InputError

_LIBRARY_NAME = re.compile(r"\.so(\.\d+)*$")
# A symbolic link that a zip tool stored as text, or a linker script.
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
        """The name that Python imports it by, if it is an extension module."""
        *folders, name = self.path.split("/")
        stem = name.split(".")[0]
        return ".".join([*folders, stem]) if f"PyInit_{stem}" in self.elf.exports else ""

    @property
    def machine(self) -> str:
        return HOST_MACHINES[self.elf.machine]

    @property
    def uses_torch(self) -> bool:
        return any(name.startswith(("libtorch", "libc10")) for name in self.elf.dynamic.needed)


@dataclass(frozen=True, eq=False)
class Package:
    # What the user named: the wheel, as a rule.
    source: Path
    root: Path
    files: dict[str, int]
    binaries: tuple[Binary, ...]
    name: str
    requires: tuple[Requirement, ...] = ()
    requires_python: str = ""
    tags: frozenset[Tag] = frozenset()

    @cached_property
    def machine(self) -> str:
        """The CPU that most of its libraries are for."""
        machines = [binary.machine for binary in self.binaries]
        return max(machines, key=machines.count, default="")

    @cached_property
    def fits_this_python(self) -> bool:
        here = {(tag.interpreter, tag.abi) for tag in sys_tags()}
        return not self.tags or any((tag.interpreter, tag.abi) in here for tag in self.tags)

    @cached_property
    def top_level(self) -> tuple[str, ...]:
        """The names that it makes importable."""
        modules = {binary.path for binary in self.binaries if binary.module}
        modules |= {name for name in self.files if name.endswith(".py")}
        names = {name.split("/")[0] if "/" in name else name.split(".")[0] for name in modules}
        return tuple(sorted(filter(str.isidentifier, names)))


def install_wheel(path: Path, into: Path) -> Package:
    if not path.is_file():
        raise InputError(f"The wheel {path} does not exist. Check the path.")
    files = wheel.unpack(path, into)
    folders = [name for name in files if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if not folders:
        raise InputError(f"{path} has no .dist-info folder, so it is no wheel. Name a wheel.")
    return _package(path, into, files, (into / folders[0]).parent)


def parse_requirements(lines: Iterable[str]) -> tuple[Requirement, ...]:
    """Those that apply here, without extras. pip too passes over any that it cannot parse."""
    requirements = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement, ValueError):
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                requirement.marker = None
                requirements.append(requirement)
    return tuple(requirements)


def _package(source: Path, root: Path, files: dict[str, int], info: Path) -> Package:
    def headers(name: str) -> email.message.Message:
        text = (info / name).read_text("utf-8", "replace") if (info / name).is_file() else ""
        return email.parser.HeaderParser().parsestr(text)

    metadata = headers("METADATA")
    tags = [tag.strip() for tag in headers("WHEEL").get_all("Tag", []) if tag.count("-") == 2]
    name = f"{metadata.get('Name', '')} {metadata.get('Version', '')}".strip()
    return Package(
        source=source,
        root=root,
        files=files,
        binaries=tuple(filter(None, (_binary(source, root, path) for path in sorted(files)))),
        name=name or source.name,
        requires=parse_requirements(metadata.get_all("Requires-Dist", [])),
        requires_python=metadata.get("Requires-Python", ""),
        tags=frozenset(tag for text in tags for tag in parse_tag(text)),
    )


def _binary(source: Path, root: Path, path: str) -> Binary | None:
    """None for all that a program cannot load: text, executables, objects, other devices' code."""
    file, label = root / path, f"{path} in {source}"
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
