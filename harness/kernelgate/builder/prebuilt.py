"""Takes the files of `[build.prebuilt]` from released wheels."""

import sys
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.tags import sys_tags

from kernelgate.binary import wheel
from kernelgate.builder.pyenv.overlays import run_pip
from kernelgate.config.builds import Prebuilt
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder, stamp
from kernelgate.support.files import cache_dir, digest, scratch_dir


def prebuilt_files(wanted: Prebuilt, log: Path) -> dict[str, Path]:
    """Returns a cached copy of each file that the globs match, by its path in the wheel."""

    def is_wanted(name: str, _head: bytes) -> bool:
        return any(fnmatchcase(name, glob) for glob in wanted.globs)

    def fill(folder: Path) -> None:
        with scratch_dir() as scratch:
            file = wanted.file or _download(wanted.name, scratch, log)
            _, taken = wheel.unpack(file, folder, is_wanted)
        for glob in wanted.globs:
            if not any(fnmatchcase(name, glob) for name in taken):
                raise CannotCheckError(
                    f"{file.name} has no file {glob}. In [build.prebuilt], give its path in "
                    "that wheel."
                )

    version = stamp(str(wanted.file)) if wanted.file else (sys.version, str(next(iter(sys_tags()))))
    folder = cache_dir("overlays") / digest(wanted, version)
    kept_folder(folder, fill, f"the files from {wanted.name}")
    return {str(f.relative_to(folder)): f for f in sorted(folder.rglob("*")) if f.is_file()}


def _download(requirement: str, folder: Path, log: Path) -> Path:
    options = ["--no-deps", "--only-binary=:all:", f"--dest={folder}"]
    if problem := run_pip("download", [*options, requirement], log):
        raise CannotCheckError(
            f"The wheel of {requirement} could not be downloaded: {problem}. In [build.prebuilt], "
            "correct its name, or name a wheel's file."
        )
    return next(folder.glob("*.whl"))
