"""Caches the reference model's results, which are the same for every target."""

import io
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import transformers

from kernelgate.probes.accuracy.calls import Calls
from kernelgate.probes.ipc.messages import ReferenceCache
from kernelgate.support.files import digest, load, locked, store


class Kept:
    """The cached results of one model. `inputs` are whatever else decides all of them."""

    def __init__(self, cache: ReferenceCache, calls: Calls, model: str, *inputs: object) -> None:
        files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in Path(model).glob("*")]
        snapshot = Path(transformers.utils.cached_file(model, "config.json")).parent.name
        versions = [metadata.version(each) for each in ("torch", "transformers", "lm_eval")]
        cpu = torch.backends.cpu.get_cpu_capability()
        self._key = digest(model, snapshot, sorted(files), versions, cpu, cache.code, inputs)
        self._folder, self._calls = cache.folder, calls

    def __call__(self, what: object, compute: Callable[[], Any]) -> Any:
        """Returns a result from the cache, or computes and caches it.

        A result that has called the wheel's ops depends on the target, and is not cached.
        """
        file = self._folder / f"{digest(self._key, what)}.pt"
        # Another run that wants the same result waits for this one to compute it.
        with locked(file):
            if (data := load(file)) is not None:
                return torch.load(io.BytesIO(data), weights_only=True)
            with self._calls.handled_by(None) as used:
                value = compute()
            if not used:
                saved = io.BytesIO()
                torch.save(value, saved)
                store(file, saved.getvalue())
        return value
