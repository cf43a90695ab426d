"""The result of a build: its wheel, its output and its compiler invocations."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import RELOCATABLE, read_containers
from kernelgate.binary.package import Binary
from kernelgate.builder.sources import Sources
from kernelgate.builder.wrapper import ptx
from kernelgate.builder.wrapper.main import Invocation
from kernelgate.errors import CorruptError

_log = logging.getLogger(__name__)

# A cached object may have been compiled in another workspace, and then has that workspace's paths.
_TREE = re.compile(r"[^\s'\"(]*/work/[0-9a-f]{24}/\w+/tree/")


def relinked_in(workspace: Path) -> Path:
    return workspace / "records" / "relinked"


@dataclass(frozen=True)
class Build:
    sources: Sources
    tree: Path
    wheel: Path | None
    # The build's exit status, or None after a timeout.
    status: int | None
    output: str
    invocations: list[Invocation]
    # The files compiled by an nvcc that was called by its own path, bypassing the compiler wrapper.
    unseen: list[str]
    # Build requirement -> why it could not be installed.
    not_installed: dict[str, str]
    # Whether the build was asked to leave out device code.
    fast: bool = False
    # Whether the build makes one wheel for all targets.
    release: bool = False
    # Whether this is the last run's build, reused because nothing has changed.
    reused: bool = False

    @property
    def relinked(self) -> Path:
        """The store of the binaries that were linked again, with the shared CUDA runtime."""
        return relinked_in(self.tree.parent)

    def display(self, text: str) -> str:
        """Returns `text` with the workspace's paths made relative to the project's folder."""
        inside = self.sources.project.relative_to(self.sources.root)
        if inside.parts:
            text = re.sub(_TREE.pattern + re.escape(f"{inside}/"), "", text)
        return _TREE.sub("../" * len(inside.parts), text)

    @cached_property
    def compiled(self) -> list[str]:
        """The project's files that were compiled, or that a compiled file included."""
        names = [name for each in self.invocations for name in (*each.sources, *each.inputs)]
        shown = {self.display(name) for name in [*names, *self.unseen]}
        return sorted(name for name in shown if not os.path.isabs(name))

    @cached_property
    def outputs(self) -> list[tuple[Invocation, Elf]]:
        """The ELF file that each compile or nvcc link wrote, paired with its invocation."""
        found = []
        for invocation in self.invocations:
            try:
                if invocation.copy:
                    found.append((invocation, Elf(Path(invocation.copy))))
            except CorruptError:
                # nvcc also writes PTX, fatbins and archives.
                _log.debug("%s is no ELF file, and is not read", self.display(invocation.output))
        return found

    @cached_property
    def _by_fingerprint(self) -> dict[str, Invocation]:
        return {
            container.fingerprint(elf): invocation
            for invocation, elf in reversed(self.outputs)
            if invocation.nvcc
            for container in read_containers(elf)
        }

    def compile_of(self, fingerprint: str) -> Invocation | None:
        """Returns the nvcc command that made the device code with this fingerprint."""
        return self._by_fingerprint.get(fingerprint)

    @cached_property
    def _archives(self) -> dict[str, str]:
        """The PTX archive of each compiled file, by the fingerprint of its device code."""
        of_objects = {
            container.fingerprint(elf): invocation.ptx
            for invocation, elf in self.outputs
            if invocation.ptx
            for container in (*read_containers(elf), *read_containers(elf, RELOCATABLE))
        }
        return {k: v for each in self.invocations for k, v in each.archives.items()} | of_objects

    def ptx_of(self, fingerprint: str, with_lines: bool = False) -> list[bytes]:
        """Returns the PTX of the device code with this fingerprint.

        For the result of a device link, that is the PTX of all the objects that the link took.
        Under --fast, this call compiles the PTX.
        """
        links = (each.device_links.get(fingerprint) for each in self.invocations)
        parts = next(filter(None, links), [fingerprint])
        archives = filter(None, map(self._archives.get, parts))
        return [text for archive in archives for text in ptx.read(Path(archive), with_lines)]

    def all_ptx(self) -> Iterator[bytes]:
        """Yields the PTX of every compiled file.

        A release build yields nothing, because its PTX includes that of other targets.
        """
        done = [each for each in self.invocations if not each.status]
        kept = (name for each in done for name in (each.ptx, *each.archives.values()) if name)
        return (text for archive in kept if not self.release for text in ptx.read(Path(archive)))

    def origins_of(self, binary: Binary) -> dict[int, Invocation]:
        """Maps the offset of each fatbin container in `binary` to the compile that made it."""
        known = self._by_fingerprint
        prints = {c.offset: c.fingerprint(binary.elf) for c in binary.containers}
        return {offset: known[each] for offset, each in prints.items() if each in known}
