"""Lists the files that make up a project."""

import logging
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.builder.wrapper.command import SOURCE_SUFFIXES
from kernelgate.errors import InputError
from kernelgate.support.files import cache_dir, digest, file_digest

_log = logging.getLogger(__name__)

NATIVE_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hpp", ".cuh", ".inl", ".inc", ".cmake")
_BUILD_SUFFIXES = (
    *NATIVE_SUFFIXES,
    *(".py", ".pyx", ".toml", ".cfg", ".in", ".sh", ".jinja", ".ptx", ".build", ".so", ".a"),
    *("CMakeLists.txt", "Makefile"),
)
_LITTER = (".git", ".hg", ".nox", ".tox", "__pycache__", ".egg-info", "_cache", ".hypothesis")
_REPORT = ("report.json", "report.md", "logs")
_PRODUCTS = ("temp.*", "lib.*", "bdist.*", "CMakeCache.txt", "*/CMakeCache.txt", "*.whl")
# Maps each file's name to its digest and a flag, which is "x" if the file is executable.
Contents = dict[str, list[str]]


@dataclass(frozen=True)
class Sources:
    # The root of the git work tree, since a build may read files above the project's folder.
    # Outside git, the root is the project's folder.
    root: Path
    project: Path
    files: tuple[str, ...]
    # The git repository and its submodules, relative to the root.
    repositories: tuple[str, ...]
    hash: str

    def ending_in(self, *suffixes: str) -> list[str]:
        """Returns the project's own files that have one of these suffixes, relative to the root."""
        named = (name for name in self.files if name.endswith(suffixes))
        return [name for name in named if (self.root / name).is_relative_to(self.project)]

    def contents(self, folder: Path) -> Contents:
        """Returns the digest and executable flag of every source file, as found under `folder`."""
        files = ((name, os.path.join(folder, name)) for name in self.files)
        return {
            name: [file_digest(Path(file)), "x" if os.access(file, os.X_OK) else ""]
            for name, file in files
            if os.path.isfile(file)
        }

    def fingerprint(self) -> str:
        """Returns a digest of the symbolic links, and of each repository's commit and tag."""
        files = (os.path.join(self.root, name) for name in self.files)
        commits = [
            git(self.root / each, *question)
            for each in self.repositories
            for question in (["rev-parse", "HEAD"], ["describe", "--tags"])
        ]
        return digest([(f, os.readlink(f)) for f in files if os.path.islink(f)], commits)

    def display(self, name: str) -> str:
        """Returns the path of the source file `name` relative to the project's folder."""
        return os.path.relpath(self.root / name, self.project)


def git(folder: Path, *arguments: str) -> str | None:
    env = {key: value for key, value in os.environ.items() if key not in _GIT_LOCATIONS}
    # A CI container often does not own its checkout. Trusting the checkout is safe enough, since
    # the build runs its code in any case.
    command = ["git", "-c", "safe.directory=*", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, env=env | {"GIT_OPTIONAL_LOCKS": "0"})
    except OSError as error:
        _log.debug("git does not run: %s", error.strerror)
        return None
    if done.returncode:
        _log.debug("git %s in %s says: %s", arguments[0], folder, os.fsdecode(done.stderr).strip())
        return None
    return os.fsdecode(done.stdout).removesuffix("\n")


_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def list_sources(project: Path, exclude: Sequence[Path] = ()) -> Sources:
    """Lists a project's source files.

    In git, the sources are what a commit of everything would hold. Outside git, they are all files
    but build products.
    """
    top = git(project, "rev-parse", "--show-toplevel")
    in_git = top is not None and (Path(top) == project or bool(git(project, "ls-files")))
    root = Path(top) if top and in_git else project
    repositories: list[str] = []
    listed = _git_files(root, "", repositories) if in_git else ((n, False) for n in _walk(root))
    skipped = [path for path in (*exclude, cache_dir()) if not project.is_relative_to(path)]
    files = {
        name: tracked
        for name, tracked in sorted(listed)
        if not any((root / name).is_relative_to(path) for path in skipped)
    }

    def counts(name: str) -> bool:
        """Returns whether a file belongs in the hash of the sources.

        Logs and reports that appear between two targets' runs must not change the hash.
        """
        if (root / name).is_relative_to(project):
            return files[name] or name.endswith(_BUILD_SUFFIXES)
        return name.endswith(NATIVE_SUFFIXES)

    try:
        contents = [(n, file_digest(root / n)) for n in files if counts(n) and (root / n).is_file()]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Fix that.") from None
    return Sources(root, project, tuple(files), tuple(repositories), digest(contents))


def _git_files(root: Path, inside: str, repositories: list[str]) -> Iterator[tuple[str, bool]]:
    repositories.append(inside)
    for tracked, flags in ((True, ["--cached"]), (False, ["--others", "--exclude-standard"])):
        for entry in (git(root / inside, "ls-files", "-z", *flags) or "").split("\0"):
            name = os.path.normpath(os.path.join(inside, entry))
            if not entry or (not tracked and _is_litter(root, Path(name).parent)):
                continue
            if (root / name).is_symlink() or (root / name).is_file():
                yield name, tracked
            elif (root / name / ".git").exists():
                yield from _git_files(root, name, repositories)


def _is_litter(root: Path, folder: Path) -> bool:
    for part in (folder, *folder.parents):
        path = root / part
        # In an unpacked sdist, setuptools learns from the .egg-info which files go into the wheel.
        is_stale = part.name.endswith(".egg-info") and not _is_in_an_sdist(root, part)
        hidden_or_known = part.name.startswith((".", "__")) or is_stale
        if (hidden_or_known and part.name.endswith(_LITTER)) or (
            part.name and (path / "pyvenv.cfg").exists()
        ):
            return True
        if part.name and all((path / name).exists() for name in _REPORT):
            return True
        if part.name in ("build", "dist") and any(any(path.glob(each)) for each in _PRODUCTS):
            return True
    return False


def _is_in_an_sdist(root: Path, folder: Path) -> bool:
    return any((root / parent / "PKG-INFO").is_file() for parent in folder.parents)


def _walk(root: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(root):
        here = Path(parent).relative_to(root)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [n for n in folders if n not in links and not _is_litter(root, here / n)]
        regular = [name for name in files if name != ".git" and Path(parent, name).is_file()]
        yield from (str(here / name) for name in [*regular, *links])


def files_at(path: Path) -> list[Path]:
    """Returns the files of the project in the folder `path`, or just `path` if it is a file."""
    if not path.is_dir():
        return [path]
    sources = list_sources(path)
    return [sources.root / name for name in sources.ending_in("")]
