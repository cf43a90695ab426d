"""Runs any nvcc command with `--keep`, and takes the PTX from its intermediate files.

A fingerprint is the SHA-256 of device code as a program hands it to the driver: a fatbin, a cubin
or a PTX text.
"""

import hashlib
import itertools
import logging
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.builder.wrapper import device_links, fast, ptx
from kernelgate.builder.wrapper.command import Command

_log = logging.getLogger(__name__)

# Runs a command, and returns whether it succeeded.
Run = Callable[[Command], bool]


@dataclass
class Kept:
    """What has been kept of nvcc's commands."""

    # The path of each archive is this one, with `.0.zip`, `.1.zip` and so on appended.
    prefix: Path
    # The PTX archive of each compiled file, by the fingerprint of its device code.
    archives: dict[str, Path] = field(default_factory=dict)
    # The fingerprints of the objects that a device link took, by the fingerprint of its result.
    device_links: dict[str, list[str]] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def run(self, command: Command, run: Run) -> bool:
        """Runs `command`, keeps its PTX, and returns whether it succeeded."""
        if not command.makes_device_code:
            return run(command)
        inputs = device_links.relocatable_objects(map(Path, command.link_inputs))
        if not inputs and not command.device_sources:
            return run(command)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            stems = [Path(source).stem for source in command.inputs_to_compile]
            if command.links and len(set(stems)) < len(stems):
                return self._run_apart(command, run, folder)
            is_made = run(ptx.keeping(command, folder))
            if command.keep_folder:
                for file in folder.iterdir():
                    shutil.copyfile(file, Path(command.keep_folder, file.name))
            if not is_made:
                return False
            if command.links:
                inputs += device_links.relocatable_objects(sorted(folder.glob("*.o")))
                self._note_link(command, device_links.taken(inputs, folder), folder)
            return all(self._pack(command, source, folder) for source in command.device_sources)

    def _run_apart(self, command: Command, run: Run, folder: Path) -> bool:
        """Compiles each source alone and then links, since `--keep` would mix up equal names."""
        made = {name: str(folder / f"{n}.o") for n, name in enumerate(command.inputs_to_compile)}
        steps = [command.for_source(*each) for each in made.items()]
        return all(self.run(step, run) for step in [*steps, command.with_objects(made)])

    def _note_link(self, command: Command, taken: list[str], folder: Path) -> None:
        lists = folder.glob("*.reg.c")
        fatbins = [folder / file.name.replace(".reg.c", ".fatbin") for file in lists]
        for file in [Path(command.output)] if command.bare_suffix else fatbins:
            if taken and file.is_file():
                self.device_links[_fingerprint(file)] = taken

    def _pack(self, command: Command, source: str, folder: Path) -> bool:
        stem, archive = Path(source).stem, Path(f"{self.prefix}.{next(self._numbers)}.zip")
        suffix = "" if command.links else command.bare_suffix
        code = Path(command.output_of(source)) if suffix else folder / f"{stem}.fatbin"
        if ptx.is_deferring(command) and not (code.is_file() and ptx.identify(command, code)):
            return False
        if code.is_file():
            self.archives[_fingerprint(code)] = archive
            if suffix == ".ptx" or source.endswith(".ptx"):
                shutil.copyfile(code if suffix == ".ptx" else source, folder / f"{stem}.ptx")
        alone = command.for_source(source, str(folder / f"{stem}{suffix or '.o'}"))
        if alone.makes_only_lto:
            alone = alone.with_ptx_for_lto()
            done = subprocess.run(ptx.keeping(alone, folder).words, capture_output=True)
            if done.returncode:
                _log.info("nvcc makes no PTX of %s: %s", source, fast.first_error(done.stderr))
                zipfile.ZipFile(archive, "w").close()
                return True
        return ptx.pack(folder, archive, alone)


def _fingerprint(file: Path) -> str:
    data = file.read_bytes()
    is_text = data.startswith(b"//")
    return hashlib.sha256(data.rstrip(b"\0") if is_text else data).hexdigest()
