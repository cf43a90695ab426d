"""Records a workspace's last good build, and decides how much of that build can be reused.

If nothing has changed, the whole build is reused. If CMake built it and only compiled files have
changed, the build folder stays, and CMake repeats the steps that depend on those files. Any other
change starts from a fresh copy.
"""

import shutil
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kernelgate.builder.sources import NATIVE_SUFFIXES, Contents
from kernelgate.builder.wrapper.main import Invocation, read_records
from kernelgate.support import cache
from kernelgate.support.files import file_digest

NOTE = "build.json"


@dataclass(frozen=True)
class LastBuild:
    wheel: str
    output: str
    contents: Contents
    # The files that an incremental build may replace, each with its stamp after the build. Empty if
    # no incremental build is possible.
    editable: dict[str, list[int]]
    # The stamps of the CMake caches and compiler outputs that an incremental build starts from.
    state: dict[str, list[int]]

    @classmethod
    def of(
        cls, wheel: Path, output: str, contents: Contents, tree: Path, done: Sequence[Invocation]
    ) -> Self:
        compiles = [each for each in done if each.sources]
        caches = {_cmake_cache_above(Path(each.output), tree) for each in compiles}
        read = {name for each in compiles for name in each.inputs} if all(caches) else set()
        editable = {
            name: cache.stamp(str(tree / name))
            for name, (content, _) in contents.items()
            if name.endswith(NATIVE_SUFFIXES) and str(file := tree / name) in read
            if not file.is_symlink() and file.is_file() and file_digest(file) == content
        }
        kept = [*map(str, filter(None, caches)), *(each.output for each in done)]
        return cls(str(wheel), output, contents, editable, {n: cache.stamp(n) for n in kept})

    @classmethod
    def recall(cls, workspace: Path, key: cache.Inputs, what: str) -> Self | None:
        kept = cache.recall(workspace / NOTE, key, what)
        return cls(**kept) if kept else None

    def remember(
        self, workspace: Path, key: cache.Inputs, inputs: Collection[str], since: int
    ) -> None:
        records = workspace / "records"
        products = map(str, [self.wheel, records, *records.iterdir()])
        cache.remember(workspace / NOTE, key, vars(self), inputs, since, products)

    def changes(self, contents: Contents) -> set[str]:
        names = self.contents.keys() | contents.keys()
        return {name for name in names if self.contents.get(name) != contents.get(name)}

    def can_go_on(self, tree: Path, contents: Contents) -> bool:
        changed = self.changes(contents)
        if not changed <= self.editable.keys() & contents.keys():
            return False
        stamps = self.state | {str(tree / name): self.editable[name] for name in changed}
        return all(cache.stamp(name) == was for name, was in stamps.items())


class Update:
    """An incremental build, which runs in the last build's folder."""

    def __init__(self, last: LastBuild, root: Path, workspace: Path, contents: Contents) -> None:
        tree, self._records = workspace / "tree", workspace / "records"
        self._old, self._libraries = read_records(self._records), _libraries_in(Path(last.wheel))
        self._changed = {str(tree / name) for name in last.changes(contents)}
        self.contents = dict(contents)
        for name in last.changes(contents):
            shutil.copyfile(root / name, tree / name)
            self.contents[name] = [file_digest(tree / name), last.contents[name][1]]

    def conclude(self, wheel: Path | None) -> set[str] | None:
        """Deletes the outdated records, and returns the outputs that were not rebuilt.

        Returns None if a fresh build could give another result: the project's build has missed a
        change, or cannot run twice in one folder.
        """
        new = {
            i.output: i for file, i in read_records(self._records).items() if file not in self._old
        }
        stayed = [each for each in self._old.values() if each.output not in new]
        if not wheel:
            is_sound = any(each.status for each in new.values())
        else:
            is_sound = not any(self._changed.intersection(each.inputs) for each in stayed) and (
                self._libraries != _libraries_in(wheel) or not self._has_new_code(new.values())
            )
        for file, each in self._old.items():
            for part in self._records.glob(f"{file.stem}.*") if each.output in new else ():
                part.unlink()
        return {each.output for each in stayed} if is_sound else None

    def _has_new_code(self, new: Iterable[Invocation]) -> bool:
        before = {each.output: Path(each.copy) for each in self._old.values() if each.copy}
        return any(
            each.output not in before
            or file_digest(before[each.output]) != file_digest(Path(each.copy))
            for each in new
            if each.sources and each.copy
        )


def _cmake_cache_above(output: Path, tree: Path) -> Path | None:
    files = (each / "CMakeCache.txt" for each in output.parents if each.is_relative_to(tree))
    return next(filter(Path.is_file, files), None)


def _libraries_in(wheel: Path) -> dict[str, int]:
    with zipfile.ZipFile(wheel) as archive:
        return {each.filename: each.CRC for each in archive.infolist() if ".so" in each.filename}
