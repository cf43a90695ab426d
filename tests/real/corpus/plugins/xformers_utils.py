"""A pytest plugin that stands in for `tests/utils.py`, which xformers's source package lacks."""

import sys
import types

import torch


def assert_allclose(actual, expected, msg="", atol=1e-8, rtol=1e-5):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=rtol)


sys.modules["tests.utils"] = types.SimpleNamespace(assert_allclose=assert_allclose)
