"""Makes Python treat the overlays, which come before its own packages, as installed.

The interpreter may be another than kernelgate's, from Python 3.9 on. This module ends by running
the `sitecustomize` that it shadows, if there is one.
"""

import importlib.machinery
import importlib.util
import os
import site
import sys


def _read_pth_files(folder: str) -> None:
    """Adds the paths in `folder`'s .pth files to `sys.path`, right after `folder`.

    The paths thus come before the environment's own packages.
    """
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
        # A .pth file may have imported sysconfig, which keeps the prefix that it first saw.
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
