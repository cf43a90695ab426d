import rowops
import torch

from test.utils import assert_doubled


def test_a_short_row(row):
    assert_doubled(rowops.double(row), row)


def test_a_full_row():
    row = torch.ones(128, device="cuda")
    assert_doubled(rowops.double(row), row)
