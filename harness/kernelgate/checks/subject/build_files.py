"""Reads what a project's build files ask for, without running them.

A `.cu` file shows nothing by being there: it may be an example, another subproject's, or a source
for a JIT. A wheel with no device code is a fault only if the build files ask for such code.
"""

import ast
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernelgate.builder.project import BuildSystem
from kernelgate.builder.sources import Sources

_log = logging.getLogger(__name__)

# These backends compile nothing, unless a script or a setting of the project's tells them to.
_PYTHON_BACKENDS = ("setuptools", "hatchling", "flit_core", "poetry", "pdm", "uv_build")
_SCRIPTS = ("setup.py", "hatch_build.py", "pdm_build.py")
# The file that each build tool reads, and the words with which a build calls that tool.
_TOOLS = {
    "CMakeLists.txt": r"cmake|scikit.build|skbuild",
    "meson.build": r"meson",
    "Makefile": r"^make( -.*| \w+)?$",
}
_COMPILES = re.compile(r"ext.modules|Extension\b|build_ext|cffi|cython|nvcc|\bgcc\b|[cg]\+\+")
_ASKS_FOR_THE_GPU = re.compile(r"cuda|nvidia|nvml|gpu|\barch", re.I)
_ENABLES_CUDA = re.compile(r"(enable_language|project)\s*\([^)]*\bCUDA\b|cuda_add_library", re.I)
# The strings in an argument or a variable with such a name describe the package, and build nothing.
_METADATA = re.compile(r"package_data|data_files|description|classifiers|keywords|require", re.I)
_SAMPLES = re.compile(r"(example|sample|test|bench|benchmark|doc|tutorial|demo)s?", re.I)


@dataclass(frozen=True)
class BuildFiles:
    sources: Sources
    system: BuildSystem
    # The matrix file's own build command, if it has one.
    command: Sequence[str] = ()

    @cached_property
    def may_compile(self) -> bool:
        """Whether the build may call a compiler."""
        return self._is_opaque or bool(self._tool_files or _COMPILES.search(self._text))

    @cached_property
    def may_depend_on_target(self) -> bool:
        words = (word for script in self._scripts.values() for word in _words(script))
        return self.may_compile or any(map(_ASKS_FOR_THE_GPU.search, words))

    def asking_for_cuda(self, shipped: Collection[str]) -> str:
        """Returns what asks for CUDA to be compiled, or an empty text if nothing does.

        `shipped` lists the files of the wheel.
        """
        scripts = {name: list(_words(script)) for name, script in self._scripts.items()}
        every = {word for words in scripts.values() for word in words}
        has_compiler = any(map(_COMPILES.search, every))
        # A build may move a file, so only the last part of its path is compared.
        own, packed = self._own_cuda_sources, set(map(os.path.basename, shipped))
        for name, words in scripts.items():
            # A module of the package may name the .cu files of its JIT.
            is_script = name in self._entries or os.path.basename(name) not in packed
            named = {os.path.basename(word) for word in words if re.search(r"\.cu\b", word)}
            # A script with no extension may name a file only to put it into the wheel.
            names_sources = named if "ext_modules" in every else named - packed
            if "CUDAExtension" in words or (own and is_script and names_sources and has_compiler):
                return name
        is_any_left_out = not packed.issuperset(map(os.path.basename, own))
        for name, text in self._tool_files.items():
            if is_any_left_out or (own and _ENABLES_CUDA.search(text)):
                return name
        return "The build" if self._is_opaque and is_any_left_out else ""

    @cached_property
    def _names(self) -> frozenset[str]:
        """The project's files, relative to its folder."""
        return frozenset(map(self.sources.display, self.sources.ending_in("")))

    def _read(self, name: str) -> str:
        file = self.sources.project / name
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""

    @property
    def _is_opaque(self) -> bool:
        """Whether the build is made by a command or a backend whose work cannot be read."""
        is_known = self.system.backend_path or self.system.backend.startswith(_PYTHON_BACKENDS)
        return bool(self.command) or not is_known

    @cached_property
    def _settings(self) -> str:
        return _without_comments(self._read("pyproject.toml"))

    @cached_property
    def _entries(self) -> list[str]:
        """The Python files with which the build starts."""
        backend = self.system.backend.partition(":")[0]
        in_tree = [n for path in self.system.backend_path for n in _files_of(backend, Path(path))]
        hooks = re.findall(
            r"""(?:script|path|build)\s*=\s*["'](.*build.*\.py)["']""", self._settings
        )
        given = [word.removeprefix("{project}/") for word in self.command if word.endswith(".py")]
        names = map(os.path.normpath, [*_SCRIPTS, *in_tree, *hooks, *given])
        return [name for name in names if (self.sources.project / name).is_file()]

    @cached_property
    def _scripts(self) -> dict[str, ast.Module]:
        """The entry files and the project's modules that they import, each with its syntax tree.

        The imports of a package's `__init__.py` are not followed: a build imports the package for
        its version, and would seem to do all that the package does.
        """
        found: dict[str, ast.Module] = {}
        waiting = list(self._entries)
        while waiting:
            if (name := waiting.pop(0)) in found:
                continue
            found[name] = _parsed(self._read(name), name)
            if name in self._entries or Path(name).name != "__init__.py":
                imported = _imported_files(found[name], Path(name).parent)
                waiting += [each for each in imported if (self.sources.project / each).is_file()]
        return found

    @cached_property
    def _text(self) -> str:
        """The words of the scripts, of the build command and of the settings for the build."""
        words = (word for script in self._scripts.values() for word in _words(script))
        settings = re.findall(r"^.*(?:ext.modules|\.hooks\.|scikit.build).*", self._settings, re.M)
        system = [self.system.backend, *self.system.requires]
        return "\n".join([*words, *self.command, *settings, *system])

    @cached_property
    def _tool_files(self) -> dict[str, str]:
        """The text of the topmost files of each build tool that the build calls."""
        project, found = self.sources.project, dict[str, str]()
        for file, call in _TOOLS.items():
            if re.search(call, self._text, re.I | re.M):
                paths = [*project.glob(file)] or sorted(project.glob(f"*/{file}"))
                names = (str(path.relative_to(project)) for path in paths)
                found |= {name: _without_comments(self._read(name)) for name in names}
        return found

    @cached_property
    def _own_cuda_sources(self) -> list[str]:
        """The .cu files, less those of samples, and of subprojects that the build does not name."""
        said = "\n".join([self._text, *self._tool_files.values()])

        def is_apart(folder: Path) -> bool:
            marks = (str(folder / name) for name in ("pyproject.toml", "setup.py"))
            is_subproject = not self._names.isdisjoint(marks) and folder.name not in said
            return is_subproject or bool(_SAMPLES.fullmatch(folder.name))

        files = sorted(name for name in self._names if name.endswith(".cu"))
        return [name for name in files if not any(map(is_apart, Path(name).parents[:-1]))]


def _without_comments(text: str) -> str:
    return re.sub(r"#.*", "", text)


def _parsed(text: str, name: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        _log.info("%s is no valid Python, so what it builds is not known: %s", name, error)
        return ast.Module([], [])


def _files_of(module: str, folder: Path) -> list[str]:
    """Returns the two paths at which `module` may lie under `folder`."""
    path = folder.joinpath(*module.split("."))
    return [os.path.normpath(each) for each in (f"{path}.py", path / "__init__.py")]


def _imported_files(script: ast.Module, folder: Path) -> Iterator[str]:
    """Yields the paths at which the modules that a script in `folder` imports may lie."""
    for node in ast.walk(script):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None) or ""
            modules = [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
            for start in dict.fromkeys([folder, Path()]):
                yield from (name for each in modules if each for name in _files_of(each, start))


def _words(node: ast.AST, with_strings: bool = True) -> Iterator[str]:
    """Yields the names and strings that a script uses, but for its docstrings and its metadata."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.keyword(arg=str(name)) | ast.Assign(targets=[ast.Name(id=name)]):
            with_strings = with_strings and not _METADATA.search(name)
            yield name
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
            yield name
        case ast.Constant(value=str(text)) if with_strings:
            yield text
    for child in ast.iter_child_nodes(node):
        yield from _words(child, with_strings)
