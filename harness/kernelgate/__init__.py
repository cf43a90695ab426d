"""Kernel-compatibility CI for PyTorch CUDA extensions.

The public names load on first use, because a noxfile, the compiler wrapper and the probes all
import this package with nothing but the standard library at hand.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelgate.commands.audit import audit
    from kernelgate.commands.exec import execute
    from kernelgate.commands.run import run
    from kernelgate.errors import KernelgateError
    from kernelgate.report.model import Report
    from kernelgate.report.storage import read_report

__version__ = "0.1.0"
__all__ = ["KernelgateError", "Report", "audit", "execute", "read_report", "run"]

_HOMES = {
    "KernelgateError": "errors",
    "Report": "report.model",
    "audit": "commands.audit",
    "execute": "commands.exec",
    "read_report": "report.storage",
    "run": "commands.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelgate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kernelgate.{_HOMES[name]}"), name)
