"""Reads a matrix file into a frozen Matrix."""

import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelgate.config.accuracy import Accuracy, read_accuracy
from kernelgate.config.build_files import has_build_files
from kernelgate.config.builds import Recipe, read_build
from kernelgate.config.environments import Wanted, read_environments
from kernelgate.config.extending import read_extended, target_tables
from kernelgate.config.platforms import Platforms, read_platforms
from kernelgate.config.reader import Table
from kernelgate.config.scenarios import Scenario, read_scenarios
from kernelgate.cuda.device import MAX_DEVICES
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError, suggest
from kernelgate.report.codes import NOT_RUN_CODES, REGISTRY
from kernelgate.report.model import Allowance

FILE_NAME = "kernelgate.toml"
MAX_SHARDS = 256
_KEYS = (
    *("extends", "project", "targets", "environment", "build", "target", "import", "ops"),
    *("launch", "scenario", "platforms", "accuracy", "allow", "emulate"),
)
_HOSTS = {"x86_64": "x86_64", "aarch64": "aarch64", "amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    requires: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    timeout: int = 3600
    devices: int = 1
    vary: bool = False
    # Among how many jobs a CI splits the tests.
    shards: int = 1


@dataclass(frozen=True)
class Matrix:
    project: Path
    # The targets, or empty if the file names none.
    targets: tuple[Target, ...] = ()
    build: Recipe = field(default_factory=Recipe)
    overrides: dict[Target, Recipe] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    import_timeout: int = 120
    require: tuple[str, ...] = ()
    accuracy: Accuracy | None = None
    allow: tuple[Allowance, ...] = ()
    launch: Launch | None = None
    environments: tuple[Wanted, ...] = ()
    # The targets that must have evidence `gpu`.
    on_gpu: tuple[Target, ...] = ()
    scenarios: tuple[Scenario, ...] = ()
    platforms: Platforms | None = None
    emulate: bool = True

    @property
    def needs_a_wheel(self) -> bool:
        """Whether the project has a build, or a check is configured that works on a wheel."""
        is_configured = self.scenarios or self.platforms or self.accuracy or self.require
        return bool(is_configured or self.build.command) or has_build_files(self.project)

    @property
    def is_run_in_place(self) -> bool:
        """Whether `[launch]` runs in a folder of which no wheel is made."""
        return bool(self.launch) and not self.needs_a_wheel

    def recipe(self, target: Target) -> Recipe:
        recipe = self.overrides.get(target, self.build)
        return replace(recipe, arch=recipe.arch or target.capability)

    def with_scenarios(self, names: Sequence[str]) -> "Matrix":
        """Returns the matrix with only the scenarios or settings in `names`, or all if empty.

        The names are those that the report uses.
        """
        known = [n for s in self.scenarios for n in (s.name, *map(s.name_of, s.settings))]
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"The matrix has no scenario {unknown[0]!r}. {suggest(unknown[0], known)}"
            )

        def wanted(scenario: Scenario) -> Scenario:
            exact = tuple(s for s in scenario.settings if scenario.name_of(s) in names)
            whole = scenario.settings if scenario.name in names else ()
            return replace(scenario, settings=exact or whole)

        return replace(self, scenarios=tuple(map(wanted, self.scenarios))) if names else self

    def with_variants(self, names: Sequence[str]) -> "Matrix":
        """Returns the matrix with only the accuracy variants in `names`, or all if empty."""
        every = self.accuracy.evaluations if self.accuracy else ()
        known = [name for each in every for name in each.names]
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"The matrix has no accuracy variant {unknown[0]!r}. {suggest(unknown[0], known)}"
            )
        wanted = tuple(each for each in every if set(each.names) & set(names))
        return replace(self, accuracy=replace(wanted[0], variants=wanted)) if names else self

    def release_recipe(self, targets: Sequence[Target]) -> Recipe:
        """Returns the recipe of one wheel for all of `targets` that can have this machine's CPU.

        The recipe has all their archs, and no target's own variables or settings.
        """
        recipes = (self.recipe(target) for target in targets)
        archs = [each.arch for each in recipes if each.host in ("", platform.machine())]
        return replace(self.build, arch=";".join(archs))


def load_matrix(path: Path) -> Matrix:
    """Reads a matrix file. A folder stands for its kernelgate.toml, or else for all defaults."""
    if path.is_dir():
        if not (path / FILE_NAME).is_file():
            return Matrix(path.resolve())
        path = path / FILE_NAME
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a project's folder or a matrix file.")
    if path.suffix == ".whl":
        raise InputError(f"{path} is a wheel. Pass it as --wheel {path}.")
    top = read_extended(path, _KEYS)
    project = top.path("project", top.text("project", "."), path.parent)
    if not project.is_dir():
        top.fail("project", f"names {project}, which is no folder. Name the folder that holds it.")
    build = read_build(top, project, path.parent)
    imports = top.table("import", ("modules", "timeout"))
    scenarios = read_scenarios(top)
    return Matrix(
        project=project,
        targets=top.targets("targets"),
        build=build,
        overrides=_overrides(target_tables(top), build),
        modules=imports.words("modules"),
        import_timeout=imports.number("timeout", Matrix.import_timeout),
        require=top.table("ops", ("require",)).words("require"),
        environments=read_environments(top),
        scenarios=scenarios,
        platforms=read_platforms(top, path.parent) if "platforms" in top.data else None,
        on_gpu=_on_gpu(top),
        emulate=top.flag("emulate", True),
        launch=_launch(top) if "launch" in top.data else None,
        accuracy=read_accuracy(top, path.parent, scenarios) if "accuracy" in top.data else None,
        allow=tuple(
            _allowance(table)
            for table in top.tables("allow", ("code", "subject", "library", "targets", "reason"))
        ),
    )


def _overrides(tables: Table, build: Recipe) -> dict[Target, Recipe]:
    recipes = {}
    for name in tables.data:
        target = tables.target(name, name)
        table = tables.table(
            name, ("arch", "env", "config-settings", "libraries", "host", "runner", "evidence")
        )
        arch = ";".join(table.texts("arch"))
        if arch and not re.fullmatch(r"(\d+\.\d[af]?(\+PTX)?([; ]+|$))+", arch):
            table.fail("arch", f'should read as torch\'s arch list does: "{target.capability}a".')
        host = table.text("host").lower()
        if host and host not in _HOSTS:
            table.fail("host", f"is no known CPU. {suggest(host, _HOSTS)}")
        recipes[target] = replace(
            build,
            arch=arch,
            env=build.env | table.variables("env"),
            config_settings=build.config_settings | table.settings("config-settings"),
            libraries=tuple(g for each in table.texts("libraries") for g in re.split(r", +", each)),
            host=_HOSTS.get(host, ""),
            runner=table.texts("runner"),
        )
    return recipes


def _on_gpu(top: Table) -> tuple[Target, ...]:
    tables, targets = target_tables(top), []
    for name in tables.data:
        table = tables.table(name, None)
        if evidence := table.text("evidence").lower():
            if evidence != "gpu":
                table.fail("evidence", 'can only be "gpu". Correct it, or remove the key.')
            if not {"launch", "scenario", "accuracy"} & top.data.keys():
                table.fail(
                    "evidence", "needs a check that can use a GPU. Add [launch] or [accuracy]."
                )
            targets.append(tables.target(name, name))
    return tuple(targets)


def _launch(top: Table) -> Launch:
    keys = "command", "requires", "env", "timeout", "devices", "vary", "shards"
    table = top.table("launch", keys)
    if not (command := table.command("command")):
        table.fail("command", 'is missing. Add what calls your ops, such as "pytest tests".')
    timeout = table.number("timeout", Launch.timeout)
    devices = table.number("devices", 1, most=MAX_DEVICES)
    requires, env = table.texts("requires"), table.variables("env")
    shards = table.number("shards", 1, most=MAX_SHARDS)
    return Launch(command, requires, env, timeout, devices, table.flag("vary", False), shards)


def _allowance(table: Table) -> Allowance:
    code = table.required_text("code", "the code of the finding to allow")
    codes = sorted(code for code, entry in REGISTRY.items() if entry.checks)
    if code not in codes:
        table.fail("code", f"has the unknown {code!r}. {suggest(code, codes)}")
    library = table.text("library", "*")
    # An allowance must name what was not run, so for NOT_RUN_CODES an absent subject matches
    # nothing.
    unnamed = "" if code in NOT_RUN_CODES and library == "*" else "*"
    return Allowance(
        code=code,
        reason=table.required_text("reason", "why this finding is acceptable"),
        subject=table.text("subject", unnamed),
        library=library,
        targets=tuple(map(str, table.targets("targets"))),
    )
