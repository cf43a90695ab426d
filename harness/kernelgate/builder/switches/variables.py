"""Finds the environment variables that a build's Python reads, also through helper functions.

A call of a function of the project's is followed with its constant arguments, so that
`flag("CUDA")` reads PKG_CUDA if `flag` asks for `f"PKG_{name}"`.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelgate.builder.syntax import constant_text, imported_modules, parse

_READERS = re.compile(r"(.*\.)?(getenv|environ(\.(get|pop|setdefault))?)")
_MAX_DEPTH = 3
_YES, _NO = ("1", "true", "on", "yes", "y"), ("0", "false", "off", "no", "n")


@dataclass(frozen=True)
class Variable:
    default: str
    # The texts that the build compares the variable's value with, the nearest comparison first.
    compared: tuple[str, ...]

    @property
    def yes(self) -> str:
        """The value that turns the variable on."""
        found = (each for each in self.compared if each.lower() in _YES)
        return next(found, "1")

    @property
    def is_boolean(self) -> bool:
        return any(each.lower() in (*_YES, *_NO) for each in (self.default, *self.compared))


def read_variables(scripts: Sequence[Path]) -> dict[str, Variable]:
    """Returns the variables that `scripts` read, and the modules beside them that they import."""
    trees = [parse(file) for file in scripts]
    for script, tree in zip(scripts, list(trees), strict=True):
        stems = (script.parent / name.replace(".", "/") for name in imported_modules(tree))
        trees += [parse(file) for stem in stems if (file := Path(f"{stem}.py")).is_file()]
    reader, found = _Reader(trees), dict[str, Variable]()
    for tree in trees:
        for name, variable in reader.reads_in(tree, reader.constants):
            first = found.get(name, variable)
            found[name] = Variable(first.default, (*first.compared, *variable.compared))
    return found


class _Reader:
    def __init__(self, trees: Sequence[ast.Module]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self.constants = {
            ast.unparse(node.targets[0]): text
            for tree in trees
            for node in tree.body
            if isinstance(node, ast.Assign) and (text := constant_text(node.value, {}))
        }

    def reads_in(
        self, scope: ast.AST, known: Mapping[str, str], depth: int = 0
    ) -> Iterator[tuple[str, Variable]]:
        for node in ast.walk(scope):
            for name, inner in self._reads_at(node, known, depth):
                yield name, Variable(inner.default, (*inner.compared, *self._compared(node)))

    def _reads_at(
        self, node: ast.AST, known: Mapping[str, str], depth: int
    ) -> Iterator[tuple[str, Variable]]:
        match node:
            case ast.Call(reader, [key, *rest]) if _READERS.fullmatch(ast.unparse(reader)):
                default = constant_text(rest[0], known) if rest else ""
            case ast.Subscript(reader, key, ast.Load()) | ast.Compare(
                key, [ast.In() | ast.NotIn()], [reader]
            ) if _READERS.fullmatch(ast.unparse(reader)):
                default = ""
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called)) if depth < _MAX_DEPTH:
                function = self._functions.get(called)
                if function and (given := _arguments(function, node, known)):
                    yield from self.reads_in(function, self.constants | given, depth + 1)
                return
            case _:
                return
        if re.fullmatch(r"\w+", name := constant_text(key, known), re.A):
            yield name, Variable(default, ())

    def _compared(self, node: ast.AST) -> list[str]:
        """Returns what the value of `node` is compared with, at once or after an assignment."""
        user = self._user_of(node)
        users = [user]
        if isinstance(user, ast.Assign) and isinstance(target := user.targets[0], ast.Name):
            scope: ast.AST = user
            while not isinstance(scope, ast.FunctionDef | ast.Module):
                scope = self._parents[scope]
            names = (each for each in ast.walk(scope) if isinstance(each, ast.Name))
            users = [self._user_of(each) for each in names if each.id == target.id]
        comparisons = (each for each in users if isinstance(each, ast.Compare))
        parts = (part for each in comparisons for part in ast.walk(each.comparators[0]))
        return [text for part in parts if (text := constant_text(part, {}))]

    def _user_of(self, node: ast.AST) -> ast.AST:
        """Returns the node that uses the value of `node`, past calls such as `.lower()`."""
        user = self._parents[node]
        while isinstance(user, ast.Attribute | ast.Call | ast.BoolOp):
            user = self._parents[user]
        return user


def _arguments(
    function: ast.FunctionDef, call: ast.Call, known: Mapping[str, str]
) -> dict[str, str]:
    """Returns the parameters of `function` to which `call` gives a constant text."""
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    given = dict(zip((n for n in names if n not in ("self", "cls")), call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords if each.arg}
    return {name: text for name, node in given.items() if (text := constant_text(node, known))}
