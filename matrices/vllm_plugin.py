"""A pytest plugin that makes vLLM's kernel tests quicker, and fits two workers into 24 GiB."""

import fcntl
import gc
import sys
from collections.abc import Iterator

import pytest
import torch


def _is_large(test: pytest.Item) -> bool:
    """Returns whether a test's tensors may take several GB. The largest take 16."""
    given = getattr(getattr(test, "callspec", None), "params", {})
    is_long = given.get("seq_len", 0) * given.get("head_size", 0) >= 8192 * 256
    return bool(is_long or given.get("num_blocks", 0) >= 10_000)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Puts the large tests first, so that `--dist=worksteal` gives them to one worker."""
    items.sort(key=_is_large, reverse=True)


@pytest.fixture(autouse=True)
def one_large_test_at_a_time(request: pytest.FixtureRequest) -> Iterator[None]:
    if not _is_large(request.node):
        yield
        return
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        # pytest keeps a failed test's frames for a debugger, and with them its tensors.
        sys.last_traceback = sys.last_value = sys.last_exc = None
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
