"""Imports point one way."""

import ast
import graphlib
import re
import sys
from collections import Counter
from importlib.util import resolve_name

import pytest

from workshop import ROOT

PACKAGE = ROOT / "harness" / "kernelgate"
# A part may import only from the rows below its own.
LAYERS = [
    "__main__",
    "cli nox install pytest_plugin",
    "__init__ results",
    "commands",
    "ci",
    "render",
    "verdict",
    "checks",
    "builder probes drift",
    "virtual",
    "emulator",
    "config",
    "report",
    "binary",
    "cuda",
    "support",
    "errors",
]
# The same rule holds inside these two parts. The longest prefix of a module's name gives its row.
INNER_LAYERS = {
    "emulator": [
        "compilers",
        "compiled",
        "runtime",
        "codegen.kernel codegen.passes codegen.function",
        "codegen.isa",
        "sanitizer.instrument",
        "codegen",
        "analysis",
        "ptx",
        "errors sanitizer",
    ],
    "virtual": [
        "session",
        "host",
        "guest.hooks guest.pytest_plugin",
        "guest.autotuning guest.varying",
        "guest.pytorch",
        "guest",
        "guest.protocol",
    ],
}
MAX_FILES_IN_A_FOLDER = 18
HEAVY = {"torch", "transformers", "lm_eval", "datasets"}


def name_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(file): file for file in PACKAGE.rglob("*.py")}


def imports_in(source, package):
    """Returns the imports, also those in functions, but for `kernelgate`, which loads nothing."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{origin}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else origin for name in names}
    return found - {"kernelgate"}


def imports(module):
    file = MODULES[module]
    return imports_in(file.read_text(), name_of(file.with_name("__init__.py")))


GRAPH = {module: imports(module) for module in MODULES}


def part(module):
    return [*module.split("."), "__init__"][1]


def upward(graph):
    rows = {name: row for row, names in enumerate(LAYERS) for name in names.split()}
    assert set(rows) == set(map(part, MODULES))
    pairs = {(part(a), part(b)) for a in graph for b in graph[a] & MODULES.keys()}
    return {(a, b) for a, b in pairs if a != b and rows[a] >= rows[b]}


def test_each_part_imports_only_from_below():
    assert upward(GRAPH) == set()


@pytest.mark.parametrize(
    "line",
    ["from ..checks import ops", "from .. import checks", "def f(): import kernelgate.checks.ops"],
)
def test_an_import_from_above_is_seen_however_it_is_spelt(line):
    graph = {"kernelgate.binary.elf": imports_in(line, "kernelgate.binary")}
    assert upward(graph) == {("binary", "checks")}


def upward_inside(name, graph):
    rows = {
        f"kernelgate.{name}.{folder}.": row
        for row, folders in enumerate(INNER_LAYERS[name])
        for folder in folders.split()
    }

    def row_of(module):
        prefixes = [prefix for prefix in rows if f"{module}.".startswith(prefix)]
        assert prefixes, f"Give {module} a row of INNER_LAYERS."
        return rows[max(prefixes, key=len)]

    inside = {module for module in MODULES if module.startswith(f"kernelgate.{name}.")}
    pairs = {(a, b) for a in inside & graph.keys() for b in graph[a] & inside}
    return {(a, b) for a, b in pairs if row_of(a) > row_of(b)}


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("emulator", "ptx.module", "codegen.ir"), ("virtual", "guest.protocol.wire", "guest.calls")],
)
def test_the_folders_inside_a_part_import_only_from_below(name, low, high):
    assert upward_inside(name, GRAPH) == set()
    low, high = f"kernelgate.{name}.{low}", f"kernelgate.{name}.{high}"
    assert upward_inside(name, {low: {high}}) == {(low, high)}


def test_no_folder_is_large_but_that_of_the_instruction_families():
    sources = (file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".c", ".h"))
    counts = Counter(str(file.parent.relative_to(PACKAGE)) for file in sources)
    large = {folder for folder, count in counts.items() if count > MAX_FILES_IN_A_FOLDER}
    assert large <= {"emulator/codegen/isa"}


def test_the_top_level_is_small_and_the_manual_describes_each_folder():
    assert len(list(PACKAGE.glob("*.py"))) <= 8
    described = re.findall(r"^- `([\w/]+)/` ", (ROOT / "docs/architecture.md").read_text(), re.M)
    folders = {each.name for each in PACKAGE.iterdir() if each.is_dir()} - {"__pycache__"}
    assert {name for name in described if "/" not in name} == folders
    assert all((PACKAGE / name).is_dir() for name in described)


def test_no_cycle_inside_a_part_either():
    order = graphlib.TopologicalSorter({a: GRAPH[a] & MODULES.keys() for a in GRAPH}).static_order()
    assert set(order) == set(MODULES)


def test_only_child_processes_import_torch():
    users = {a for a in GRAPH if HEAVY & {name.partition(".")[0] for name in GRAPH[a]}}
    assert not users & reached("kernelgate.cli", "kernelgate", "kernelgate.pytest_plugin")
    assert all(
        name.startswith(("kernelgate.probes.", "kernelgate.virtual.guest.")) for name in users
    )


def test_what_runs_in_a_bare_python_needs_only_the_standard_library():
    bare = reached("kernelgate.nox", "kernelgate.install", "kernelgate.builder.wrapper.main")
    assert {name.partition(".")[0] for name in bare} - sys.stdlib_module_names == {
        "kernelgate",
        "nox",
    }
    guest = {module for module in GRAPH if module.startswith("kernelgate.virtual.guest")}
    used = {name for module in guest for name in GRAPH[module]}
    assert "kernelgate.virtual.guest.protocol.link" in used
    outside = {name.partition(".")[0] for name in used - guest}
    assert outside - sys.stdlib_module_names == {"pytest", "torch"}
    # There, it goes by another name.
    assert not [
        m for m in guest if re.search(r"(from|import) kernelgate\b", MODULES[m].read_text())
    ]


def reached(*modules):
    found = list(modules)
    for module in found:
        found += GRAPH.get(module, set()) - set(found)
    return set(found)
