"""Keeps the sources, or an installed or editable copy, from filling in for the built wheel."""

from __future__ import annotations

import importlib.machinery
from collections.abc import Sequence
from typing import Any


class OnlyTheWheel:
    def __init__(self, site: str, names: Sequence[str]) -> None:
        self._site, self._names = site, names

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> Any:
        if name.partition(".")[0] not in self._names:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path or [self._site])
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        # A namespace package may be shared with other distributions.
        return spec if spec.origin else None
