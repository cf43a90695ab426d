"""A pytest plugin that makes vLLM's kernel tests quicker, and fits two workers into 24 GiB."""

import fcntl
import gc
import math
from collections.abc import Iterator

import pytest

_MANY_BLOCKS, _MOST_PER_HEAD = 10_000, 10_000 * 32 * 256


def pytest_collection_finish() -> None:
    """Keeps the objects of vLLM's imports frozen, since they are never garbage.

    After each test, vLLM unfreezes and collects all of Python's objects.
    """
    gc.collect()
    gc.freeze()
    gc.unfreeze = lambda: None


@pytest.fixture(autouse=True)
def take_turns_on_large_caches(request: pytest.FixtureRequest) -> Iterator[None]:
    """Runs a test of the largest kv cache, which takes up to 16 GB, beside no other large one."""
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    per_head = math.prod(given.get(name, 1) for name in ("num_blocks", "block_size", "head_size"))
    with open(__file__) as lock:
        if given.get("num_blocks", 0) >= _MANY_BLOCKS:
            fcntl.flock(lock, fcntl.LOCK_EX if per_head >= _MOST_PER_HEAD else fcntl.LOCK_SH)
        yield
