"""Kernel-compatibility CI for PyTorch CUDA extensions.

The names below load on first use: a noxfile, the compiler launcher and the probes all import this
package with nothing but the standard library at hand.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelgate.auditing import audit
    from kernelgate.errors import KernelgateError
    from kernelgate.executing import execute
    from kernelgate.pipeline import run
    from kernelgate.results import Report
    from kernelgate.store import read_report

__version__ = "0.1.0"
__all__ = ["KernelgateError", "Report", "audit", "execute", "read_report", "run"]

_HOMES = {
    "KernelgateError": "errors",
    "Report": "results",
    "audit": "auditing",
    "execute": "executing",
    "read_report": "store",
    "run": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kernelgate' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kernelgate.{_HOMES[name]}"), name)
