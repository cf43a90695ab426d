import os

import pytest
from hypothesis import settings

from workshop import Workshop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = ["projects"]


@pytest.fixture(scope="session", autouse=True)
def _cache(tmp_path_factory):
    """A new cache for the run, which all workers share, unless `.ci/run` has one from `nox`."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "KERNELGATE_CACHE", os.environ.get("KERNELGATE_TEST_CACHE", str(shared / "cache"))
        )
        patch.delenv("KERNELGATE_GSM8K", raising=False)
        yield


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="module")
def module_shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("module"))
