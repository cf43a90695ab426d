"""Writes the C side of the definitions in `kernelgate.emulator.codegen.abi`.

Usage: python scripts/abi_headers.py
"""

import ast
import inspect
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path

from kernelgate.emulator.codegen import abi
from kernelgate.emulator.codegen.structs import Field, Scalar, Struct

FOLDER = Path(abi.__file__).parents[1] / "runtime"
_START = "/* scripts/abi_headers.py writes the following from `codegen/abi.py`. Do not edit it. */"
_END = "/* The generated definitions end here. */"
_COLUMNS = 100


def _assignments(body: list[ast.stmt], lines: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each name that is assigned in `body`, with the comment just above the assignment."""
    for node in body:
        if isinstance(node, ast.Assign):
            comment: list[str] = []
            for line in reversed(lines[: node.lineno - 1]):
                if not line.lstrip().startswith("# "):
                    break
                comment.insert(0, line.lstrip().removeprefix("# "))
            yield ast.unparse(node.targets[0]), " ".join(comment)


def _explanations() -> dict[str, str]:
    """Maps each `name` and each `Class.member` in abi.py to its docstring or its comment."""
    source = inspect.getsource(abi)
    body, lines = ast.parse(source).body, source.splitlines()
    found = dict(_assignments(body, lines))
    for node in body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = ast.get_docstring(node) or ""
            found |= {f"{node.name}.{name}": text for name, text in _assignments(node.body, lines)}
    return found


_EXPLANATIONS = _explanations()


def _comment(name: str, depth: int = 0) -> list[str]:
    """Returns the lines of the C comment, if any, for a definition that is `depth` braces deep."""
    text = " ".join(_EXPLANATIONS.get(name, "").split())
    if not text:
        return []
    indent = "  " * depth
    # The end mark is joined to the last word, so that it is never alone on a line.
    lines = textwrap.wrap(
        f"{text}_*/", _COLUMNS, initial_indent=f"{indent}/* ", subsequent_indent=f"{indent}   "
    )
    return [*lines[:-1], lines[-1].removesuffix("_*/") + " */"]


def _enum(enum: type[IntEnum]) -> Iterator[str]:
    yield "enum {"
    for member, (name, value) in zip(enum.__members__, abi.enumerators(enum).items(), strict=True):
        yield from _comment(f"{enum.__name__}.{member}", 1)
        yield f"{name} = {value},"
    yield "};"


def _declaration(name: str, field: Field) -> str:
    declarator = name + "".join(f"[{length}]" for length in field.shape)
    aligned = f"_Alignas({field.alignment}) " if field.alignment > field.natural_alignment else ""
    if isinstance(field.element, Scalar):
        return f"{aligned}{field.element.declaration.format(declarator)};"
    return f"{aligned}{field.element.__name__} {declarator};"


def _struct(struct: type[Struct]) -> Iterator[str]:
    by_offset: dict[int, list[str]] = {}
    for name, field in struct.FIELDS.items():
        by_offset.setdefault(field.offset, []).append(name)
    yield f"typedef struct {struct.__name__} {{"
    for names in by_offset.values():
        is_union = len(names) > 1
        lines = []
        for name in names:
            lines += _comment(f"{struct.__name__}.{name}", 2 if is_union else 1)
            lines.append(_declaration(name, struct.FIELDS[name]))
        yield from ["union {", *lines, "};"] if is_union else lines
    yield f"}} {struct.__name__};"


def _definition(name: str) -> str:
    definition, lines = getattr(abi, name), _comment(name)
    if isinstance(definition, int):
        lines.append(f"enum {{ {name} = {definition} }};")
    elif issubclass(definition, Struct):
        lines += _struct(definition)
    else:
        lines += _enum(definition)
    return "\n".join(lines)


def header(name: str) -> str:
    """Returns the text of a header, with the part between its two marks written anew."""
    file = FOLDER / name
    before, rest = file.read_text().split(_START)
    _, after = rest.split(_END)
    definitions = map(_definition, abi.HEADERS[name].split())
    text = before + "\n\n".join([_START, *definitions, _END]) + after
    formatter = [str(Path(sys.executable).with_name("clang-format")), f"--assume-filename={file}"]
    return subprocess.check_output(formatter, input=text, text=True)


if __name__ == "__main__":
    for each in abi.HEADERS:
        (FOLDER / each).write_text(header(each))
