import torch


def assert_doubled(result, row):
    torch.testing.assert_close(result, 2 * row)
