"""Tells a project that is built from a folder of code that is run where it lies."""

from pathlib import Path

from kernelgate.config.toml import read_toml

_BUILD_FILES = ("setup.py", "setup.cfg", "build.toml", "CMakeLists.txt")


def has_build_files(project: Path) -> bool:
    if any((project / name).is_file() for name in _BUILD_FILES):
        return True
    # A pyproject.toml may hold nothing but the settings of pytest or a linter.
    file = project / "pyproject.toml"
    return file.is_file() and not read_toml(file).keys().isdisjoint(("project", "build-system"))
