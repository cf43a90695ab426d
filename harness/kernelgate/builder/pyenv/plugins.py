"""Installs a hardware plugin into a cached folder of its own."""

import shutil
import sys
from pathlib import Path

from kernelgate.builder.pyenv.overlays import run_pip
from kernelgate.builder.sources import files_at
from kernelgate.errors import CannotCheckError
from kernelgate.support.cache import kept_folder
from kernelgate.support.files import cache_dir, digest, file_digest, scratch_dir


def install_plugin(path: Path, log: Path) -> Path:
    """Installs a plugin from a wheel or a project's folder, and returns the installed folder.

    The plugin's requirements are left out, since one of them is the core package that it extends.
    """
    files, is_project = files_at(path), path.is_dir()
    contents = [(str(file), file_digest(file)) for file in files if file.is_file()]

    def fill(folder: Path) -> None:
        with scratch_dir() as copy:
            # pip builds in the folder that it is given.
            for file in filter(Path.is_file, files if is_project else ()):
                (copy / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy / file.relative_to(path))
            what: list[str | Path] = ["--no-deps", "--target", folder, copy if is_project else path]
            # Build isolation would hide the torch under test, so it is the second choice.
            if run_pip("install", ["--no-build-isolation", *what], log) and (
                why := run_pip("install", what, log)
            ):
                raise CannotCheckError(f"The plugin {path.name} could not be installed ({why}).")

    inputs = {"Python": sys.prefix, **dict(contents)}
    return kept_folder(cache_dir("plugins") / digest(inputs), fill, f"the plugin {path}", inputs)
