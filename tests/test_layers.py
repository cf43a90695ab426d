"""Imports point one way."""

import ast
import graphlib
import sys

from workshop import ROOT

PACKAGE = ROOT / "harness" / "kernelgate"
# A part may import only from the rows below its own.
LAYERS = [
    "__main__",
    "cli nox install pytest_plugin",
    "arguments starting progress github jobs",
    "__init__",
    "pipeline auditing executing merge",
    "output baseline grid",
    "render gate store",
    "checks",
    "builder probes drift",
    "virtual matrix",
    "binary evaluations",
    "environments settings process",
    "tables toml memo questions tracebacks",
    "targets files parallel",
    "results errors codes versions scores tolerances wording",
]
HEAVY = {"torch", "transformers", "lm_eval", "datasets"}


def name_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(file): file for file in PACKAGE.rglob("*.py")}


def imports(module):
    """Also those inside functions. A bare `import kernelgate` loads nothing, and is left out."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found - {"kernelgate"}


GRAPH = {module: imports(module) for module in MODULES}


def part(module):
    return [*module.split("."), "__init__"][1]


def test_each_part_imports_only_from_below():
    rows = {name: row for row, names in enumerate(LAYERS) for name in names.split()}
    assert set(rows) == set(map(part, MODULES))
    pairs = {(part(a), part(b)) for a in GRAPH for b in GRAPH[a] & MODULES.keys()}
    assert {(a, b) for a, b in pairs if a != b and rows[a] >= rows[b]} == set()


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
    bare = reached("kernelgate.nox", "kernelgate.install", "kernelgate.builder.launcher")
    assert {name.partition(".")[0] for name in bare} - sys.stdlib_module_names == {
        "kernelgate",
        "nox",
    }
    guest = (name for module in GRAPH if ".guest." in module for name in GRAPH[module])
    assert not set(guest) & MODULES.keys()


def reached(*modules):
    found = list(modules)
    for module in found:
        found += GRAPH.get(module, set()) - set(found)
    return set(found)
