"""Under --fast, precompiles the torch header that a C++ file includes first.

GCC can precompile a header, and nvcc's front end cannot. Precompiling takes longer than one parse
and needs half a gigabyte, so a header is precompiled only for the second compile that would use it.
"""

import logging
import os
import re
import subprocess
from pathlib import Path

from kernelgate.builder.wrapper import objects
from kernelgate.builder.wrapper.command import Command
from kernelgate.builder.wrapper.fast import first_error
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import changed_since, kept_folder
from kernelgate.support.files import cache_dir, digest

_log = logging.getLogger(__name__)

# Matches a torch #include with only comments before it, which thus means the same in every file.
_FIRST = re.compile(
    rb"(?:\s|//[^\\\n]*\n|/\*.*?\*/)*+#\s*include\s*<((?:torch|ATen|c10)/[\w/.]+)>", re.S
)
_HEADER = "first.h"


def with_precompiled(command: Command, workspace: str, since: int) -> Command:
    """Returns `command` with a precompiled header added, or unchanged if there is none to use.

    GCC itself ignores a precompiled header that does not fit the compile.
    """
    source = command.sources[0]
    first = _FIRST.match(Path(source).read_bytes())
    if not first or source.endswith(".c") or any("-include" in word for word in command.words):
        return command
    name = first[1].decode()

    def write_header(folder: Path) -> None:
        (folder / _HEADER).write_text(f"#include <{name}>\n")

    bare = kept_folder(cache_dir("headers") / digest(name), write_header, f"a header for {name}")
    parse = command.for_header(str(bare / _HEADER))
    read = objects.list_dependencies(parse)
    if not read or any(os.path.abspath(file).startswith(workspace) for file in read):
        return command
    folder = cache_dir("headers") / objects.object_key(parse, read, workspace)
    if not (asked := folder.with_suffix(".asked")).exists():
        asked.touch()
        return command

    def precompile(folder: Path) -> None:
        write_header(folder)
        words = [*parse.words, "-o", str(folder / f"{_HEADER}.gch")]
        done = subprocess.run(words, capture_output=True)
        if done.returncode:
            raise CannotCheckError(first_error(done.stderr))
        if changed_since(read[1:], since):
            raise CannotCheckError("one of its files was saved meanwhile")

    try:
        kept_folder(folder, precompile, f"the precompiled {name}")
    except (CannotCheckError, OSError) as error:
        _log.info("%s is not precompiled: %s", name, error)
        return command
    return command.plus("-include", str(folder / _HEADER))
