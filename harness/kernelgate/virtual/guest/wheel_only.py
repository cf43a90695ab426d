"""Keeps the sources, or an installed or editable copy, from filling in for the built wheel."""

from __future__ import annotations

import importlib.machinery
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

_TESTS = re.compile(r"\.(tests?|conftest|test_\w+|\w+_test)(\.|$)")
# The top-level names of the wheel under test, if there is one, and the folder that it lies in.
_names, _, SITE = os.environ.get("KERNELGATE_WHEEL", "").partition(":")
NAMES = _names.split(",") if _names else []


class OnlyTheWheel:
    def __init__(self, site: str, names: Sequence[str]) -> None:
        self._site, self._names = site, names

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> Any:
        if name.partition(".")[0] not in self._names:
            return None
        # pytest's importlib mode names a folder of the sources, for tests that lie in the package.
        parent = name.rpartition(".")[0]
        if parent and path is not getattr(sys.modules.get(parent), "__path__", None):
            return None
        # A package that spans several folders may list the sources before the wheel.
        folders = sorted(path or [self._site], key=lambda each: not each.startswith(self._site))
        if _TESTS.search(name):
            # Tests that lie inside the package come from the sources, where pytest has found them.
            parents = name.split(".")[:-1]
            folders = [*(os.path.join(each, *parents) for each in sys.path), *folders]
        spec = importlib.machinery.PathFinder.find_spec(name, folders)
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        # A namespace package may be shared with other distributions.
        return spec if spec.origin else None
