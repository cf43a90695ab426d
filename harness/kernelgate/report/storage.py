"""Converts a Report to and from JSON."""

import contextlib
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from kernelgate.errors import InputError, misspelt, suggest
from kernelgate.report import model, packing
from kernelgate.report.model import SCHEMA, Library, Report
from kernelgate.support.files import read_text

# msgspec converts and checks, and json reads and writes the text. A name that is not UTF-8 appears
# in a report as an escaped lone surrogate, which msgspec's own JSON refuses.


def to_json(report: Report) -> str:
    """Returns the report as indented JSON.

    Each library takes one line, because a library may list thousands of kernels.
    """
    head = msgspec.to_builtins(replace(report, libraries=()))
    head["libraries"] = list(map(_library, report.libraries))
    if _bulk(report) > packing.LARGEST_PLAIN:
        packing.pack(head)
    libraries = head.pop("libraries")
    text = json.dumps(head, indent=1, allow_nan=False)
    rows = ",".join(f"\n  {compact_json(each)}" for each in libraries)
    return f'{text[:-2]},\n "libraries": [{rows}\n ]\n}}\n'


def _library(library: Library) -> dict[str, Any]:
    """Converts a library to plain dicts and lists.

    Thousands of kernels share a few hundred placements, so each placement is converted once.
    """
    plain: dict[str, Any] = msgspec.to_builtins(replace(library, kernels=None))
    placements = {id(p): p for kernel in library.kernels or () for p in kernel.on.values()}
    known = {
        key: {name: value for name, value in vars(p).items() if value or name != "needs_driver"}
        for key, p in placements.items()
    }
    plain["kernels"] = library.kernels and [
        {"name": k.name, "source": k.source, "on": {t: known[id(p)] for t, p in k.on.items()}}
        for k in library.kernels
    ]
    return plain


def compact_json(value: object) -> str:
    """Returns `value` as compact ASCII JSON.

    msgspec is many times as quick as json, and is used if no name needs an escape.
    """
    with contextlib.suppress(UnicodeEncodeError):
        if (quick := msgspec.json.encode(value)).isascii():
            return quick.decode()
    return json.dumps(value, separators=(",", ":"))


def _bulk(report: Report) -> int:
    """Estimates how many bytes the report's kernels and lists of names take as JSON."""
    changes = report.comparison.changes if report.comparison else ()
    lists = [finding.items for cell in report.cells for finding in cell.findings]
    lists += [names for change in changes for names in (change.lost, change.gained)]
    kernels = (kernel for library in report.libraries for kernel in library.kernels or ())
    return sum(sum(map(len, each)) + 10 * len(each) for each in lists) + sum(
        len(k.name) + len(k.source) + 32 + 84 * len(k.on) for k in kernels
    )


def json_schema() -> dict[str, Any]:
    """Returns the report's JSON Schema, which `data/report.schema.json` holds."""
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "kernelgate report"}
    packed = {"type": "string", "description": "The long lists of a very large report."}
    own = {"required": ["schema"], "properties": {packing.KEY: packed}}
    return head | own | msgspec.json.schema(Report)


def is_report(path: Path) -> bool:
    """Returns whether `path` is a report, and not a wheel, a library or an installed package."""
    if not path.is_file():
        return path.suffix == ".json" or (path / "report.json").is_file()
    with path.open("rb") as file:
        return path.suffix != ".whl" and not file.read(4).startswith((b"PK", b"\x7fELF"))


def read_report(path: str | Path) -> Report:
    """Reads a `report.json`, or the one in a folder."""
    file = Path(path) / "report.json" if Path(path).is_dir() else Path(path)
    again = "Run kernelgate again to write a new one."
    try:
        data = json.loads(read_text(file), parse_float=_number, parse_constant=_number)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}. {again}") from None
    schema = data.get("schema") if isinstance(data, dict) else None
    if not isinstance(schema, int | float):
        raise InputError(f"{file} is not a kernelgate report: it has no schema number. {again}")
    if schema > SCHEMA:
        raise InputError(
            f"{file} has schema {schema}, and this kernelgate reads up to {SCHEMA}. "
            "Upgrade kernelgate."
        )
    try:
        packing.unpack(data)
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}. {again}") from None
    try:
        # Unknown keys are ignored, so that adding a key needs no new schema number.
        return msgspec.convert(data, Report)
    except ValueError as error:
        raise InputError(f"{file} is damaged: {_explain(error, data)} {again}") from None


class _NotFinite:
    """Replaces a NaN or an infinity. No field accepts it, so msgspec's error names its place."""


def _number(text: str) -> object:
    """Parses a JSON float. A whole number becomes an int, since other tools write 1.0 for 1."""
    if not math.isfinite(value := float(text)):
        return _NotFinite()
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _explain(error: ValueError, data: Any) -> str:
    """Returns a message with the place of the value that msgspec refused, and a likely fix."""
    problem, _, place = str(error).partition(" - at `$")
    steps = re.findall(r"\w+|\.\.\.", place)
    where, value, kind = ".".join(["report", *steps]), data, msgspec.inspect.type_info(Report)
    # msgspec does not say which key of a mapping it was at.
    for step in () if "..." in steps else steps:
        value = value[int(step) if isinstance(value, list) else step]
        kind = _inside(kind, step)
    if absent := re.fullmatch(r"Object missing required field `(\w+)`", problem):
        unknown = value.keys() - _fields(kind).keys() if "..." not in steps else ()
        return f"{where}.{absent[1]} is missing. {misspelt(absent[1], unknown)}".rstrip()
    if isinstance(kind, msgspec.inspect.LiteralType):
        # msgspec sorts the choices, whereas the model lists them in a more helpful order.
        declared = (get_args(each) for each in vars(model).values() if get_origin(each) is Literal)
        choices = next((each for each in declared if set(each) == set(kind.values)), kind.values)
        return f"{where} is {value!r:.80}. {suggest(str(value), map(str, choices))}"
    if _NotFinite.__name__ in problem:
        return f"{where} should be a finite number."
    return f"{where}: {problem}."


def _fields(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in kind.fields}


def _inside(kind: Any, step: str) -> Any:
    """Returns the type of the field or item `step` of `kind`, without any `| None`."""
    inner = kind.item_type if step.isdecimal() else _fields(kind)[step]
    return inner.types[0] if isinstance(inner, msgspec.inspect.UnionType) else inner
