"""Reads the [[scenario]] tables of a matrix file."""

import itertools
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from kernelgate.config.reader import Table
from kernelgate.cuda.device import MAX_DEVICES
from kernelgate.cuda.targets import Target

_SHARED_KEYS = ("name", "env", "args", "targets", "unsupported", "requires", "timeout", "devices")
# The keys of each kind of scenario.
_KINDS = {
    "serve": ("serve", "ready", "endpoint", "request", "expect"),
    "command": ("command", "ready", "expect"),
    "load": ("load", "infer"),
}
_OWN_KEYS = tuple(dict.fromkeys(key for keys in _KINDS.values() for key in keys))
_MAX_SETTINGS = 1000


@dataclass(frozen=True)
class Setting:
    env: dict[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(
            [*(f"{k}={shlex.quote(v)}" for k, v in self.env.items()), *map(shlex.quote, self.args)]
        )

    def includes(self, part: "Setting") -> bool:
        starts = range(len(self.args) + 1)
        has_args = any(self.args[at : at + len(part.args)] == part.args for at in starts)
        return has_args and part.env.items() <= self.env.items()


@dataclass(frozen=True)
class Unsupported:
    setting: Setting
    # The targets on which the setting is unsupported. Empty means all targets.
    targets: tuple[Target, ...] = ()
    # A regular expression that the refusal's message must match.
    message: str = ""


@dataclass(frozen=True)
class Scenario:
    name: str
    settings: tuple[Setting, ...]
    # A scenario has the functions `load` and `infer`, the server `serve`, or a `command` that ends.
    load: str = ""
    infer: str = ""
    serve: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    # A server's URL path, or a regular expression for a command's output.
    ready: str = ""
    endpoint: str = ""
    request: dict[str, Any] = field(default_factory=dict)
    expect: str = ""
    unsupported: tuple[Unsupported, ...] = ()
    requires: tuple[str, ...] = ()
    timeout: int = 900
    devices: int = 1
    # The targets on which the scenario runs. Empty means all targets.
    targets: tuple[Target, ...] = ()

    def is_for(self, target: Target) -> bool:
        return target in (self.targets or (target,))

    def name_of(self, setting: Setting) -> str:
        return f"{self.name} [{setting}]" if str(setting) else self.name

    def declared(self, setting: Setting, target: Target) -> Unsupported | None:
        fitting = (u for u in self.unsupported if target in (u.targets or (target,)))
        return next((each for each in fitting if setting.includes(each.setting)), None)


def read_scenarios(top: Table) -> tuple[Scenario, ...]:
    found: dict[str, Scenario] = {}
    for table in top.tables("scenario", (*_SHARED_KEYS, *_OWN_KEYS)):
        name = table.text("name") or f"scenario {len(found) + 1}"
        if name in found:
            table.fail("name", f"is {name!r} again. Give each scenario its own.")
        found[name] = _scenario(table, name)
    return tuple(found.values())


def _scenario(table: Table, name: str) -> Scenario:
    serve, command = table.command("serve"), table.command("command")
    kind = "serve" if serve else "command" if command else "load"
    for key in _OWN_KEYS:
        if key in table.data and key not in _KINDS[kind]:
            table.fail(key, "does not fit. Give load and infer, or serve or command with its keys.")
    is_program = kind != "load"
    envs = [each.variables("env") for each in table.alternatives("env")]
    # A list of words is one setting, and a list of lists is several.
    lists = any(isinstance(each, list) for each in table.values("args"))
    args = [each.command("args") for each in (table.alternatives("args") if lists else [table])]
    if len(envs) * len(args) > _MAX_SETTINGS:
        table.fail("env", f"and args make over {_MAX_SETTINGS:,} settings. Split the scenario.")
    settings = {str(s): s for s in itertools.starmap(Setting, itertools.product(envs, args))}
    unsupported = []
    for each in table.tables("unsupported", ("env", "args", "targets", "message")):
        part = Setting(each.variables("env"), each.command("args"))
        if not any(setting.includes(part) for setting in settings.values()):
            each.fail("env" if part.env else "args", "matches none of the settings. Correct it.")
        unsupported.append(Unsupported(part, each.targets("targets"), each.pattern("message")))
    return Scenario(
        name=name,
        settings=tuple(settings.values()),
        load="" if is_program else table.function("load", "what loads the model, or give serve"),
        infer="" if is_program else table.function("infer", "what uses the result of load"),
        serve=serve,
        command=command,
        ready=(_url_path(table, "ready") or "/health") if serve else table.pattern("ready"),
        endpoint=_url_path(table, "endpoint"),
        request=table.table("request", None).data,
        expect=table.pattern("expect"),
        unsupported=tuple(unsupported),
        requires=table.texts("requires"),
        timeout=table.number("timeout", Scenario.timeout),
        devices=table.number("devices", 1, most=MAX_DEVICES),
        targets=table.targets("targets"),
    )


def _url_path(table: Table, key: str) -> str:
    if (path := table.text(key)) and not re.fullmatch(r"(?!https?:)[!-~]+", path):
        table.fail(key, 'should be a path on the server, such as "/health".')
    return path and f"/{path.lstrip('/')}"
