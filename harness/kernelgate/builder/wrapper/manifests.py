"""Finds a compile's cached object without the preprocessor, from the files that it last read.

A manifest lists the files that were read, and what lay in each folder where an #include could have
looked. If any of that differs, the preprocessor runs, and the object may still be in the cache.
"""

import json
import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.builder.wrapper import objects
from kernelgate.builder.wrapper.command import SEARCH_VARIABLES, Command
from kernelgate.support.cache import changed_since, stamp, why_missing
from kernelgate.support.files import digest, load, walk

_log = logging.getLogger(__name__)

# Matches `__has_include(MACRO)`, where only the preprocessor knows which file is meant.
_TESTS_A_MACRO = re.compile(rb"__has_include\w*\s*\(\s*\w")


@dataclass(frozen=True)
class Compiled:
    """The result of a compile. `Invocation.ptx` and `Invocation.host_only` explain those fields."""

    key: str
    dependencies: list[str]
    has_ptx: bool = False
    host_only: str = ""


class Manifest:
    def __init__(self, command: Command, how: object, cache: Path, workspace: str) -> None:
        """Locates the manifest of `command`.

        `how` holds everything else that decides the object, beyond the command and its files.
        """
        self._command, self._workspace = command, workspace
        words = [*command.without_outputs().words[1:], os.getcwd()]
        temporary = re.findall(rf"{re.escape(workspace)}/tmp/[\w.-]+", " ".join(words))
        # The temporary folders and the workspace have different names in each build.
        self._places = [*dict.fromkeys(temporary), workspace]
        variables = [os.getenv(name) for name in SEARCH_VARIABLES]
        self._inputs = {
            "the compiler": objects.compilers_of(command, workspace),
            "the command line": self._portable(json.dumps([words, variables])),
            "the source file": _state(command.sources[0], ()),
            "the archs or the kind of build": how,
        }
        self._entry = cache / f"{digest(self._inputs)}.manifest"
        self._subject = f"{self._portable(os.path.abspath(command.sources[0]))} {how}"

    def _portable(self, text: str) -> str:
        for number, place in enumerate(self._places):
            text = text.replace(json.dumps(place)[1:-1], f"\0{number}\0")
        return text

    def _local(self, text: str) -> str:
        return re.sub(r"\0(\d+)\0", lambda m: json.dumps(self._places[int(m[1])])[1:-1], text)

    def recall(self) -> Compiled | None:
        if (data := load(self._entry)) is None:
            if not self._entry.exists():
                _log.info("%s", why_missing(self._subject, self._inputs))
            return None
        compiled, listed, watched = json.loads(self._local(data.decode()))
        names = set(listed)
        for path, stamped, state in watched:
            if stamp(path) != stamped and _state(path, names) != state:
                _log.info("%s changed", path)
                return None
        return Compiled(**compiled)

    def remember(self, compiled: Compiled, since: int) -> None:
        """Stores the manifest of a finished compile.

        Nothing is stored if an input was saved after `since`, or if a file of the project gives
        `__has_include` a macro.
        """
        command, workspace = self._command, self._workspace
        files = [os.path.join(os.getcwd(), name) for name in compiled.dependencies]
        tested, states = [], {}
        for file in files:
            text = _read(file)
            states[file] = objects.text_digest(text)
            if file.startswith(workspace) and _TESTS_A_MACRO.search(text):
                return
            tested += objects.named_in(text)
        files += objects.unlisted(command, compiled.dependencies, workspace)
        names = {part for name in (*files, *tested) for part in name.split("/")}
        folders = self._folders(files, names)
        states |= {path: _state(path, names) for path in {*files, *folders} - states.keys()}
        watched = [(path, stamp(path), state) for path, state in states.items()]
        outside = [folder for folder in folders if not folder.startswith(workspace)]
        if not changed_since([*files, *outside], since):
            whole = json.dumps([vars(compiled), sorted(names), watched])
            objects.keep(self._entry, self._portable(whole).encode())

    def _folders(self, files: Sequence[str], names: Collection[str]) -> list[str]:
        """Returns the folders in which an #include of this compile could have looked.

        `#include "cute/tile.h"` looks into the `cute` of each searched folder, and `#include
        "../tile.h"` into its parent.
        """
        given = {*self._command.searched_folders, *map(os.path.dirname, files)}
        roots = set(map(os.path.abspath, given))
        tree = f"{self._workspace}/tree"
        above = {str(up) for root in roots if root.startswith(tree) for up in Path(root).parents}
        roots |= {folder for folder in above if folder.startswith(tree)}
        return [*roots, *(folder for folder, _ in walk(sorted(roots), names.__contains__))]


def _read(path: str) -> bytes:
    """Reads a file without pathlib, whose overhead exceeds the reading of a thousand headers."""
    with open(path, "rb") as file:
        return file.read()


def _state(path: str, names: Collection[str]) -> str:
    """Returns a digest of a file's contents, or of which of `names` a folder holds."""
    try:
        if os.path.isdir(path):
            return digest(sorted(name for name in os.listdir(path) if name in names))
        return objects.text_digest(_read(path))
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        _log.debug("%s counts as missing: %s", path, error.strerror)
        return ""
