import kernels
import torch

kernel = kernels.get_kernel("nobody/tiny-hub", version=1)


def test_fill_and_square():
    x = torch.zeros(1, device="cuda")
    kernel.fill(x)
    kernel.square(x)
    assert x.item() == 9
