import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

import caches
from workshop import Workshop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = ["projects"]
_GSM8K = pytest.StashKey()
_TRIPWIRE = pytest.StashKey[caches.Tripwire]()


def pytest_addoption(parser):
    parser.addoption(
        "--last-start", type=float, help="skip the tests that would start after this Unix time"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if (limit := item.config.getoption("last_start")) and time.time() > limit:
        pytest.skip("out of time")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="kernelgate-tests-")
    config.add_cleanup(folder.cleanup)
    config.stash[_TRIPWIRE] = caches.Tripwire(Path(folder.name))
    config.stash[_GSM8K] = os.environ.pop("KERNELGATE_GSM8K", "")


@pytest.fixture
def with_gsm8k(pytestconfig, monkeypatch):
    """The questions that this run was given. Other tests get the built-in ones."""
    monkeypatch.setenv("KERNELGATE_GSM8K", pytestconfig.stash[_GSM8K])


def _owns_the_cache(config):
    """Not a worker, and not `nox -s quick`, which may run beside the slow tests."""
    return "not compiles" not in config.option.markexpr and not hasattr(config, "workerinput")


def pytest_sessionstart(session):
    if _owns_the_cache(session.config):
        caches.drop_outdated_objects()


def pytest_sessionfinish(session):
    if _owns_the_cache(session.config):
        caches.forget_runs()


def _may_compile(item):
    return any(item.get_closest_marker(name) for name in ("compiles", "real"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Around its fixtures too, whatever their scope."""
    own = {"KERNELGATE_CACHE": str(caches.KEPT)}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            own if _may_compile(item) else item.config.stash[_TRIPWIRE].variables
        ).items():
            patch.setenv(name, value)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if calls := item.config.stash[_TRIPWIRE].calls():
        report.outcome = "failed"
        report.longrepr = f"It calls a compiler, so mark it `compiles`:\n{calls[:300]}"
    return report


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="module")
def module_shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("module"))
