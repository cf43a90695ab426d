"""Reads typed values from a TOML table. Accepts several spellings, and names each mistake."""

import difflib
import math
import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError, suggest

# Where each commonly misplaced key belongs. TOML puts a key into the table above it, wherever its
# author meant it to go.
_HOMES = {
    **dict.fromkeys(("extends", "project", "targets"), "at the top, before any [table]"),
    **dict.fromkeys(("env", "config-settings"), "under [build]"),
    "arch": "under [target.sm90] or its like",
    "modules": "under [import]",
    "require": "under [ops]",
}


class Table:
    def __init__(self, data: Any, file: str, name: str, keys: Iterable[str] | None) -> None:
        """Wraps `data`, and rejects keys not in `keys`. With None, the user chooses the keys."""
        self.file, self.name = file, name
        if not isinstance(data, dict):
            raise InputError(f"{file}: {name} should be a table, written [{name}].")
        self.data: dict[str, Any] = data
        if keys is not None:
            known = list(keys)
            self.data = {key.replace("_", "-"): value for key, value in data.items()}
            for key in (key for key in data if "_" in key and key.replace("_", "-") in data):
                self.fail(key, f"is {key.replace('_', '-')} again. Join the two.")
            for key in self.data:
                if key not in known:
                    advice = suggest(key, known)
                    if key in _HOMES and not advice.endswith("?"):
                        advice = f"It belongs {_HOMES[key]}."
                    self.fail(key, f"is not a known key. {advice}")

    def _path(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def fail(self, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self.file}: {self._path(key)} {problem}")

    def table(self, key: str, keys: Iterable[str] | None) -> "Table":
        return Table(self.data.get(key, {}), self.file, self._path(key), keys)

    def tables(self, key: str, keys: Iterable[str] | None) -> list["Table"]:
        return [
            Table(item, self.file, f"{self._path(key)}[{number}]", keys)
            for number, item in enumerate(self.values(key), 1)
        ]

    def values(self, key: str) -> list[Any]:
        value = self.data.get(key, [])
        return value if isinstance(value, list) else [value]

    def alternatives(self, key: str) -> list["Table"]:
        """Returns a table for each item of the list at `key`, in which `key` has only that item."""
        items = [{key: item} for item in self.values(key)] or [{}]
        return [Table(item, self.file, self.name, None) for item in items]

    def function(self, key: str, meaning: str = "") -> str:
        """Returns the "module:function" at `key`. The key is required if `meaning` is given."""
        name = self.required_text(key, meaning) if meaning else self.text(key)
        if name and not re.fullmatch(r"[\w.]+:[\w.]+", name):
            self.fail(key, 'should read "module:function".')
        return name

    def pattern(self, key: str) -> str:
        try:
            return re.compile(self.text(key)).pattern
        except re.error as error:
            self.fail(key, f"is no regular expression ({error}). Correct it.")

    def _text(self, key: str, value: Any) -> str:
        if isinstance(value, list | dict) or "\0" in str(value):
            self.fail(key, 'should be text, written "like this".')
        return str(value)

    def text(self, key: str, default: str = "") -> str:
        return self._text(key, self.data.get(key, default)).strip()

    def required_text(self, key: str, meaning: str) -> str:
        return self.text(key) or self.fail(key, f"is missing. Add it: {meaning}.")

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._text(key, value).strip() for value in self.values(key))

    def words(self, key: str) -> tuple[str, ...]:
        """Returns the words at `key`, which holds a list, or one text with commas or spaces."""
        return tuple(word for text in self.texts(key) for word in re.findall(r"[^,;\s]+", text))

    def path(self, key: str, text: str, folder: Path) -> Path:
        """Returns the path that `text` names from `folder`, and fails if it does not exist.

        The spellings of macOS and Windows are tried too: other Unicode forms, and backslashes.
        """
        spellings = [text, text.replace("\\", "/")]
        spellings += [unicodedata.normalize(f, each) for f in ("NFC", "NFD") for each in spellings]
        paths = [folder / os.path.expanduser(os.fsdecode(each.encode())) for each in spellings]
        path = next(filter(os.path.exists, paths), paths[0])
        if not os.path.exists(path):
            near = difflib.get_close_matches(path.name, [p.name for p in path.parent.glob("*")])
            advice = f"Did you mean {near[0]}?" if near else "Paths start from this file."
            self.fail(key, f"names {os.path.abspath(path)}, which does not exist. {advice}")
        return path.resolve()

    def _float(self, key: str, default: str = "") -> float:
        text = self.text(key, default)
        try:
            return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            return math.nan

    def real(self, key: str) -> float:
        value = self._float(key)
        return value if math.isfinite(value) else self.fail(key, "should be a number.")

    def fraction(self, key: str) -> float:
        if not 0 <= (value := self._float(key)) <= 1:
            self.fail(key, 'should be a number from 0 to 1, or a percentage such as "34%".')
        return value

    def command(self, key: str) -> tuple[str, ...]:
        value = self.data.get(key)
        try:
            return tuple(shlex.split(value)) if isinstance(value, str) else self.texts(key)
        except ValueError as error:
            self.fail(key, f"cannot be split into words ({error}). Write it as a list.")

    def number(self, key: str, default: int, least: int = 1, most: int | None = None) -> int:
        value = self._float(key, str(default))
        if not value.is_integer() or value < least:
            self.fail(key, f"should be a whole number, {least} or more.")
        if most is not None and value > most:
            self.fail(key, f"should be {most} or less.")
        return int(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self.data.get(key, default)
        if str(value).lower() not in ("true", "false"):
            self.fail(key, "should be true or false.")
        return str(value).lower() == "true"

    def variables(self, key: str) -> dict[str, str]:
        """Returns the environment variables at `key`: a table, or a shell's `NAME=value` words."""
        value = self.data.get(key, {})
        if isinstance(value, str | list) and all("=" in word for word in self.command(key)):
            value = dict(word.split("=", 1) for word in self.command(key))
        table = Table(value, self.file, self._path(key), None)
        for name in table.data:
            if not name or "=" in name:
                table.fail(name, "cannot be the name of an environment variable.")
        return {
            name: table._text(name, int(value) if isinstance(value, bool) else value)
            for name, value in table.data.items()
        }

    def settings(self, key: str) -> dict[str, str | list[str]]:
        """Returns the table at `key`, flattened to dotted names.

        TOML turns a dotted name into nested tables unless the name is quoted.
        """
        table, flat = self.table(key, None), dict[str, str | list[str]]()
        for name, value in table.data.items():
            if isinstance(value, dict):
                flat |= {f"{name}.{inner}": each for inner, each in table.settings(name).items()}
            elif isinstance(value, list):
                flat[name] = list(table.texts(name))
            else:
                flat[name] = str(value).lower() if isinstance(value, bool) else table.text(name)
        return flat

    def target(self, key: str, spelling: str) -> Target:
        try:
            return Target.parse(spelling)
        except InputError as error:
            self.fail(key, f"is wrong. {error}")

    def targets(self, key: str) -> tuple[Target, ...]:
        if isinstance(self.data.get(key), dict):
            self.fail(key, "should be a list. One target's own table is written [target.sm90].")
        if key in self.data and not self.words(key):
            self.fail(key, "is empty. Name a target, or remove the key.")
        spellings = list(filter(None, self.texts(key)))
        try:
            return Target.parse_all(spellings)
        except InputError as error:
            self.fail(key, f"is wrong. {error}")
