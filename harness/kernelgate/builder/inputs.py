"""Finds a build's inputs outside its copy of the sources. A change to one prevents reuse."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice

from kernelgate.builder.sources import Sources
from kernelgate.builder.wrapper.main import Invocation
from kernelgate.support.files import cache_dir, walk

# Comparing more files than this takes longer than reusing the build saves.
_MAX_INPUTS = 100_000


def outside_inputs(
    sources: Sources, invocations: Sequence[Invocation], read_by_python: Iterable[str]
) -> set[str] | None:
    """Returns the outside files that a build read, and the folders where a new file could hide one.

    Returns None if there are too many to compare.
    """
    ours = f"{cache_dir()}/"
    read = {name for each in invocations for name in each.outside}
    headers = {*read, *(name for each in invocations for name in each.inputs)}
    parts = {part for folder in set(map(os.path.dirname, headers)) for part in folder.split("/")}
    searched = {name if os.path.isdir(name) else os.path.dirname(name) for name in read}
    searched = {name for name in searched if not name.startswith(ours)}
    # `#include "cute/tile.h"` looks into the `cute` of every folder that is searched.
    folders = (folder for folder, _ in walk(searched, parts.__contains__))
    links = [sources.root / name for name in sources.files if (sources.root / name).is_dir()]
    linked = [
        str(link.resolve()) for link in links if not link.resolve().is_relative_to(sources.root)
    ]
    behind_links = (
        os.path.join(folder, name)
        for folder, files in walk(linked, lambda name: name not in (".git", "__pycache__"))
        for name in (".", *files)
    )
    found = [list(islice(each, _MAX_INPUTS)) for each in (folders, behind_links)]
    if any(len(each) == _MAX_INPUTS for each in found):
        return None
    return read.union(*found, (name for name in read_by_python if not name.startswith(ours)))
