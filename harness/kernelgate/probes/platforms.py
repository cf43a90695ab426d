"""Asks each platform what it supports, and has the core try it."""

import importlib
import pkgutil
from functools import partial
from importlib import metadata
from typing import Any

from kernelgate.probes.common import Exchange, enter_project, large_imports, settle
from kernelgate.probes.forks import Result, in_a_fork


def _instance(kind: type) -> Any:
    """The class itself, where it is abstract or wants arguments."""
    try:
        return kind()
    except TypeError:
        return kind


def _platform(entry: metadata.EntryPoint | None, settings: dict[str, Any]) -> Any:
    """With no entry, the base. None where a plugin says that its hardware is absent."""
    base = pkgutil.resolve_name(settings["base"])
    if entry is None:
        bare: Any = type(base)(base.__name__, (base,), {})
        bare.__abstractmethods__ = frozenset()
        return _instance(bare)
    found = entry.load()
    if not isinstance(found, type) and callable(found):
        found = found()
    if isinstance(found, str):
        found = pkgutil.resolve_name(found)
    if found is not None and not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(
            f"{entry.value} gives {found!r}, which is no subclass of {settings['base']}"
        )
    return found and _instance(found)


def _claims(entry: metadata.EntryPoint | None, settings: dict[str, Any]) -> Result:
    """Each answer is a truth value, or the text of what the hook raised."""
    platform = _platform(entry, settings)
    if platform is None:
        return {"absent": True}
    named = settings["claims"] and partial(pkgutil.resolve_name(settings["claims"]), platform)
    ask, answers = named or getattr(platform, settings["hook"]), dict[str, bool | str]()
    for value in settings["values"]:
        try:
            answers[value] = bool(ask(value))
        except Exception as error:
            answers[value] = f"{type(error).__name__}: {error}"
    return {"claims": answers}


def _exercise(entry: metadata.EntryPoint, settings: dict[str, Any], value: str) -> Result:
    pkgutil.resolve_name(settings["exercise"])(_platform(entry, settings), value)
    settle()
    return {"done": True}


def _base(settings: dict[str, Any]) -> Result:
    if settings["exercise"]:
        pkgutil.resolve_name(settings["exercise"])
    return _claims(None, settings)


def main() -> None:
    exchange = Exchange()
    settings = exchange.request["settings"]
    with large_imports():
        importlib.import_module("torch")
    enter_project(exchange.request)

    def apart(name: str, work: Any, *arguments: Any) -> Result:
        exchange.answer(stage=name)
        return in_a_fork(name, partial(work, *arguments), exchange.folder, settings["timeout"])

    base, platforms = apart("the base class", _base, settings), []
    entries = sorted(metadata.entry_points(group=settings["group"]), key=lambda each: each.name)
    for entry in entries if "claims" in base else ():
        asked = apart(entry.name, _claims, entry, settings)
        values = asked.get("claims", ()) if settings["exercise"] else ()
        tried = {v: apart(f"{entry.name}, {v}", _exercise, entry, settings, v) for v in values}
        platforms.append(asked | {"name": entry.name, "module": entry.module, "tried": tried})
    exchange.answer(base=base, platforms=platforms)
