import pytest

from downloads import Downloads


@pytest.fixture(scope="session")
def downloads():
    return Downloads()
