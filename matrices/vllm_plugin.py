"""A pytest plugin that makes vLLM's kernel tests quicker, and fits two workers into 24 GiB."""

import fcntl
import gc
from collections.abc import Iterator
from enum import IntEnum

import pytest
import torch


class _Size(IntEnum):
    """A large test's tensors take up to 6 GB, and a huge one's up to 17."""

    SMALL = 0
    LARGE = 1
    HUGE = 2


def _size(test: pytest.Item) -> _Size:
    given = getattr(getattr(test, "callspec", None), "params", {})
    head = given.get("head_size", 0)
    if given.get("num_blocks", 0) >= 10_000:
        # With a head of 64, the test of swaps also runs `opcheck`, which copies its caches often.
        is_copied = "direction" in given and (head, given.get("dtype")) == (64, torch.float)
        copies = 2 if is_copied else 1
        return _Size.HUGE if given.get("block_size", 0) * head * copies >= 16 * 256 else _Size.LARGE
    return _Size.LARGE if given.get("seq_len", 0) * head >= 8192 * 256 else _Size.SMALL


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Puts the huge tests first, so that `--dist=worksteal` gives them to one worker."""
    items.sort(key=_size, reverse=True)


@pytest.fixture(autouse=True)
def no_large_test_beside_a_huge_one(request: pytest.FixtureRequest) -> Iterator[None]:
    if (size := _size(request.node)) is _Size.SMALL:
        yield
        return
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if size is _Size.HUGE else fcntl.LOCK_SH)
        yield
        # vLLM's cache tests skip its cleanup, so torch's pool would keep their memory.
        gc.collect()
        torch.cuda.empty_cache()


def pytest_collection_finish() -> None:
    """Keeps the objects of vLLM's imports frozen, since they are never garbage.

    After each test, vLLM unfreezes and collects all of Python's objects.
    """
    gc.collect()
    gc.freeze()
    gc.unfreeze = lambda: None
