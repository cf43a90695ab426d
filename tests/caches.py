"""What the tests keep between runs, and the tripwire for a test that should compile nothing."""

import os
import shutil
import time
from pathlib import Path

from kernelgate.support.files import cache_dir, digest, file_digest, locked, write_script

ROOT = Path(__file__).parents[1]
# kernelgate's own cache for the tests that compile. Delete it at any time.
KEPT = Path(os.environ.get("KERNELGATE_TEST_CACHE", ROOT / ".nox/test-cache")).absolute()
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")


def never_compiled():
    """A number for a source file that must miss the cache."""
    return time.time_ns() // 1000


def drop_outdated_objects():
    """A changed builder must compile for itself, or its tests would judge the old one's work."""
    sources = sorted((ROOT / "harness/kernelgate/builder").rglob("*.py"))
    stamp, now = KEPT / "builder", digest(*map(file_digest, sources))
    if stamp.exists() and stamp.read_text() != now:
        shutil.rmtree(KEPT / "objects", ignore_errors=True)
    KEPT.mkdir(parents=True, exist_ok=True)
    stamp.write_text(now)


def forget_runs():
    """These are filed under a run's temporary folders, so no later run has a use for them."""
    for name in ("work", "tmp"):
        shutil.rmtree(KEPT / name, ignore_errors=True)


def fixture(inputs, make):
    """A folder that `make` has filled, now or in an earlier run with the same `inputs`."""
    folder = cache_dir("fixtures") / digest(inputs)
    with locked(folder):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    return folder


class Tripwire:
    """An empty cache, and compilers that only say that they were called."""

    def __init__(self, folder):
        self._folder, self._calls = folder, folder / "calls"
        for name in _COMPILERS:
            write_script(folder / name, f'echo {name} "$@" >> "{self._calls}"; exit 1')

    @property
    def variables(self):
        path = f"{self._folder}:{os.environ['PATH']}"
        return {"PATH": path, "KERNELGATE_CACHE": str(self._folder / "cache")}

    def calls(self):
        """Since it was last asked."""
        text = self._calls.read_text() if self._calls.exists() else ""
        self._calls.unlink(missing_ok=True)
        return text
