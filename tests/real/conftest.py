"""Other people's projects, from the package index. Downloads are kept between runs."""

import pytest

from downloads import Downloads


@pytest.fixture(scope="session")
def downloads(pytestconfig):
    return Downloads(pytestconfig.cache.mkdir("downloads"))
