"""Names the files of an installed wheel by the project's files that they are copies of."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kernelgate.binary.layout import SITE
from kernelgate.binary.package import Package
from kernelgate.builder.sources import Sources
from kernelgate.support.files import file_digest

# A JIT's cache may name a file of an earlier installation, whose folder was another.
_INSTALLED = re.compile(
    rf"(?:/[^\s'\"(]*)?/(?:work/[0-9a-f]{{24}}/\w+/site|tmp/[0-9a-f]{{24}}/\d+)/{re.escape(SITE)}/"
)


@dataclass(frozen=True)
class SourceNames:
    package: Package
    # The project's sources, or None if only the wheel is at hand.
    sources: Sources | None
    _known: dict[str, str] = field(default_factory=dict)

    def display(self, text: str) -> str:
        """Returns `text` with each installed file named by its source, or else as in the wheel."""
        roots = dict.fromkeys([os.path.realpath(self.package.root), str(self.package.root)])
        starts = "|".join([*(re.escape(f"{root}/") for root in roots), _INSTALLED.pattern])
        return re.sub(rf"(?:{starts})([\w./+-]*\w)?", lambda m: self.source_of(m[1] or ""), text)

    def source_of(self, name: str) -> str:
        """Returns the project's file of which the wheel's file `name` is a copy, or else `name`."""
        if name not in self._known:
            self._known[name] = self._search(os.path.normpath(name)) or name
        return self._known[name]

    def _search(self, name: str) -> str:
        installed, sources = self.package.root / name, self.sources
        alike = self._by_base_name.get(installed.name)
        if not (sources and alike and installed.is_file()):
            return ""
        content = file_digest(installed)
        copies = [
            sources.display(each)
            for each in alike
            if (sources.root / each).is_file() and file_digest(sources.root / each) == content
        ]

        def distance(copy: str) -> tuple[int, int]:
            pairs = zip(reversed(Path(copy).parts), reversed(Path(name).parts), strict=False)
            return -sum(ours == theirs for ours, theirs in pairs), len(copy)

        return min(copies, key=distance, default="")

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.sources.files if self.sources else ():
            names.setdefault(os.path.basename(name), []).append(name)
        return names
