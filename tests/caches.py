"""What the tests keep between runs, and the tripwire for a test that should compile nothing."""

import os
import shutil
import time
from pathlib import Path

from kernelgate.support.files import cache_dir, digest, file_digest, locked, write_script

ROOT = Path(__file__).parents[1]
# kernelgate's own cache for the tests that compile. Delete it at any time.
KEPT = Path(os.environ.get("KERNELGATE_TEST_CACHE", ROOT / ".nox/test-cache")).absolute()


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
    """Removes the builds of this run's temporary projects, which no later run can use."""
    for name in ("work", "tmp"):
        shutil.rmtree(KEPT / name, ignore_errors=True)


def fixture(inputs, make):
    """Returns a folder that `make` has filled, in this run or an earlier one with the same inputs.

    The folder is filled in place, so the paths in a program's line table lead to its sources.
    """
    folder = cache_dir("fixtures") / digest(inputs)
    done = folder.with_suffix(".done")
    with locked(folder):
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


class Tripwire:
    """Replaces compilers by scripts that record their call and fail."""

    def __init__(self, folder, compilers):
        folder.mkdir()
        self.path, self._calls = f"{folder}:{os.environ['PATH']}", folder / "calls"
        for name in compilers:
            write_script(folder / name, f'echo {name} "$@" >> "{self._calls}"; exit 1')

    def calls(self):
        """Returns the calls that were made since this was last asked."""
        text = self._calls.read_text() if self._calls.exists() else ""
        self._calls.unlink(missing_ok=True)
        return text
