"""Writes out the relinked copy of a binary that a process is about to run.

Usage: fetch-relinked STORE BINARY COPY. No COPY is written if the binary has none.
"""

import os
import sys
from pathlib import Path

from kernelgate.builder.relinking import store
from kernelgate.support.files import replacing


def main() -> int:
    folder, own, copy = map(Path, sys.argv[1:])
    if data := store.fetch(folder, own, os.fsencode(own.parent).decode("latin-1")):
        copy.parent.mkdir(exist_ok=True)
        with replacing(copy) as partial:
            partial.write_bytes(data)
            partial.chmod(0o755)
    return 0
