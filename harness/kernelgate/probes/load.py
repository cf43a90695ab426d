"""Loads each library and module in a process of its own, forked from one that has torch."""

import ctypes
import importlib
import importlib.util
import sys
from functools import partial
from pathlib import Path
from typing import Any

from kernelgate.probes import dispatcher
from kernelgate.probes.common import Exchange, enter_wheel, preload
from kernelgate.probes.forks import in_a_fork


def _load(job: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    enter_wheel(request)
    preload(job["stand_ins"], ctypes.RTLD_GLOBAL)
    preload(job["preload"])
    preload(job["siblings"], ctypes.RTLD_GLOBAL)
    before = dispatcher.registered()
    own = dispatcher.watch_python_definitions(request["site"])
    functions = []
    if not job["file"]:
        importlib.import_module(job["module"])
    elif job["module"]:
        spec = importlib.util.spec_from_file_location(job["module"], job["file"])
        if spec and spec.loader:
            module = sys.modules[job["module"]] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            functions = dispatcher.describe_functions(module, job["module"])
        else:  # Built for another Python, so only its ops can be had.
            ctypes.CDLL(job["file"])
    else:
        ctypes.CDLL(job["file"])
    ops = [dispatcher.describe_op(name) for name in sorted(dispatcher.registered() - before)]
    return {"ops": ops + functions, "defined_in_python": sorted(own), "files": _files_in_use()}


def _files_in_use() -> list[str]:
    """What the result depends on: every module and library of this process."""
    modules = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    maps = Path("/proc/self/maps").read_text("utf-8", "replace").splitlines()
    libraries = ("/" + line.partition("/")[2] for line in maps if ".so" in line)
    return sorted({name for name in (*modules, *libraries) if isinstance(name, str)})


def main() -> None:
    exchange = Exchange()
    request, results = exchange.request, []
    for job in request["jobs"]:
        exchange.answer(stage=f"loading {job['name']}")
        work = partial(_load, job, request)
        results.append(in_a_fork(job["name"], work, exchange.folder, request["timeout"]))
    exchange.answer(results=results)
