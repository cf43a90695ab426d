import pytest

import vllm_inputs
from downloads import Downloads


@pytest.fixture(scope="session")
def downloads():
    return Downloads()


@pytest.fixture
def source():
    """A fresh copy of vLLM's."""
    return vllm_inputs.source()
