"""A pytest plugin that runs a seeded sample of the collected tests.

The sample is the tests whose names have the lowest hashes, so every target gets the same one, and a
smaller sample is part of a larger one. Tests that a mark would skip are left out first.
"""

import hashlib
import re

import pytest
from _pytest.skipping import evaluate_skip_marks

SEED = "0"


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=100, help="how many tests to run")
    parser.addoption("--files", default="", help="a regular expression for the test files")
    parser.addoption("--among", default="", help="a regular expression for the tests' names")
    parser.addoption("--without", default="^$", help="the same, for the tests to leave out")
    parser.addoption("--where", action="append", default=[], help="NAME=VALUE, for a parameter")
    parser.addoption("--most", action="append", default=[], help="the same, for an upper limit")


def pytest_ignore_collect(collection_path, config):
    is_test = collection_path.match("test_*.py")
    return True if is_test and not re.search(config.option.files, str(collection_path)) else None


def name_of(item):
    return f"{item.path.name}::{item.name}"


def is_wanted(item, options):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    values, limits = ([each.split("=") for each in of] for of in (options.where, options.most))
    return (
        re.search(options.among, name_of(item))
        and not re.search(options.without, name_of(item))
        and all(str(given.get(name, value)) == value for name, value in values)
        and all(given.get(name, 0) <= int(limit) for name, limit in limits)
        and not evaluate_skip_marks(item)
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    wanted = [item for item in items if is_wanted(item, config.option)]
    wanted.sort(key=lambda item: hashlib.sha256((SEED + name_of(item)).encode()).digest())
    chosen = set(wanted[: config.option.sample])
    print(f"\nThe sample is {len(chosen)} of {len(wanted)} tests.")
    items[:] = [item for item in items if item in chosen]
