import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import caches
from workshop import Workshop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
# The nightly workflow asks for this profile, so that other cases are tried too.
settings.register_profile("fresh", derandomize=False, deadline=None, database=None, print_blob=True)
settings.load_profile("seeded")

# The emulator's compiler runs in this process too, and makes many objects that all last.
gc.set_threshold(100_000)

collect_ignore = ["projects"]
_GSM8K = pytest.StashKey()
_TRIPWIRES = pytest.StashKey[dict[str, caches.Tripwire]]()
_EMPTY_CACHE = pytest.StashKey[Path]()
# nvcc calls `gcc`, and the emulator calls `cc`.
_NOT_FOR_THE_EMULATOR = ("c++", "gcc", "g++", "clang", "clang++")


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory(prefix="kernelgate-tests-")
    config.add_cleanup(scratch.cleanup)
    folder = Path(scratch.name)
    config.stash[_TRIPWIRES] = {
        "emulates": caches.Tripwire(folder / "emulates", _NOT_FOR_THE_EMULATOR),
        "unmarked": caches.Tripwire(folder / "unmarked", ("cc", *_NOT_FOR_THE_EMULATOR)),
    }
    config.stash[_EMPTY_CACHE] = folder / "cache"
    config.stash[_GSM8K] = os.environ.pop("KERNELGATE_GSM8K", "")


@pytest.fixture
def with_gsm8k(pytestconfig, monkeypatch):
    """The questions that this run was given. Other tests get the built-in ones."""
    monkeypatch.setenv("KERNELGATE_GSM8K", pytestconfig.stash[_GSM8K])


def _owns_the_cache(config):
    """Returns False in a worker, and in `nox -s quick`, which may run beside the other tests."""
    return "not compiles" not in config.option.markexpr and not hasattr(config, "workerinput")


def pytest_sessionstart(session):
    if _owns_the_cache(session.config):
        caches.drop_outdated_objects()


def pytest_sessionfinish(session):
    if _owns_the_cache(session.config):
        caches.forget_runs()


def _kind(item):
    marks = ("compiles", "real", "emulates")
    return next(filter(item.get_closest_marker, marks), "unmarked")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Gives a test, and its fixtures of any scope, the cache and compilers that its mark allows."""
    kind, stash = _kind(item), item.config.stash
    cache = stash[_EMPTY_CACHE] if kind == "unmarked" else caches.KEPT
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELGATE_CACHE", str(cache))
        if tripwire := stash[_TRIPWIRES].get(kind):
            patch.setenv("PATH", tripwire.path)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if calls := "".join(each.calls() for each in item.config.stash[_TRIPWIRES].values()):
        report.outcome = "failed"
        report.longrepr = f"The test calls a compiler, so mark it `compiles`:\n{calls[:300]}"
    return report


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="module")
def module_shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("module"))
