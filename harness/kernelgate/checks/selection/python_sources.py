"""Digests of a Python file's functions and of the rest of it, which ignore comments and layout."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from kernelgate.support.files import digest

Function = ast.FunctionDef | ast.AsyncFunctionDef
# These decorators do nothing that another test could notice.
_INERT = re.compile(
    r"pytest\.mark\..*|(triton|gluon)\.(jit|autotune|heuristics|constexpr_function)"
)
# A function with such a decorator may be compiled from its source or its bytecode, and never run.
_COMPILES = re.compile(r"(?i)jit|kernel|script|prim_func|vectorize")
_MUTATORS = {"setdefault", "append", "add", "update", "extend", "insert"}


class PythonSource(msgspec.Struct, frozen=True):
    # The digest of all that is not within a function.
    module: str
    # The digest of each function or method, with the functions inside it, by its qualified name.
    functions: dict[str, str] = {}
    # The first line, the last line and the name of each of those functions.
    spans: list[tuple[int, int, str]] = []
    # The first lines of the functions that may keep a result for a later caller, and of those among
    # them that a later caller does not even enter.
    stateful: list[int] = []
    cached: list[int] = []
    # Every part of the names that the file imports.
    imports: list[str] = []


def read_python(data: bytes) -> PythonSource:
    try:
        return _read(ast.parse(data))
    except (SyntaxError, ValueError, RecursionError):
        # The tests' Python may be newer than ours. The whole file then counts as one function.
        return PythonSource(digest(data))


def _read(tree: ast.Module) -> PythonSource:
    nodes = list(ast.walk(tree))
    every = [each for each in nodes if isinstance(each, Function)]
    cached = [f for f in every if any(re.search("(?i)cache|memo", d) for d in _decorators(f))]
    stateful = [each for each in every if each in cached or _keeps_state(each)]
    names = [each.name for each in nodes if isinstance(each, ast.alias)]
    names += [each.module or "" for each in nodes if isinstance(each, ast.ImportFrom)]
    dumps, spans = defaultdict(list), []
    for name, function, siblings in list(_outermost(tree, "")):
        dumps[name].append(ast.dump(function))
        spans.append((_first_line(function), function.end_lineno or 0, name))
        _reduce(function, siblings)
    return PythonSource(
        digest(ast.dump(tree)),
        {name: digest(each) for name, each in dumps.items()},
        spans,
        list(map(_first_line, stateful)),
        list(map(_first_line, cached)),
        sorted({part for name in names for part in name.split(".")}),
    )


def _outermost(node: ast.AST, prefix: str) -> Iterator[tuple[str, Function, list[ast.AST]]]:
    """Yields each function that is in no other, with its name and the list that holds it."""
    for _, children in ast.iter_fields(node):
        for child in children if isinstance(children, list) else ():
            if isinstance(child, Function):
                yield prefix + child.name, child, children
            elif isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
                inside = f"{child.name}." if isinstance(child, ast.ClassDef) else ""
                yield from _outermost(child, prefix + inside)


def _reduce(function: Function, siblings: list[ast.AST]) -> None:
    """Leaves of a function what a test could notice without calling it."""
    decorators = _decorators(function)
    active = [each for each in decorators if not _INERT.fullmatch(each)]
    if active:
        function.body = function.body if any(map(_COMPILES.search, active)) else []
    elif decorators or function.name.startswith("test"):
        siblings.remove(function)
    else:
        siblings[siblings.index(function)] = ast.Name(function.name)


def _decorators(function: Function) -> list[str]:
    return [ast.unparse(each).partition("(")[0] for each in function.decorator_list]


def _first_line(function: Function) -> int:
    return min([function.lineno, *(each.lineno for each in function.decorator_list)])


def _keeps_state(function: Function) -> bool:
    """Returns whether a function stores into a global, a class or its own object."""
    nodes = list(ast.walk(function))
    own = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    own |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    own -= {"cls"} if function.name in ("__init__", "__post_init__") else {"cls", "self"}
    # A mutable default outlives the call too.
    if any(isinstance(each, ast.Dict | ast.List) for each in function.args.defaults):
        own = set()
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            return True
        if isinstance(node, ast.Attribute | ast.Subscript):
            mutates = isinstance(node, ast.Attribute) and node.attr in _MUTATORS
            if (mutates or isinstance(node.ctx, ast.Store)) and _root(node) not in own:
                return True
    return False


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
