"""Loads each library and module in a process of its own, forked from one that has torch."""

import ctypes
import faulthandler
import importlib
import importlib.util
import json
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from kernelgate.probes import dispatcher
from kernelgate.probes.common import Exchange, describe_error, enter_wheel, preload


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


def _child(job: dict[str, Any], request: dict[str, Any], result: Path, output: Path) -> None:
    with output.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    try:
        outcome = _load(job, request)
    except Exception as error:
        outcome = describe_error(error)
    result.write_text(json.dumps(outcome))
    os._exit(0)


def main() -> None:
    exchange = Exchange()
    request, results = exchange.request, []
    for index, job in enumerate(request["jobs"]):
        exchange.answer(stage=f"loading {job['name']}")
        result, output = (exchange.folder / f"{index}.{kind}" for kind in ("json", "log"))
        output.touch()
        child = multiprocessing.get_context("fork").Process(
            target=_child, args=(job, request, result, output)
        )
        child.start()
        child.join(request["timeout"])
        # A helper that the library started may hold the pipe that join watches.
        status = child.exitcode
        child.kill()
        child.join()
        text = output.read_text("utf-8", "replace")
        print(f"--- {job['name']}\n{text}", flush=True)
        ended = {"timed_out": status is None, "exit": status, "output": text[-4000:]}
        results.append(json.loads(result.read_text()) if result.exists() else ended)
    exchange.answer(results=results)


if __name__ == "__main__":
    main()
