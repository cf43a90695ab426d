"""Keeps the PTX of each .cu file in a zip archive beside its object.

A full build keeps the PTX that nvcc made on the way. A --fast build keeps the preprocessed source
and the step of `nvcc --dryrun` that turns it into PTX, to be run if one of the file's kernels is
launched. A full build with no -lineinfo keeps the source and the step too, to be run if a finding
needs its source line.
"""

import base64
import hashlib
import logging
import os
import re
import shlex
import subprocess
import tempfile
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from kernelgate.builder.wrapper import fast, objects
from kernelgate.builder.wrapper.command import Command
from kernelgate.errors import CannotCheckError
from kernelgate.support import activity, disk
from kernelgate.support.files import cache_dir, digest, file_digest, locked

_log = logging.getLogger(__name__)

_STEP = "make-ptx.sh"
# This member of an archive makes the fatbin of the PTX.
_ASSEMBLY = "make-fatbin.sh"
# This member of an archive holds the folder in which nvcc ran.
_FOLDER = "folder"
_LINE_FLAGS = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}
_STEP_VARIABLES = ("CICC_PATH", "NVVMIR_LIBRARY_DIR", "LD_LIBRARY_PATH")


def jit_entry(fingerprint: str) -> Path:
    """Returns where the cache has the archive of device code that a program compiled as it ran."""
    return cache_dir("objects") / f"{fingerprint}.jit.zip"


def deferring(command: Command) -> Command:
    """Returns `command` with the flags for a compile whose PTX is made later."""
    return command.plus(fast.SYNTAX_ONLY, "-lineinfo")


def is_deferring(command: Command) -> bool:
    return fast.SYNTAX_ONLY in command.words and not _lacks_lines(command)


def identify(command: Command, fatbin: Path) -> bool:
    """Makes the fatbin of a deferring compile unlike that of any other, also in its object.

    The fatbin has no code, and so is the same for every compile of one file. It does hold the
    file's name, which a digest replaces. Returns False if the name is not there.
    """
    name, output = os.fsencode(command.sources[0]), Path(command.output)
    before, code = fatbin.read_bytes(), output.read_bytes()
    if name not in before or before not in code:
        return False
    texts = map(file_digest, sorted(fatbin.parent.glob("*.cpp1.ii")))
    inputs = digest(command.without_outputs().words, *texts).encode()
    mark = base64.b85encode(hashlib.shake_128(inputs).digest(len(name)))[: len(name)]
    fatbin.write_bytes(after := before.replace(name, mark, 1))
    output.write_bytes(code.replace(before, after))
    return True


def keeping(command: Command, folder: Path) -> Command:
    return command.without_keeping().plus("--keep", f"--keep-dir={folder}")


def pack(folder: Path, archive: Path, command: Command | None) -> bool:
    """Packs the PTX in `folder`, or what is needed to make that PTX, into `archive`.

    `command` is the compile of one file, whose intermediate files are in the folder. Returns False
    if the compile has deferred its PTX and no step to make the PTX was found.
    """
    is_deferred = bool(command and fast.SYNTAX_ONLY in command.words)
    steps = _steps(command, folder) if command and (is_deferred or _lacks_lines(command)) else []
    script = _script(steps, "cicc", _STEP_VARIABLES)
    endings = [*([r"cpp1\.ii", "module_id"] if script else []), *([] if is_deferred else ["ptx"])]
    stem = re.escape(Path(command.device_sources[0]).stem) if command else ".*"
    wanted = re.compile(rf"{stem}(\.compute_\w+)?\.({'|'.join(endings)})")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for file in sorted(folder.iterdir()):
            if wanted.fullmatch(file.name):
                packed.write(file, file.name)
        if script:
            packed.writestr(_STEP, os.fsencode(script))
            packed.writestr(_ASSEMBLY, os.fsencode(_script(steps, "ptxas|fatbinary", ["PATH"])))
            packed.writestr(_FOLDER, os.getcwdb())
    return bool(script) or not is_deferred


def _lacks_lines(command: Command) -> bool:
    return _LINE_FLAGS.isdisjoint(command.words)


def _steps(command: Command, folder: Path) -> list[str]:
    lined = command.plus("-lineinfo") if _lacks_lines(command) else command
    steps = fast.dry_run(keeping(lined, folder), folder)
    return [step.replace(" --device-syntax-only", "").replace(f"{folder}/", "") for step in steps]


def _script(steps: list[str], programs: str, variables: Sequence[str]) -> str:
    """Returns a script of the steps whose program matches `programs`, or nothing if none does."""
    settings = dict(step.split("=", 1) for step in steps if re.match(r"\w+=", step))
    exports = [f"export {n}={shlex.quote(settings[n])}" for n in variables if n in settings]
    own = [step for step in steps if re.match(rf'(".*/)?({programs})"? ', step)]
    return "\n".join(["set -e", *exports, *own]) if own else ""


def read(archive: Path, with_lines: bool = False) -> list[bytes]:
    """Returns the PTX in `archive`. Making deferred PTX may take as long as a compile."""
    return list(_files(archive, with_lines).values())


def assembled(archive: Path) -> bytes | None:
    """Returns the fatbin of the PTX in `archive`, or None if ptxas refuses that PTX."""
    files = _files(archive, with_lines=False)
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive) as packed:
        for name, data in (files | {_ASSEMBLY: packed.read(_ASSEMBLY)}).items():
            Path(scratch, name).write_bytes(data)
        done = subprocess.run(["sh", _ASSEMBLY], cwd=scratch, capture_output=True)
        if done.returncode:
            _log.info("nvcc makes no fatbin of deferred PTX: %s", fast.first_error(done.stderr))
            return None
        return next(Path(scratch).glob("*.fatbin")).read_bytes()


def _files(archive: Path, with_lines: bool) -> dict[str, bytes]:
    try:
        return _read(archive, with_lines)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise CannotCheckError(
            f"The cache has a damaged file, {archive}: {error}. Delete the cache {cache_dir()}."
        ) from None


def _read(archive: Path, with_lines: bool) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as packed:
        kept = [name for name in packed.namelist() if name.endswith(".ptx")]
        if _STEP not in packed.namelist() or (kept and not with_lines):
            return {name: packed.read(name) for name in kept}
        entry = cache_dir("objects") / f"{file_digest(archive)}.ptx.zip"
        with tempfile.TemporaryDirectory() as scratch, locked(entry):
            made = Path(scratch, "made.zip")
            if not objects.fetch(entry, made):
                packed.extractall(scratch)
                start = time.monotonic()
                source = next(Path(scratch).glob("*.cpp1.ii"), archive).name.partition(".")[0]
                with activity.compiling(f"{source}.cu"):
                    _run_step(Path(scratch), is_deferred=not kept)
                _restore_paths(Path(scratch).resolve(), packed.read(_FOLDER))
                _log.info("nvcc made the PTX of %s in %.2f s", source, time.monotonic() - start)
                pack(Path(scratch), made, None)
                objects.keep(entry, made.read_bytes())
            return _files(made, with_lines=False)


def _restore_paths(scratch: Path, folder: bytes) -> None:
    """Makes each relative source path start from `folder` again, and not from `scratch`."""
    for file in scratch.glob("*.ptx"):
        file.write_bytes(file.read_bytes().replace(b'"%s/' % bytes(scratch), b'"%s/' % folder))


def _run_step(folder: Path, is_deferred: bool) -> None:
    done = subprocess.run(
        ["sh", _STEP], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if not done.returncode:
        return
    output = done.stderr + done.stdout
    if disk.explains(os.fsencode(output), [folder]):
        raise CannotCheckError(f"The disk ran full while nvcc made PTX in {folder}. {disk.REMEDY}")
    cause = re.search(".*error.*", output)
    said = cause[0] if cause else done.stderr.strip() or f"status {done.returncode}"
    if not is_deferred:
        raise CannotCheckError(
            f"nvcc failed to make a file's PTX again, with source lines: {said}. "
            "Check that the CUDA toolkit is whole, and has enough memory."
        )
    raise CannotCheckError(
        f"nvcc made no PTX of a file, since its device code does not compile: {said}. "
        "Build it in full, with no --fast and with KERNELGATE_JIT=full, to see all that nvcc says."
    )
