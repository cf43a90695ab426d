"""A pytest plugin that makes vLLM's kernel tests quicker.

After each test, vLLM unfreezes and collects all of Python's objects. Most of them come from its
imports and are never garbage, so this plugin keeps those frozen. What a test makes is collected.
"""

import gc


def pytest_collection_finish() -> None:
    gc.collect()
    gc.freeze()
    gc.unfreeze = lambda: None
