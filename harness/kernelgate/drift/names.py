"""Follows a name to its definition, through imports and re-exports."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from kernelgate.drift.tree import Tree

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Verdict(Enum):
    MISSING = "missing"
    # The name may exist, and only running the code would tell what it is.
    OPAQUE = "opaque"


class Class(NamedTuple):
    tree: Tree
    module: str
    node: ast.ClassDef

    @property
    def file(self) -> str:
        return self.tree.files[self.module]

    @property
    def methods(self) -> dict[str, Function]:
        return {each.name: each for each in self.node.body if isinstance(each, Function)}


# The result of a lookup. A string is the name of a module.
Found = Class | str | Verdict


@dataclass
class _Scope:
    # Each name's bindings: a class, `(module, name)` for an import, or None for anything else. A
    # name that is bound in several places has several.
    bound: dict[str, list[ast.ClassDef | tuple[str, str] | None]] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    dynamic: bool = False


def is_for_typing(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).rpartition(".")[2] == "TYPE_CHECKING"


def _statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields every node that runs at a module's top level."""
    for node in body:
        yield node
        if isinstance(node, ast.If) and is_for_typing(node):
            yield from _statements(node.orelse)
        elif not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            declared = isinstance(node, ast.AnnAssign) and node.value is None
            yield from _statements(() if declared else ast.iter_child_nodes(node))


def _scope(tree: Tree, module: str, parsed: ast.Module) -> _Scope:
    scope = _Scope()

    def bind(name: str, value: ast.ClassDef | tuple[str, str] | None = None) -> None:
        scope.bound.setdefault(name, []).append(value)

    for node in _statements(parsed.body):
        if isinstance(node, ast.ClassDef | Function):
            bind(node.name, node if isinstance(node, ast.ClassDef) else None)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bind(node.id)
        elif isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                bind(each.asname or top, (each.name if each.asname else top, ""))
        elif isinstance(node, ast.ImportFrom):
            source = tree.absolute(module, node)
            if node.names[0].name == "*":
                scope.stars.append(source)
            for each in node.names:
                bind(each.asname or each.name, (source, each.name))
    scope.dynamic = "__getattr__" in scope.bound
    return scope


def _may_bind_late(parsed: ast.Module, name: str) -> bool:
    """Returns whether a module may bind `name` by `global`, `globals()`, `exec` or `sys.modules`.

    This walks the whole file, so it is called only for a name that was not found.
    """
    for node in ast.walk(parsed):
        if isinstance(node, ast.Global) and name in node.names:
            return True
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("globals", "exec"):
            return True
        if isinstance(node, ast.Subscript) and ast.unparse(node) == "sys.modules[__name__]":
            return True
    return False


class Names:
    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = trees
        self._scopes: dict[str, _Scope] = {}
        self._known: dict[tuple[str, str], Found] = {}

    def _tree(self, module: str) -> Tree | None:
        return next((tree for tree in self._trees if tree.has(module)), None)

    def module(self, name: str) -> Found:
        """Returns `name` if that module exists, or else whether it is missing or opaque.

        An extension module, or a plain file, can create submodules at run time.
        """
        if self._tree(name):
            return name
        parent = name.rpartition(".")[0]
        if not parent:
            return Verdict.OPAQUE
        tree = self._tree(parent)
        if tree is None:
            return self.module(parent)
        parsed = tree.parse(parent)
        makes_them = parsed and any(
            isinstance(n, ast.Attribute) and n.attr == "modules" for n in ast.walk(parsed)
        )
        is_extension = parent in tree.files and not parsed
        return Verdict.OPAQUE if makes_them or is_extension else Verdict.MISSING

    def lookup(self, module: str, name: str) -> Found:
        key = module, name
        if key not in self._known:
            # A lookup that leads back to itself counts as missing on that path.
            self._known[key] = Verdict.MISSING
            self._known[key] = self._lookup(module, name)
        return self._known[key]

    def _lookup(self, module: str, name: str) -> Found:
        tree = self._tree(module)
        if tree is None:
            return self.module(module)
        parsed, below = tree.parse(module), f"{module}.{name}"
        if parsed is None:
            usual = Verdict.OPAQUE if module in tree.files else Verdict.MISSING
            return below if tree.has(below) else usual
        if module not in self._scopes:
            self._scopes[module] = _scope(tree, module, parsed)
        scope = self._scopes[module]
        if bound := scope.bound.get(name):
            value = bound[0] if len(bound) == 1 else None
            if isinstance(value, ast.ClassDef):
                return Class(tree, module, value)
            found = value and (self.lookup(*value) if value[1] else self.module(value[0]))
            if isinstance(found, Class | str):
                return found
            return below if tree.has(below) else Verdict.OPAQUE
        if tree.has(below):
            return below
        for source in reversed(scope.stars):
            if (found := self.lookup(source, name)) is not Verdict.MISSING:
                return found
        late = scope.dynamic or name.startswith("__") or _may_bind_late(parsed, name)
        return Verdict.OPAQUE if late else Verdict.MISSING

    def evaluate(self, module: str, node: ast.expr) -> Found:
        """Resolves an expression of the kind found in a list of base classes."""
        if isinstance(node, ast.Subscript):
            return self.evaluate(module, node.value)
        if isinstance(node, ast.Name):
            return self.lookup(module, node.id)
        if isinstance(node, ast.Attribute) and isinstance(
            owner := self.evaluate(module, node.value), str
        ):
            return self.lookup(owner, node.attr)
        return Verdict.OPAQUE

    def ancestors(self, start: Class, path: tuple[Class, ...] = ()) -> list[Class]:
        """Returns the base classes that can be resolved, each after all that derive from it."""
        found = []
        for base in (self.evaluate(start.module, node) for node in start.node.bases):
            if isinstance(base, Class) and base not in (start, *path):
                found += [base, *self.ancestors(base, (start, *path))]
        return list(reversed(dict.fromkeys(reversed(found))))
