"""Reads a project's settings for pytest, from the file that pytest would choose."""

import configparser
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelgate.config.toml import read_toml
from kernelgate.errors import InputError
from kernelgate.support.files import read_text

_FILES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)


@dataclass(frozen=True)
class PytestSettings:
    file: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)

    def words(self, key: str) -> list[str]:
        value = self.values.get(key, [])
        try:
            return list(map(str, value)) if isinstance(value, list) else shlex.split(str(value))
        except ValueError as error:
            raise InputError(
                f"{self.file}: pytest's {key} cannot be split into words ({error}). Correct it."
            ) from None


def read_settings(project: Path) -> PytestSettings:
    for file in (project / name for name in _FILES):
        if file.is_file() and (values := _section(file)) is not None:
            return PytestSettings(file, values)
    return PytestSettings()


def _section(file: Path) -> dict[str, Any] | None:
    """Returns pytest's section of `file`, or None if pytest would look further."""
    if file.name == "pyproject.toml":
        table = read_toml(file).get("tool", {}).get("pytest")
        return None if table is None else dict(table.get("ini_options", table))
    if file.suffix == ".toml":
        return dict(read_toml(file).get("pytest", {}))
    sections = read_ini(file)
    name = "tool:pytest" if file.name == "setup.cfg" else "pytest"
    return sections.get(name, {} if "pytest" in file.name else None)


def read_ini(file: Path) -> dict[str, dict[str, str]]:
    """Returns the sections of an INI file, or none if there is no such file."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(read_text(file) if file.is_file() else "", file.name)
    except configparser.Error as error:
        problem = " ".join(str(error).split())
        raise InputError(f"{file} is no valid INI file: {problem}. Correct it.") from None
    return {name: {k: v or "" for k, v in parser.items(name)} for name in parser.sections()}
