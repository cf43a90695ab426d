"""Finds the relocatable device code that a device link has taken."""

import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelgate.binary import archive
from kernelgate.binary.elf import MAGIC, Elf
from kernelgate.binary.fatbin import RELOCATABLE, read_containers

_THIN_ARCHIVE = b"!<thin>\n"
_REGISTERED = re.compile(rb"DEFINE_REGISTER_FUNC\((\w+)\)")


def relocatable_objects(files: Iterable[Path]) -> list[Elf]:
    """Returns the objects with relocatable device code among `files`, and in their archives."""
    found = (each for file in files for each in _objects_in(file))
    return [elf for elf in found if elf.find(RELOCATABLE)]


def _objects_in(file: Path) -> Iterator[Elf]:
    data = file.read_bytes()
    if data.startswith(_THIN_ARCHIVE):
        names = subprocess.run(["ar", "t", file], capture_output=True, text=True, check=True).stdout
        yield from (each for name in names.splitlines() for each in _objects_in(Path(name)))
    elif RELOCATABLE.encode() in data:
        members = archive.members(data) if data.startswith(archive.MAGIC) else [data]
        yield from (Elf(each, str(file)) for each in members if each.startswith(MAGIC))


def taken(objects: Iterable[Elf], intermediates: Path) -> list[str]:
    """Returns the fingerprints of the fatbins that a link has taken from `objects`.

    Of an archive, a link takes only the members that it needs. nvcc lists their module ids among
    its `intermediates`, unless the link's output has no host code.
    """
    lists = [file.read_bytes() for file in intermediates.glob("*.reg.c")]
    wanted = {name for text in lists for name in _REGISTERED.findall(text)}
    return [
        container.fingerprint(elf)
        for elf in objects
        if not lists or wanted.intersection(elf.contents_of("__nv_module_id").split(b"\0"))
        for container in read_containers(elf, RELOCATABLE)
    ]
