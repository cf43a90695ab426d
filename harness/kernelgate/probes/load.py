"""Loads each library and module in a process of its own, forked from one that has torch."""

import ctypes
import importlib
import importlib.util
import sys
from functools import partial

import psutil

from kernelgate.probes import dispatcher
from kernelgate.probes.definitions import record_definitions
from kernelgate.probes.ipc.child import Exchange, enter_wheel, preload
from kernelgate.probes.ipc.forks import in_a_fork
from kernelgate.probes.ipc.messages import LOAD, Loaded, LoadJob, Wheel


def _load(job: LoadJob, wheel: Wheel) -> Loaded:
    enter_wheel(wheel)
    preload(job.stand_ins, ctypes.RTLD_GLOBAL)
    preload(job.preload)
    preload(job.siblings, ctypes.RTLD_GLOBAL)
    before = dispatcher.registered()
    definitions = record_definitions(wheel.site)
    functions = []
    if not job.file:
        importlib.import_module(job.module)
    elif job.module:
        spec = importlib.util.spec_from_file_location(job.module, job.file)
        if spec and spec.loader:
            module = sys.modules[job.module] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            functions = dispatcher.describe_functions(module, job.module)
        else:  # The module is built for another Python, so only its ops can be loaded.
            ctypes.CDLL(job.file)
    else:
        ctypes.CDLL(job.file)
    names = dispatcher.registered() - before - definitions.foreign
    ops = [definitions.placed(dispatcher.describe_op(name)) for name in sorted(names)]
    return Loaded((*ops, *functions), tuple(sorted(definitions.own)), _files_in_use())


def _files_in_use() -> tuple[str, ...]:
    modules = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    libraries = (each.path for each in psutil.Process().memory_maps() if ".so" in each.path)
    return tuple(sorted({name for name in (*modules, *libraries) if isinstance(name, str)}))


def main() -> None:
    exchange = Exchange(LOAD)
    request, results = exchange.request, []
    apart = partial(in_a_fork, folder=exchange.folder, timeout=request.timeout)
    for job in request.jobs:
        exchange.stage(f"loading {job.name}")
        results.append(apart(job.name, _load, job, request.wheel))
    exchange.answer.results = results
    exchange.save()
