"""Reads a matrix file, and merges it over the file that it `extends`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernelgate.config.accuracy import read_expected, read_op_references
from kernelgate.config.reader import Table
from kernelgate.config.toml import read_toml


def read_extended(path: Path, keys: Sequence[str], children: tuple[Path, ...] = ()) -> Table:
    """Reads `path` over the file that it extends. Tables are merged, and other values replaced."""
    top = Table(read_toml(path), str(path), "", keys)
    if not (name := top.text("extends")):
        return top
    base = path.parent / name
    if base.parent.resolve() != path.parent.resolve() or not base.is_file():
        top.fail("extends", f"names {name}. It should name a matrix file in the same folder.")
    if base.resolve() in (*children, path.resolve()):
        top.fail("extends", "leads back to itself. Remove it.")
    beneath = read_extended(base, keys, (*children, path.resolve()))
    return Table(_merged(_in_one_spelling(beneath), _in_one_spelling(top)), top.file, "", keys)


def target_tables(top: Table) -> Table:
    """Returns the [target.*] tables, each under its target's canonical name, such as sm90."""
    if not isinstance(top.data.get("target", {}), dict):
        top.fail("target", "holds tables such as [target.sm90]. Did you mean targets?")
    tables = top.table("target", None)
    # To TOML, [target.9.0] is a table 0 inside a table 9.
    majors = [name for name in tables.data if re.fullmatch(r"(?i)(sm_?)?(\d|1\d)", name)]
    named = [(name, each) for name, each in tables.data.items() if name not in majors]
    named += [(f"{m}.{n}", each) for m in majors for n, each in tables.table(m, None).data.items()]
    found: dict[str, Any] = {}
    for name, each in named:
        if (target := str(tables.target(name, name))) in found:
            tables.fail(name, f"is a second table for {target}. Join the two.")
        found[target] = each
    return Table(found, tables.file, tables.name, None)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    nested = {k for k in base.keys() & over.keys() if type(base[k]) is type(over[k]) is dict}
    return base | over | {key: _merged(base[key], over[key]) for key in nested}


def _in_one_spelling(top: Table) -> dict[str, Any]:
    """Returns the data of `top` with its keys and values in one canonical spelling.

    What two files spell differently would otherwise be replaced, and not merged.
    """
    data = {k: _section(top, k) if isinstance(v, dict) else v for k, v in top.data.items()}
    if "target" in data:
        targets = target_tables(top)
        data["target"] = {name: _section(targets, name) for name in targets.data}
    return data


def _section(parent: Table, name: str) -> dict[str, Any]:
    table = parent.table(name, [key.replace("_", "-") for key in parent.table(name, None).data])
    data = dict(table.data)
    # In [accuracy] and [[scenario]], a list under `env` is a list of alternatives.
    if "env" in data and not (isinstance(data["env"], list) and name in ("accuracy", "scenario")):
        data["env"] = table.variables("env")
    if "config-settings" in data:
        data["config-settings"] = table.settings("config-settings")
    if "expected" in data:
        data["expected"] = read_expected(table)
    if "op-references" in data:
        data["op-references"] = read_op_references(table)
    return data
