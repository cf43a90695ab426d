"""Makes a Python treat the folders that lie ahead of its packages as installed.

That Python may be another one than ours, from 3.9 on. This then runs the `sitecustomize` that it
has hidden, if any.
"""

import importlib.machinery
import importlib.util
import os
import site
import sys


def _read_pth_files(folder: str) -> None:
    """What they add comes right after their folder, and so ahead of the environment's own."""
    known = len(sys.path)
    site.addsitedir(folder)
    added, sys.path[known:] = sys.path[known:], []
    after = sys.path.index(folder) + 1
    sys.path[after:after] = added


def _start() -> None:
    if (prefix := os.environ.get("KERNELGATE_PREFIX")) and sys.prefix == os.environ.get(
        "KERNELGATE_REAL_PREFIX"
    ):
        sys.prefix = sys.exec_prefix = prefix
        # A .pth file may have imported it, and it keeps the prefix that it saw.
        sys.modules.pop("sysconfig", None)
    for folder in os.environ.get("KERNELGATE_SITES", "").split(os.pathsep):
        if folder and folder in sys.path:
            _read_pth_files(folder)
    behind = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec(__name__, behind)
    if spec and spec.loader:
        hidden = sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)


if __name__ == "sitecustomize":
    _start()
