"""`run` of what is not built into a wheel: one file, or a folder with no build files."""

import os
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kernelgate.builder.sources import list_sources
from kernelgate.checks.framework.context import Context
from kernelgate.checks.framework.runner import Column, Progress, run_checks
from kernelgate.checks.launch.unbuilt import check_of
from kernelgate.commands.reporting import make_report
from kernelgate.config.matrix import FILE_NAME, Launch, Matrix, load_matrix
from kernelgate.errors import InputError
from kernelgate.report.model import Origin, Report
from kernelgate.support.files import file_digest

_TEST_FILES = ("test_*.py", "*_test.py")
_PYTEST = ("python", "-m", "pytest")


def is_one_file(path: Path) -> bool:
    return path.suffix in (".cu", ".py") and not path.is_dir()


def nearest_matrix_file(start: Path) -> Path | None:
    """Returns the nearest kernelgate.toml from the folder `start` up to the repository's root."""
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).is_file():
            return folder / FILE_NAME
        if (folder / ".git").exists():
            break
    return None


def matrix_of_file(path: Path) -> Matrix:
    """Returns a matrix that runs one file in the current folder, under the nearest matrix file."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.name in ("setup.py", "noxfile.py", "conftest.py"):
        raise InputError(f"{path} is no program to check. Name its folder: {path.parent}")
    file = Path(os.path.abspath(path))
    found = nearest_matrix_file(file.parent)
    nearest = load_matrix(found) if found else Matrix(file.parent)
    is_test = any(fnmatchcase(file.name, pattern) for pattern in _TEST_FILES)
    start = () if file.suffix == ".cu" else _PYTEST if is_test else ("python",)
    return Matrix(
        Path.cwd(),
        targets=nearest.targets,
        allow=nearest.allow,
        launch=Launch((*start, str(file)), timeout=(nearest.launch or Launch).timeout),
        on_gpu=nearest.on_gpu,
        emulate=nearest.emulate,
    )


def launch_of_folder(matrix: Matrix) -> Launch | None:
    """Returns the command for a folder with no build files: that of [launch], or else its tests.

    Returns None for a project that can or must be built, and for a folder with nothing to run.
    """
    project = matrix.project
    if matrix.needs_a_wheel:
        return None
    globs = (f"{folder}{name}" for folder in ("", "test/**/", "tests/**/") for name in _TEST_FILES)
    has_tests = any(any(project.glob(each)) for each in globs)
    return matrix.launch or (Launch(_PYTEST) if has_tests else None)


def refuse_build_flags(subject: Path, flags: list[str]) -> None:
    if flags:
        raise InputError(
            f"{subject} is run as it is, with no wheel, and has only the launch check. "
            f"Leave out {' and '.join(flags)}."
        )


def check(subject: Path, launch: Launch, contexts: list[Context], progress: Progress) -> Report:
    row, first = check_of(launch), contexts[0]
    if is_one_file(subject):
        origin = Origin(subject.name, file_digest(subject))
    else:
        sources = list_sources(first.matrix.project, exclude=[first.out])
        folder = str(sources.project.relative_to(sources.root))
        origin = Origin(sources.project.name, sources.hash, folder=folder)
    columns = [run_checks(Column(each), [row], [row.name], progress) for each in contexts]
    return make_report(replace(origin, mode="unbuilt"), columns)
