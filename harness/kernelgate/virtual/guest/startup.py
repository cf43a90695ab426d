"""Installs the hooks when run as `sitecustomize`, then runs any `sitecustomize` that it hides."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

if __name__ == "sitecustomize":
    if os.environ.get("KERNELGATE_SOCKET"):
        importlib.import_module("kernelgate_guest.hooks").install()
    _ours = [p for p in sys.path if os.path.isdir(os.path.join(p, "kernelgate_guest"))]
    _spec = importlib.machinery.PathFinder.find_spec(
        __name__, [p for p in sys.path if p not in _ours]
    )
    if _spec and _spec.loader:
        _hidden = sys.modules[__name__] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(_hidden)
