"""Runs a recipe's nvcc on the device code alone, with all output in a scratch folder."""

import logging
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kernelgate.binary.elf import Elf
from kernelgate.binary.ptx import image_of_ptx
from kernelgate.builder.wrapper import ptx
from kernelgate.builder.wrapper.command import Command
from kernelgate.cuda.targets import Image
from kernelgate.support.files import scratch_dir

_log = logging.getLogger(__name__)

# Matches the options that choose nvcc's last phase, or that have it write files of their own.
_PHASE_OR_FILE = re.compile(
    r"--?(c|compile|dc|device-c|cubin|fatbin|keep|save-temps|objtemp|objdir-as-tempdir)"
    r"|--?(keep-dir|odir|output-directory|time|fdevice-time-trace)(=.*)?"
)
_TAKES_A_PATH = re.compile(r"--?(keep-dir|odir|output-directory|time|fdevice-time-trace)")
# Matches the length and the prefix of a mangled name that holds a file's module id.
_HOLDS_MODULE_ID = re.compile(r"(?:_ZN|_ZZN|__nv_static_)(\d+)(_GLOBAL__N_|_INTERNAL|_)(?=_)")
_ENDS_IN_PROCESS_ID = re.compile(r"\w+_[0-9a-f]{8}_\d+")
_STEP_VARIABLES = ("CICC_PATH", "NVVMIR_LIBRARY_DIR", "LD_LIBRARY_PATH", "PATH")


class CompileError(Exception):
    """A recipe's command has failed. The message is the compiler's."""


class Products(NamedTuple):
    # The cubins, less the zeros at their ends.
    cubins: set[bytes]
    ptx: dict[Image | None, bytes]


def device_only(command: Command) -> Command:
    """Returns the command with a fatbin as its product, and with no file named to be written."""
    kept, options = [], iter(command.without_outputs().options)
    for option in options:
        if _TAKES_A_PATH.fullmatch(option[0]) and len(option) == 1:
            next(options, None)
        elif not _PHASE_OR_FILE.fullmatch(option[0]):
            kept.append(option)
    relocatable = ["-rdc=true"] if command.is_relocatable else []
    return replace(command, options=tuple(kept)).plus("-fatbin", *relocatable)


def unrepeatable_id(cubin: Elf) -> str:
    """Returns the module id in a cubin's names, if another compile would choose another one.

    nvcc makes a file's local names unique with the name of an external symbol. For a file that has
    none, it takes its own process id.
    """
    names = cubin.symbol_names()
    for found in _HOLDS_MODULE_ID.finditer(names):
        start = found.end() if found[2] == "_" else found.start(2)
        module_id = names[found.end() : start + int(found[1])]
        if _ENDS_IN_PROCESS_ID.fullmatch(module_id):
            return module_id
    return ""


def compile_in(folder: Path, command: Command, module_id: str) -> Products:
    """Runs the command in `folder`. A `module_id` replaces the one that nvcc would choose."""
    with scratch_dir() as scratch:
        words = ptx.keeping(command, scratch).plus("-o", str(scratch / "code.fatbin")).words
        _log.info("A recipe is run in %s: %s", folder, shlex.join(words))
        if module_id:
            steps = _run([*words, "--dryrun"], folder)
            words = ["sh", "-ec", _script(steps, module_id)]
        _run(words, folder)
        texts = map(Path.read_bytes, scratch.glob("*.ptx"))
        cubins = {file.read_bytes().rstrip(b"\0") for file in scratch.glob("*.cubin")}
        return Products(cubins, {image_of_ptx(text): text for text in texts})


def _script(dry_run: str, module_id: str) -> str:
    """Returns nvcc's own steps, changed to read the module id from its file and not to write it."""
    lines = []
    for step in re.findall(r"^#\$ (.*)", dry_run, re.M):
        name, _, value = step.partition("=")
        if name in _STEP_VARIABLES:
            lines.append(f"export {name}={shlex.quote(value)}")
        elif not name.isidentifier() and not step.startswith("rm "):
            if file := re.search(r'--module_id_file_name ("[^"]*")', step):
                lines.append(f"printf %s {module_id} > {file[1]}")
            lines.append(step.replace(" --gen_module_id_file", ""))
    return "\n".join(lines)


def _run(words: list[str], folder: Path) -> str:
    try:
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CompileError(f"{error.filename}: {error.strerror}") from error
    if done.returncode:
        cause = re.search(".*(error|fatal).*", done.stderr)
        raise CompileError(cause[0] if cause else f"status {done.returncode}")
    return done.stderr
