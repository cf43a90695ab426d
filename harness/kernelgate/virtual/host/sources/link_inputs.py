"""Finds the device code in the inputs of a device link: host objects, archives and libraries."""

from collections.abc import Iterator

from kernelgate.binary import archive
from kernelgate.binary.elf import HOST_MACHINES, MAGIC, Elf
from kernelgate.binary.fatbin import RELOCATABLE, read_containers


def device_code_in(data: bytes) -> Iterator[bytes]:
    """Yields the relocatable fatbins of a host object or an archive, and any other input itself."""
    if data.startswith(archive.MAGIC):
        for member in archive.members(data):
            if member.startswith(MAGIC):
                yield from device_code_in(member)
    elif data.startswith(MAGIC) and (elf := Elf(data)).machine in HOST_MACHINES:
        yield from relocatable_fatbins(elf)
    else:
        yield data


def relocatable_fatbins(elf: Elf) -> Iterator[bytes]:
    """Yields the fatbin of each file that was compiled with -rdc."""
    for container in read_containers(elf, RELOCATABLE):
        yield container.contents(elf)
