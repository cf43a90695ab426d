"""Chooses, from the requirements that a project declares, those that its tests need.

A distribution is never guessed from a module's name, since anyone may have published one of that
name. An undeclared module is only reported, unless it is one of a few that are well known.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kernelgate.builder.syntax import constant_text, imported_modules
from kernelgate.commands.survey.declared import RUNTIME
from kernelgate.commands.survey.settings import PytestSettings
from kernelgate.commands.survey.suite import Suite
from kernelgate.virtual.guest.torch_internals import TEST_HELPERS, TEST_HELPERS_NEED

Groups = Sequence[tuple[str, Sequence[Requirement]]]
# The distributions whose names do not follow from those of their modules.
_DISTRIBUTIONS = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cpuinfo": "py-cpuinfo",
    "cutlass": "nvidia-cutlass-dsl",
    "cv2": "opencv-python opencv-python-headless opencv-contrib-python",
    "git": "gitpython",
    "google": "protobuf",
    "mpl-toolkits": "matplotlib",
    "pil": "pillow",
    "pynvml": "nvidia-ml-py",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tvm-ffi": "apache-tvm-ffi",
    "xdist": "pytest-xdist",
}
# Many projects take these for granted. Each is the name of both a module and its distribution.
_WELL_KNOWN = (
    *("einops", "hypothesis", "numpy", "packaging", "pandas", "parameterized", "safetensors"),
    *("scipy", "tokenizers", "tqdm", "transformers"),
)
# These come with the torch under test, whatever the project declares.
_WITH_TORCH = (
    *("torch", "functorch", "torchgen", "triton", "pytorch-triton", "filelock", "fsspec", "jinja2"),
    *("networkx", "setuptools", "sympy", "typing-extensions"),
)
# Each release of these needs one release of torch, so a version would ask for another torch.
_TIED_TO_TORCH = ("torchvision", "torchaudio", "torchcodec")
# The plugins without which pytest refuses an option or a setting, by how that starts.
_PLUGINS = {
    "asyncio": "pytest-asyncio",
    "benchmark": "pytest-benchmark",
    "cov": "pytest-cov",
    "dist": "pytest-xdist",
    "forked": "pytest-forked",
    "html": "pytest-html",
    "instafail": "pytest-instafail",
    "n": "pytest-xdist",
    "numprocesses": "pytest-xdist",
    "reruns": "pytest-rerunfailures",
    "timeout": "pytest-timeout",
}
# The marks and fixtures whose names are not those of their plugins.
_PLUGIN_WORDS = {"mocker": "mock", "flaky": "rerunfailures", "worker-id": "xdist"}
_FOR_TESTS, _FOR_DEVELOPERS = re.compile(r"test|\bci\b"), re.compile(r"dev")
_FOR_OTHERS = re.compile(r"(^|[\W_])(docs?|lint|rocm|hip|xpu|tpu|hpu|npu|cpu|nightly)($|[\W_])")


@dataclass(frozen=True)
class Needs:
    requires: list[str]
    # The modules that the tests cannot be collected without, and that nothing declares.
    undeclared: list[str]


def find_needs(suite: Suite, settings: PytestSettings, groups: Groups) -> Needs:
    used = {name for tree in suite.trees for name in _modules_used(tree)}
    at_once = {name for tree in suite.trees for name in _imported_at_once(tree)}
    required = (_name(each) for name, group in groups if name == RUNTIME for each in group)
    installed = {spelling for name in required for spelling in _spellings(name)}
    installed |= {"pytest", *_WITH_TORCH}
    optional = [(name.lower(), group) for name, group in groups if name != RUNTIME]
    optional = sorted((each for each in optional if not _FOR_OTHERS.search(each[0])), key=_rank)
    for_tests = [each for each in optional if _rank(each) < 2]
    found, undeclared = set(_plugins(suite, settings, for_tests)), []
    tops = {name.partition(".")[0] for name in used} - sys.stdlib_module_names - suite.own_modules
    for top in sorted(tops - {"_pytest"}):
        modules = [name for name in used if name.partition(".")[0] == top]
        names = {name for module in modules for name in _distributions(module)}
        if names & installed:
            continue
        # An extra for a feature is not installed for tests that can do without it.
        is_needed = any(name in at_once for name in modules)
        declared = _first_declared(names, optional if is_needed else for_tests)
        found.update(declared or names.intersection(_WELL_KNOWN if is_needed else ()))
        if is_needed and not declared and top not in (*_WELL_KNOWN, *suite.local_names):
            undeclared.append(top)
    if any(name.startswith(TEST_HELPERS) for name in used):
        found.add(TEST_HELPERS_NEED)
    return Needs(["pytest", *sorted(found, key=str.lower)], undeclared)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _rank(group: tuple[str, object]) -> int:
    return 0 if _FOR_TESTS.search(group[0]) else 1 if _FOR_DEVELOPERS.search(group[0]) else 2


def _first_declared(names: set[str], groups: Groups) -> list[str]:
    """Returns the requirements for any of `names` in the first group that has some."""
    for _, group in groups:
        if found := [each for each in group if names & _spellings(_name(each))]:
            return list(map(_as_needed, found))
    return []


def _as_needed(requirement: Requirement) -> str:
    # pytest is the one beside kernelgate, which an old release of a plugin may not work with.
    name = _name(requirement)
    return name if name in _TIED_TO_TORCH or name.startswith("pytest-") else str(requirement)


def _spellings(distribution: str) -> set[str]:
    """Returns the names that a distribution's module may have, with `-` in place of `_`."""
    extra = r"^(python-|py(?!test)-?|nvidia-)|-(python|py|core|cuda\d+x|cu\d+)$"
    words = distribution.split("-")
    initials = ["".join(word[0] for word in words)] if len(words) > 2 else []
    return {distribution, re.sub(extra, "", distribution), *initials}


def _distributions(module: str) -> list[str]:
    """Returns the names that the distribution of `module` may have."""
    top, *inner = (name.lower().replace("_", "-") for name in module.split("."))
    # A namespace package such as `cuda` has a distribution for each of its parts.
    return [top, *(f"{top}-{name}" for name in inner[:1]), *_DISTRIBUTIONS.get(top, "").split()]


def _modules_used(tree: ast.Module) -> Iterator[str]:
    yield from imported_modules(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="importorskip" | "import_module"), [name, *_]):
                yield from filter(None, [constant_text(name, {}).lstrip(".")])
            case ast.Assign([ast.Name("pytest_plugins")], value):
                yield from filter(None, (constant_text(each, {}) for each in ast.walk(value)))


def _imported_at_once(tree: ast.Module) -> Iterator[str]:
    """Yields the modules that a file imports whenever it is collected."""
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from imported_modules(ast.Module([node], []))
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef) and re.search(
            r"importorskip|allow_module_level", ast.unparse(node)
        ):
            return


def _plugins(suite: Suite, settings: PytestSettings, groups: Groups) -> Iterable[str]:
    """Returns the plugins that pytest's settings ask for, and the declared ones that tests use."""
    addopts = settings.words("addopts")
    options = [re.sub(r"^-n.*", "n", word).lstrip("-") for word in addopts if word.startswith("-")]
    starts = {re.split(r"[-_=]", word)[0] for word in (*options, *settings.values)}
    asked = {_PLUGINS[word] for word in starts if word in _PLUGINS}
    asked |= {re.split(r"[^\w.-]", each)[0] for each in settings.words("required_plugins")}
    words = {*starts, *(word.partition("=")[0] for word in options), *addopts}
    for node in (node for tree in suite.trees for node in ast.walk(tree)):
        match node:
            case ast.Attribute(ast.Attribute(attr="mark"), word):
                words.add(word)
            case ast.FunctionDef(name, given) if name.startswith("test"):
                words.update(each.arg for each in given.args)
    spelt = {word.replace("_", "-").removeprefix("pytest-") for word in words}
    used = {f"pytest-{_PLUGIN_WORDS.get(word, word)}" for word in spelt}
    return asked | (used & {_name(each) for _, group in groups for each in group})
