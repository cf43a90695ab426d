"""The folders of C include each other's headers in one direction."""

import re
from pathlib import Path

import pytest

from workshop import ROOT

PACKAGE = ROOT / "harness" / "kernelgate"
# A folder may include only from itself, and from the rows below its own.
LAYERS = {
    "emulator": [
        "sanitizer/rt/accesses",
        "sanitizer/rt",
        "sanitizer/rt/async_proxy sanitizer/rt/tensor_memory",
        "sanitizer/rt/races sanitizer/rt/taints",
        "sanitizer/rt/common",
        "runtime/matrices",
        "runtime/asynchronous",
        "runtime",
    ],
    "virtual/native": [
        "cudart nvml",
        "graphs",
        "driver cublas nccl compilers skips",
        "exec transfers",
        "peers",
        "memory",
        "protection",
        "streams tracer",
        "api",
        "link",
    ],
}
# These are the only pairs of folders in which the lower includes from the higher.
EXCEPTIONS = {
    "emulator": set(),
    "virtual/native": {
        # A capture saves the memory that its work overwrites.
        ("streams", "memory"),
        # A storage remembers the launch that copied uninitialised bytes to it.
        ("memory", "exec"),
    },
}
# The only header of the emulator that the virtual GPU may include.
PUBLIC_HEADER = "emulator.h"


def sources_of(tree):
    root = PACKAGE / tree
    return {file.relative_to(root): file.read_text() for file in root.rglob("*.[ch]")}


def upward(tree, sources):
    """Returns each pair of folders in which the first includes a header that it must not."""
    rows = {folder: row for row, names in enumerate(LAYERS[tree]) for folder in names.split()}
    assert set(rows) == {str(file.parent) for file in sources}
    # Every folder is on the include path, so a header is found by its name alone.
    headers = [file for file in sources if file.suffix == ".h"]
    folders = {file.name: str(file.parent) for file in headers}
    assert len(folders) == len(headers), "Two headers have one name."
    pairs = set()
    for file, text in sources.items():
        for bracket, path in re.findall(r'^\s*#\s*include\s*(["<])(.*?)[">]', text, re.M):
            name = Path(path).name if bracket == '"' else path
            if name in folders:
                pairs.add((str(file.parent), folders[name]))
            else:
                assert bracket == "<" or name == PUBLIC_HEADER, f"{file} includes {path}."
    return {(a, b) for a, b in pairs if a != b and rows[a] >= rows[b]}


@pytest.mark.parametrize("tree", LAYERS)
def test_each_folder_includes_only_from_below(tree):
    assert upward(tree, sources_of(tree)) == EXCEPTIONS[tree]


@pytest.mark.parametrize(
    "line",
    [
        '#include "state.h"',
        "#include <state.h>",
        '#  include "../sanitizer/rt/common/state.h"',
    ],
)
def test_an_include_from_above_is_seen_however_it_is_spelt(line):
    sources = sources_of("emulator") | {Path("runtime/more.c"): line}
    assert upward("emulator", sources) == {("runtime", "sanitizer/rt/common")}


def test_an_include_from_the_same_row_is_seen():
    sources = sources_of("virtual/native") | {Path("cublas/more.c"): '#include "ranks.h"'}
    assert ("cublas", "nccl") in upward("virtual/native", sources)


def test_the_virtual_gpu_may_not_include_the_emulators_insides():
    sources = sources_of("virtual/native") | {Path("exec/more.c"): '#include "workers.h"'}
    with pytest.raises(AssertionError, match=r"more\.c includes workers\.h"):
        upward("virtual/native", sources)
