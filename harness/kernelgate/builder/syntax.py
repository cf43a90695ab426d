"""Reads facts from a project's Python files, without running them."""

import ast
import logging
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

_log = logging.getLogger(__name__)


def parse(file: Path) -> ast.Module:
    """Returns the syntax tree of `file`, which is empty if this Python cannot read the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError) as error:
        _log.info("%s is not read: %s", file, error)
        return ast.Module([], [])


def imported_modules(scope: ast.AST) -> Iterator[str]:
    """Yields the absolute imports in `scope`. `from a import b` gives `a`, and `a.b` too."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.expr):
            yield from imported_modules(node)


def constant_text(node: ast.AST, known: Mapping[str, str]) -> str:
    """Returns the text that `node` gives, or an empty one if that takes more than `known` names."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return known.get(name, "")
        case ast.FormattedValue(value):
            return constant_text(value, known)
        case ast.Call(ast.Attribute(value, "upper")):
            return constant_text(value, known).upper()
        case ast.JoinedStr(parts):
            texts = [constant_text(part, known) for part in parts]
        case ast.BinOp(left, ast.Add(), right):
            texts = [constant_text(left, known), constant_text(right, known)]
        case _:
            return ""
    return "".join(texts) if all(texts) else ""
