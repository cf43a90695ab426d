"""The steps that the commands share: making a report from checked columns, and writing it."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import kernelgate
from kernelgate.binary.fatbin import count_images
from kernelgate.builder.sources import Sources
from kernelgate.checks import CHECKS, launch
from kernelgate.checks.framework.context import Context
from kernelgate.checks.framework.runner import Column
from kernelgate.checks.selection.shards import parse_shard
from kernelgate.checks.subject.installation import WantedTests
from kernelgate.errors import InputError
from kernelgate.render.output import write_report
from kernelgate.report.model import Inventory, Library, Origin, Policy, Report
from kernelgate.report.storage import is_report, read_report
from kernelgate.verdict.baseline import cells_of, compare
from kernelgate.verdict.gate import apply_policy


@dataclass(frozen=True)
class Baseline:
    path: Path
    # The baseline's report, or None for a wheel that has not been checked yet.
    report: Report | None

    @classmethod
    def open(cls, path: str | Path | None, may_be_wheel: bool = True) -> "Baseline | None":
        """Opens the baseline at `path`, which is a report or a wheel.

        A stored report is read at once, so that a bad one is refused before any work.
        """
        if not path:
            return None
        if is_report(Path(path)):
            return cls(Path(path), read_report(path))
        if not may_be_wheel:
            raise InputError(f"{path} is no report. Name the report.json of an earlier run.")
        return cls(Path(path), None)

    def checked(self, check_wheel: Callable[[Path], Report]) -> "Baseline":
        return replace(self, report=self.report or check_wheel(self.path))


def wanted_tests(
    shard: str | None, affected: bool, baseline: Baseline | None, environment: str = "default"
) -> WantedTests:
    """Reads `--shard` and `--affected`."""
    report = baseline and baseline.report
    if affected and not report:
        raise InputError("--affected needs an earlier run. Add --baseline with its report.json.")
    earlier = cells_of(report, launch.CHECK.name, environment) if report else {}
    return WantedTests(None if shard is None else parse_shard(shard), affected, earlier)


def conclude(
    report: Report, out: Path, baseline: Baseline | None = None, sources: Sources | None = None
) -> Report:
    """Gives the report its verdict, and writes it."""
    report = judged(report, baseline, sources)
    write_report(report, out)
    return report


def judged(report: Report, baseline: Baseline | None, sources: Sources | None = None) -> Report:
    """Compares the report with the baseline, if there is one, and gives it its verdict.

    `sources` is the project's source tree, if the project was built here.
    """
    if baseline and baseline.report:
        report = compare(report, baseline.report, baseline.path.name, sources)
    return apply_policy(report)


def as_flags(**options: object) -> list[str]:
    """Returns keyword options as the flags that the command line has for them."""
    return [
        f"--{name.replace('_', '-')}" + ("" if each is True else f"={each}")
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
        if each
    ]


def make_report(origin: Origin, columns: Sequence[Column]) -> Report:
    contexts = [column.context for column in columns]
    matrix, torch = contexts[0].matrix, contexts[0].environment.torch
    targets = dict.fromkeys(map(str, [*matrix.targets, *(each.target for each in contexts)]))
    origin = replace(
        origin,
        kernelgate=kernelgate.__version__,
        python=platform.python_version(),
        torch=torch.version if torch else "",
        host=platform.machine(),
        gpu=", ".join(dict.fromkeys(each.facts.gpu for each in contexts if each.facts.gpu)),
    )
    with_wheels = [context for context in contexts if context.facts.installation]
    return Report(
        origin=origin,
        policy=Policy(
            targets=tuple(targets),
            require=matrix.require,
            allow=matrix.allow,
            launches=bool(matrix.launch),
            kernel_checks=tuple(
                name for name, c in CHECKS.items() if c.runs_kernels and c.is_configured(matrix)
            ),
            on_gpu=tuple(dict.fromkeys(map(str, matrix.on_gpu))),
            environments=tuple(each.name for each in matrix.environments),
        ),
        cells=tuple(cell for column in columns for cell in column.cells),
        inventories=tuple(map(_inventory, with_wheels)),
        libraries=_libraries(with_wheels),
    )


def _inventory(context: Context) -> Inventory:
    package, facts = context.installed.package, context.facts
    return Inventory(
        target=str(context.target),
        wheel=package.source.name,
        size=sum(package.files.values()),
        sources=tuple(facts.build.compiled) if facts.build else None,
        ops=facts.ops,
        schemas=context.installed.schemas,
        floors=facts.floors,
        reached=facts.reached,
        plugin_methods=facts.plugin_methods,
        fast=context.is_fast,
    )


def _libraries(contexts: Sequence[Context]) -> tuple[Library, ...]:
    """Returns the report's list of libraries. A library that targets share is listed once."""
    kernels = {b: own for each in contexts for b, own in (each.facts.kernels or {}).items()}
    return tuple(
        Library(
            path=binary.path,
            targets=tuple(str(each.target) for each in contexts if binary in each.binaries),
            images={} if contexts[0].is_fast else count_images(binary.containers),
            size=binary.elf.size,
            kernels=kernels.get(binary),
        )
        for binary in dict.fromkeys(binary for each in contexts for binary in each.binaries)
    )
