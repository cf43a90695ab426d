import pytest
import torch


@pytest.fixture
def row():
    return torch.arange(100.0, device="cuda")
