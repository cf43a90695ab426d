import pytest
import selected


@pytest.fixture(scope="session")
def square():
    return selected.after("square")


@pytest.fixture(scope="session")
def memory():
    return selected.library.make()
