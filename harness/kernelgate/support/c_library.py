"""Builds one of kernelgate's own C libraries on first use, and keeps it."""

import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest

# A newer compiler has new warnings, so only the tests turn warnings into errors.
STRICT_C = ("-std=gnu11", "-fPIC", "-Wall", "-Wextra")


def c_library(
    name: str,
    sources: Sequence[Path],
    made: Mapping[str, str],
    flags: Sequence[str],
    libraries: Sequence[str],
    processor: object = None,
) -> Path:
    """Returns the path of the library `name`, and compiles the library unless it is cached.

    `sources` includes the headers, and `made` maps the names of generated files to their text. Pass
    `processor` if the flags tie the library to this machine's processor.
    """
    texts = [file.read_bytes() for file in sources]
    machine = os.environ.get("CC", ""), platform.machine(), platform.libc_ver(), processor

    def fill(folder: Path) -> None:
        headers = sorted({f"-I{file.parent}" for file in sources if file.suffix == ".h"})
        inputs = [
            str(file) for file in (*sources, *map(Path, made)) if file.suffix in (".c", ".ld")
        ]
        run_compiler([*flags, *headers, *inputs, *libraries, "-o", str(folder / name)], made)

    key = digest(name, texts, made, flags, libraries, machine)
    return kept_folder(cache_dir("virtual") / key, fill) / name


def run_compiler(arguments: Sequence[str], made: Mapping[str, str | bytes]) -> None:
    """Runs the C compiler in a temporary folder that holds the generated files in `made`."""
    command = [*_compiler(), *arguments]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in made.items():
            Path(folder, name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = re.search(r".*\berror: .*", done.stderr)
        raise CannotCheckError(
            f"The virtual GPU does not compile ({cause[0] if cause else done.stderr.strip()}). "
            "Name a working GCC or Clang in CC, with the C library's headers installed."
        )


def _compiler() -> list[str]:
    for words in (shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]):
        if words and (program := shutil.which(words[0])):
            return [os.path.abspath(program), *words[1:]]
    raise CannotCheckError(
        "The virtual GPU needs a C compiler. Install one (apt install gcc), or name it in CC."
    )
