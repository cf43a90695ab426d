"""The copy of the sources that a target builds in."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelgate.builder.sources import Sources, git
from kernelgate.support.files import remove

_RECORD = "-subbuild"
_ENDS = (_RECORD, "-src")


def sync_tree(sources: Sources, tree: Path, keep_downloads: bool = True) -> None:
    """Makes `tree` match a fresh clone, except for what CMake has downloaded into it.

    A build would glob, pack or skip any other file that an earlier build left. The compiler cache
    makes starting over cheap.
    """
    _clear(tree, set(_downloads(tree)) if keep_downloads else set())
    for name in sources.files:
        _copy(sources.root, name, tree)
    for repository in sources.repositories:
        _clone_metadata(sources.root / repository, tree / repository)


def leave_out(project: Path, files: Mapping[str, Sequence[str]]) -> None:
    """Empties `files` in the project's copy, but keeps their CMake targets as empty targets."""
    for name, targets in files.items():
        remove(project / name)
        (project / name).write_text("".join(f"add_custom_target({each})\n" for each in targets))


def _downloads(tree: Path) -> Iterator[Path]:
    """Yields the folder of each FetchContent download, and the folder of CMake's record of it.

    CMake uses the record to tell whether the download is still the right one. A download that the
    build has since written into is left out.
    """
    for parent, folders, _ in os.walk(tree):
        for name in [name for name in folders if name.endswith(_RECORD)]:
            record, download = (Path(parent, name.removesuffix(_RECORD) + end) for end in _ENDS)
            done = [file.stat().st_ctime_ns for file in record.glob("CMakeFiles/*-complete")]
            if done and download.is_dir() and _last_change(download) <= done[0]:
                yield from (record, download)
        folders[:] = [name for name in folders if not name.endswith((*_ENDS, ".git"))]


def _last_change(folder: Path) -> int:
    """Returns the latest ctime of the files and folders in `folder`.

    Folders count because removing a file changes its folder.
    """
    times = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        times += [Path(parent, name).lstat().st_ctime_ns for name in (".", *files)]
    return max(times)


def _clear(folder: Path, kept: set[Path]) -> None:
    for entry in list(folder.iterdir()):
        if any(entry in each.parents for each in kept):
            _clear(entry, kept)
        elif entry not in kept:
            remove(entry)


def _copy(root: Path, name: str, tree: Path) -> None:
    source, copy = root / name, tree / name
    copy.parent.mkdir(parents=True, exist_ok=True)
    remove(copy)
    real = source.resolve()
    if source.is_symlink() and real.is_relative_to(root):
        copy.symlink_to(os.path.relpath(real, source.parent.resolve()))
    elif source.is_file():
        shutil.copy2(source, copy)
        copy.chmod(copy.stat().st_mode | 0o200)
    else:
        copy.symlink_to(real)


def _clone_metadata(repository: Path, copy: Path) -> None:
    """Gives `copy` a .git of its own, which shares the objects of `repository`.

    The build's git commands then leave the user's repository alone.
    """
    staging = copy / ".kernelgate-clone"
    copy.mkdir(parents=True, exist_ok=True)
    git(copy, "clone", "--quiet", "--shared", "--no-checkout", str(repository), str(staging))
    if (staging / ".git").exists():
        (staging / ".git").rename(copy / ".git")
        git(copy, "reset", "--quiet")
        if origin := git(repository, "remote", "get-url", "origin"):
            git(copy, "remote", "set-url", "origin", origin)
    remove(staging)
