"""Finds a project's own tests, and the arguments with which pytest collects them.

The tests are those under pytest's `testpaths`. Without that setting, they are those in the
top-level test folders and beside setup.py, or else those anywhere in the project.
"""

import ast
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from kernelgate.builder.sources import Sources
from kernelgate.builder.syntax import imported_modules, parse
from kernelgate.commands.survey.settings import PytestSettings
from kernelgate.config.build_files import has_build_files

_TEST_FOLDER = re.compile(r"(unit_?)?test(s|ing)?", re.I)
_VENDORED = re.compile(r"_?((third|3rd)[-_]?party|vendor(ed)?|extern(als?)?|deps|submodules)", re.I)
# The files in these folders that are named as tests are no part of the project's suite.
_ASIDE = re.compile(r"bench(marks?|marking)?|csrc|examples?|docs?|scripts|tools|tutorials?", re.I)
_PROJECT_FILES = ("pyproject.toml", "build.toml", "LICENSE", "LICENSE.txt", "LICENSE.md")
_DEFINES_A_TEST = re.compile(rb"^\s*((async )?def test|class Test)", re.M)
_TEST_CASE = re.compile(rb"^class \w+\(.*TestCase\b", re.M)
_HERE = Path()


@dataclass(frozen=True)
class Suite:
    """A project's tests. Each path is relative to the project's folder."""

    # The files and folders that pytest is given, and its other arguments.
    paths: list[Path]
    options: list[str]
    # The syntax of the tests, of their conftest.py files and of the helpers that those import.
    trees: list[ast.Module]
    # The top-level modules of the project, and the name of each of its Python files and folders.
    own_modules: set[str]
    local_names: set[str]
    # The folders with further tests of the project's, which `paths` leaves out.
    left_out: list[Path]


def find_suite(sources: Sources, settings: PytestSettings) -> Suite | None:
    project = sources.project
    python = [Path(sources.display(name)) for name in sources.ending_in(".py")]
    patterns = settings.words("python_files") or ["test_*.py", "*_test.py"]
    tests = [file for file in python if _is_test(project, file, patterns)]
    named = _named_paths(project, settings)
    submodules = {sources.root / each for each in sources.repositories}

    @cache
    def foreign_root(folder: Path) -> Path | None:
        """Returns the outermost folder around `folder` that is vendored, or is another project."""
        if folder == _HERE or folder in named:
            return None
        is_foreign = (
            _VENDORED.fullmatch(folder.name)
            or folder.name.startswith(".")
            or project / folder in submodules
            or _is_another_project(project / folder)
        )
        return foreign_root(folder.parent) or (folder if is_foreign else None)

    own = [file for file in tests if not foreign_root(file.parent)]
    usual = [file for file in own if not any(map(_ASIDE.fullmatch, file.parts))]
    paths = [path for path in named if _under(own, [path])] or _usual_paths(usual)
    if not paths:
        return None
    chosen = _under(own, paths)
    ignored = {foreign_root(file.parent) for file in _under(tests, paths)}
    options = [f"--ignore={{project}}/{folder}" for folder in sorted(filter(None, ignored))]
    # pytest passes over a file of unittest's whose name does not match, even if it is named.
    if unmatched := {shlex.quote(file.name) for file in chosen if not _matches(file, patterns)}:
        options += ["-o", f"python_files={' '.join([*patterns, *sorted(unmatched)])}"]
    trees = _read_with_helpers(project, chosen, python)
    if not any("--import-mode" in word for word in settings.words("addopts")):
        options += _import_options(project, trees, chosen, settings)
    return Suite(
        paths=paths,
        options=options,
        trees=list(trees.values()),
        own_modules=_own_modules(project, python),
        local_names={part.removesuffix(".py") for file in python for part in file.parts},
        left_out=_outermost(file.parent for file in set(usual) - set(chosen)),
    )


def _is_another_project(folder: Path) -> bool:
    if _TEST_FOLDER.fullmatch(folder.name):
        return False
    # A package may have a module called setup.
    has_setup = (folder / "setup.py").is_file() and not (folder / "__init__.py").is_file()
    return has_setup or any((folder / name).is_file() for name in _PROJECT_FILES)


def _matches(file: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatch(file.name, each) or fnmatch(f"/{file}", f"*/{each}") for each in patterns)


def _is_test(project: Path, file: Path, patterns: Sequence[str]) -> bool:
    matches = _matches(file, patterns)
    if not (matches or "test" in file.stem.lower()) or not (project / file).is_file():
        return False
    text = (project / file).read_bytes()
    is_unittest = bool(_TEST_CASE.search(text))
    # A file such as tests/kernel_tests.py is a test only to unittest, whose classes mark it.
    return bool(_DEFINES_A_TEST.search(text)) and (matches or is_unittest)


def _named_paths(project: Path, settings: PytestSettings) -> list[Path]:
    words = (Path(word) for word in settings.words("testpaths"))
    inside = [word for word in words if not word.is_absolute() and ".." not in word.parts]
    found = (sorted(project.glob(str(word))) if word.parts else [project] for word in inside)
    return list(dict.fromkeys(path.relative_to(project) for paths in found for path in paths))


def _usual_paths(tests: Sequence[Path]) -> list[Path]:
    """Returns the test folder of each test, or the test itself if it lies in none."""

    def holder(file: Path) -> Path:
        folders = (each for each in reversed(file.parents) if _TEST_FOLDER.fullmatch(each.name))
        return next(folders, file)

    holders = sorted(set(map(holder, tests)))
    return [path for path in holders if path.parent == _HERE] or holders


def _under(files: Iterable[Path], paths: Sequence[Path]) -> list[Path]:
    return [file for file in files if any(map(file.is_relative_to, paths))]


def _outermost(folders: Iterable[Path]) -> list[Path]:
    given = set(folders)
    return sorted(each for each in given if not given.intersection(each.parents[:-1]))


def _import_root(project: Path, file: Path) -> Path:
    """Returns the folder that pytest puts on `sys.path` to import `file`."""
    roots = (each for each in file.parents if not (project / each / "__init__.py").is_file())
    return next(roots, _HERE)


def _read_with_helpers(
    project: Path, tests: Sequence[Path], python: Sequence[Path]
) -> dict[Path, ast.Module]:
    """Parses the tests, and the files in the test folders that they can load.

    A project with no build files has no wheel to bring its requirements, so its other files that
    the tests load count too.
    """
    is_built = has_build_files(project)
    helpers = {
        (file.parent if file.name == "__init__.py" else file.with_suffix("")).parts: file
        for file in python
        if not is_built or any(map(_TEST_FOLDER.fullmatch, file.parts))
    }
    conftests = {folder / "conftest.py" for file in tests for folder in file.parents}
    waiting, trees = [*tests, *conftests.intersection(python)], dict[Path, ast.Module]()
    while waiting:
        if (file := waiting.pop()) in trees:
            continue
        tree = trees[file] = parse(project / file)
        names = [name.split(".") for name in (*imported_modules(tree), *_relative_imports(tree))]
        stems = ((*folder.parts, *name) for folder in file.parents for name in names)
        waiting += [helpers[stem] for stem in stems if stem in helpers]
    return trees


def _relative_imports(tree: ast.Module) -> Iterable[str]:
    nodes = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.level)
    return (node.module or alias.name for node in nodes for alias in node.names)


def _import_options(
    project: Path, trees: dict[Path, ast.Module], tests: Sequence[Path], settings: PytestSettings
) -> list[str]:
    """Returns the options that the tests need if pytest cannot import them by their modules' names.

    That is so if two tests have the same name, or if a test lies in the project's package, for
    which the built wheel stands in.
    """
    modules = Counter(file.relative_to(_import_root(project, file)) for file in tests)
    in_package = any(len(m.parts) > 1 and not _TEST_FOLDER.fullmatch(m.parts[0]) for m in modules)
    if not in_package and max(modules.values()) == 1:
        return []
    # That mode puts no folder on `sys.path`, where a test looks for the helpers beside it.
    folders = {
        str(file.parent)
        for file, tree in trees.items()
        if any(file.with_name(f"{name}.py") in trees for name in imported_modules(tree))
    }
    path = shlex.join([*settings.words("pythonpath"), *sorted(folders)])
    return ["--import-mode=importlib", *(["-o", f"pythonpath={path}"] if folders else [])]


def _own_modules(project: Path, python: Iterable[Path]) -> set[str]:
    """Returns the top-level packages, also those in a folder such as src/, and the modules."""
    near = [file for file in python if len(file.parts) <= 3]
    packages = {
        file.parent.name
        for file in near
        if file.name == "__init__.py"
        and _import_root(project, file) == file.parent.parent
        and not _TEST_FOLDER.fullmatch(file.parts[0])
    }
    return packages | {file.stem for file in near if file.parent == _HERE}
