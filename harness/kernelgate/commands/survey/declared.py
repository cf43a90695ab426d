"""Lists the requirements that a project declares, in its metadata and its requirements files."""

import ast
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from kernelgate.builder.project import read_pyproject
from kernelgate.builder.syntax import parse
from kernelgate.commands.survey.settings import read_ini

_log = logging.getLogger(__name__)

# The name of the group that is installed with the project.
RUNTIME = ""
_FILES = ("*requirements*", "requirements/**/*", "test*/*requirements*")


def declared_groups(project: Path) -> list[tuple[str, list[Requirement]]]:
    """Returns each extra, dependency group and requirements file, by its name."""
    groups = [*_from_pyproject(project), *_from_setup_cfg(project), *_from_setup_py(project)]
    files = {file for pattern in _FILES for file in project.glob(pattern) if file.is_file()}
    # A .txt file beside an .in file is compiled from it, and pins every version.
    groups += [
        (str(file.relative_to(project)), _lines_of(file))
        for file in sorted(files)
        if file.suffix == ".in" or (file.suffix == ".txt" and file.with_suffix(".in") not in files)
    ]
    return [(name, list(_parsed(lines))) for name, lines in groups]


def _parsed(lines: Iterable[object]) -> Iterator[Requirement]:
    for line in lines:
        # A dependency group's table includes another group, which is listed by itself.
        if isinstance(line, str) and (text := re.split(r"(^|\s)(#|--|\\$)", line)[0].strip()):
            try:
                yield Requirement(text)
            except InvalidRequirement:
                _log.debug("%r is no requirement", text)


def _lines_of(file: Path) -> list[str]:
    return file.read_text("utf-8", "replace").splitlines() if file.is_file() else []


def _from_pyproject(project: Path) -> Iterator[tuple[str, list[str]]]:
    data = read_pyproject(project)
    table, tools = data.get("project", {}), data.get("tool", {})
    yield RUNTIME, table.get("dependencies", [])
    yield from table.get("optional-dependencies", {}).items()
    yield from data.get("dependency-groups", {}).items()
    yield "dev", tools.get("uv", {}).get("dev-dependencies", [])
    for name, group in tools.get("poetry", {}).get("group", {}).items():
        yield name, list(group.get("dependencies", {}))
    files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
    for name in [files] if isinstance(files, str) else files:
        yield RUNTIME, _lines_of(project / name)


def _from_setup_cfg(project: Path) -> Iterator[tuple[str, list[str]]]:
    sections = read_ini(project / "setup.cfg")
    options = sections.get("options", {})
    yield RUNTIME, options.get("install_requires", "").splitlines()
    yield "test", options.get("tests_require", "").splitlines()
    for name, text in sections.get("options.extras_require", {}).items():
        yield name, text.splitlines()
    yield "test", read_ini(project / "tox.ini").get("testenv", {}).get("deps", "").splitlines()


def _from_setup_py(project: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields the lists that setup.py passes on, also through its variables and functions."""
    tree = parse(project / "setup.py")
    values: dict[str, list[ast.AST]] = {}
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), _, value):
                values.setdefault(name, []).append(value)
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                values.setdefault(name, []).append(value)
            case ast.Assign([ast.Subscript(ast.Name(name), key)], value):
                values.setdefault(name, []).append(ast.Dict([key], [value]))
            case ast.FunctionDef(name):
                returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
                values.setdefault(name, []).extend(returns)

    def reached(start: ast.AST) -> list[ast.AST]:
        nodes, seen = list(ast.walk(start)), set()
        for node in nodes:
            if isinstance(node, ast.Name) and node.id not in seen:
                seen.add(node.id)
                nodes += [each for value in values.get(node.id, []) for each in ast.walk(value)]
        return nodes

    def texts(start: ast.AST) -> list[str]:
        lists = (node for node in reached(start) if isinstance(node, ast.List | ast.Tuple))
        items = (item for each in lists for item in each.elts if isinstance(item, ast.Constant))
        return [item.value for item in items if isinstance(item.value, str)]

    for node in ast.walk(tree):
        match node:
            case ast.keyword("install_requires", value):
                yield RUNTIME, texts(value)
            case ast.keyword("tests_require", value):
                yield "test", texts(value)
            case ast.keyword("extras_require", value):
                for table in (each for each in reached(value) if isinstance(each, ast.Dict)):
                    for extra, listed in zip(table.keys, table.values, strict=True):
                        if isinstance(extra, ast.Constant):
                            yield str(extra.value), texts(listed)
