"""Under --fast, precompiles the torch header that a C++ file includes first.

GCC can precompile a header, and nvcc's front end cannot. Precompiling takes longer than one parse
and needs half a gigabyte, so a header is precompiled only for the second compile that would use it,
and few are kept.
"""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from kernelgate.builder.wrapper import objects
from kernelgate.builder.wrapper.command import Command
from kernelgate.support.cache import changed_since
from kernelgate.support.files import cache_dir, digest, locked, replacing, write_text

# Matches a torch #include with only comments before it, which thus means the same in every file.
_FIRST = re.compile(
    rb"(?:\s|//[^\\\n]*\n|/\*.*?\*/)*+#\s*include\s*<((?:torch|ATen|c10)/[\w/.]+)>", re.S
)
_MAX_KEPT = 3


def with_precompiled(command: Command, workspace: str, since: int) -> Command:
    """Returns `command` with a precompiled header added, or unchanged if there is none to use.

    GCC itself ignores a precompiled header that does not fit the compile.
    """
    source = command.sources[0]
    first = _FIRST.match(Path(source).read_bytes())
    if not first or source.endswith(".c") or any("-include" in word for word in command.words):
        return command
    text = f"#include <{first[1].decode()}>\n"
    parse = command.for_header(str(_header(digest(text), text)))
    read = objects.list_dependencies(parse)
    if not read or any(os.path.abspath(name).startswith(workspace) for name in read):
        return command
    key = objects.object_key(parse, read, workspace)
    is_new = not cache_dir("headers").joinpath(f"{key}.h").exists()
    header = _header(key, text)
    if is_new:
        return command
    made = header.with_suffix(".h.gch")
    with locked(header), contextlib.suppress(OSError, subprocess.CalledProcessError):
        if not made.exists():
            _prune()
            with replacing(made) as partial:
                subprocess.run([*parse.words, "-o", partial], check=True, capture_output=True)
                if changed_since(read[1:], since):
                    partial.unlink()
        os.utime(made)
    return command.plus("-include", str(header))


def _header(name: str, text: str) -> Path:
    file = cache_dir("headers") / f"{name}.h"
    if not file.exists() or file.read_bytes() != text.encode():
        write_text(file, text)
    return file


def _prune() -> None:
    kept = sorted(cache_dir("headers").glob("*.gch"), key=os.path.getmtime, reverse=True)
    for file in kept[_MAX_KEPT - 1 :]:
        file.unlink(missing_ok=True)
