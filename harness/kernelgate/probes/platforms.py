"""Asks each platform plugin what it supports, and has the project's core try each value."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

from kernelgate.config.platforms import Platforms
from kernelgate.probes.ipc.child import Exchange, enter_project, large_imports, settle
from kernelgate.probes.ipc.forks import T, in_a_fork
from kernelgate.probes.ipc.messages import PLATFORMS, Asked, Claims, Failure, NoHardware


def _instance(kind: type) -> Any:
    """Returns an instance of a class, or the class itself if it is abstract or needs arguments."""
    try:
        return kind()
    except TypeError as error:
        print(f"{kind.__name__} is asked as a class, since it has no plain instance: {error}")
        return kind


def _platform(entry: metadata.EntryPoint | None, settings: Platforms) -> Any:
    """Returns the platform that an entry point names, or the base platform if `entry` is None.

    The result is None if the plugin says that its hardware is absent.
    """
    base = pkgutil.resolve_name(settings.base)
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
        raise TypeError(f"{entry.value} gives {found!r}, which is no subclass of {settings.base}")
    return found and _instance(found)


def _ask(platform: Any, settings: Platforms) -> Claims:
    named = settings.claims and partial(pkgutil.resolve_name(settings.claims), platform)
    ask, answers = named or getattr(platform, settings.hook), dict[str, bool | str]()
    for value in settings.values:
        try:
            answers[value] = bool(ask(value))
        except Exception as error:
            answers[value] = f"{type(error).__name__}: {error}"
    return Claims(answers)


def _claims(entry: metadata.EntryPoint, settings: Platforms) -> Claims | NoHardware:
    platform = _platform(entry, settings)
    return NoHardware() if platform is None else _ask(platform, settings)


def _exercise(entry: metadata.EntryPoint, settings: Platforms, value: str) -> None:
    pkgutil.resolve_name(settings.exercise)(_platform(entry, settings), value)
    settle()


def _base(settings: Platforms) -> Claims:
    if settings.exercise:
        pkgutil.resolve_name(settings.exercise)
    return _ask(_platform(None, settings), settings)


def main() -> None:
    exchange = Exchange(PLATFORMS)
    settings = exchange.request.settings
    with large_imports():
        importlib.import_module("torch")
    enter_project(exchange.request.wheel, exchange.request.project)

    def apart(name: str, work: Callable[..., T], *arguments: object) -> T | Failure:
        exchange.stage(name)
        return in_a_fork(name, work, *arguments, folder=exchange.folder, timeout=settings.timeout)

    base, platforms = apart("the base class", _base, settings), []
    entries = sorted(metadata.entry_points(group=settings.group), key=lambda each: each.name)
    for entry in entries if isinstance(base, Claims) else ():
        claims = apart(entry.name, _claims, entry, settings)
        values = claims.answers if settings.exercise and isinstance(claims, Claims) else ()
        tried = {v: apart(f"{entry.name}, {v}", _exercise, entry, settings, v) for v in values}
        platforms.append(Asked(entry.name, entry.module, claims, tried))
    exchange.answer.base, exchange.answer.platforms = base, platforms
    exchange.save()
