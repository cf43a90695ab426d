"""The checks, which are the rows of the report's grid, in the order in which they run."""

from kernelgate.checks import (
    accuracy,
    builds,
    images,
    imports,
    launch,
    ops,
    platforms,
    scenarios,
    symbols,
)
from kernelgate.checks.framework.check import Check

_ROWS = (builds, symbols, imports, ops, images, launch, scenarios, platforms, accuracy)
CHECKS: dict[str, Check] = {row.CHECK.name: row.CHECK for row in _ROWS}
