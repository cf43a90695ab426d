"""Reads the [platforms] table of a matrix file."""

from dataclasses import dataclass
from pathlib import Path

from kernelgate.config.reader import Table


@dataclass(frozen=True)
class Platforms:
    base: str
    group: str
    values: tuple[str, ...]
    # Exactly one of `hook` and `claims` is set.
    hook: str = ""
    claims: str = ""
    exercise: str = ""
    plugins: tuple[Path, ...] = ()
    timeout: int = 300


def read_platforms(top: Table, folder: Path) -> Platforms:
    keys = ("base", "group", "hook", "claims", "values", "exercise", "plugins", "timeout")
    table = top.table("platforms", keys)
    if bool(table.text("hook")) == bool(table.text("claims")):
        table.fail("hook", "or claims says what a platform supports. Give one of the two.")
    if not table.texts("values"):
        table.fail("values", "is missing. Add the values to ask each platform about.")
    one_text = isinstance(table.data["values"], str)
    plugins = tuple(table.path("plugins", each, folder) for each in table.texts("plugins"))
    return Platforms(
        base=table.function("base", "the class that platforms derive from"),
        group=table.required_text("group", "the group of the plugins' entry points"),
        values=tuple(dict.fromkeys(table.words("values") if one_text else table.texts("values"))),
        hook=table.text("hook"),
        claims=table.function("claims"),
        exercise=table.function("exercise"),
        plugins=plugins,
        timeout=table.number("timeout", Platforms.timeout),
    )
