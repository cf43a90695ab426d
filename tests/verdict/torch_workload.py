"""Uses each part of the guest. As a script, it does so in one forked child for each named function."""

import contextlib
import ctypes
import os
import sys

import psutil
import torch
import torch._dynamo
import triton
from torch.testing import assert_close

library = ctypes.CDLL(os.environ["VALUES_LIBRARY"])


@torch.library.custom_op("workload::doubles", mutates_args=[], device_types="cuda")
def doubles(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    words = out.data_ptr(), x.data_ptr(), torch.cuda.current_stream().cuda_stream
    library.doubles_on(*map(ctypes.c_void_p, words))
    return out


doubles.register_kernel("cpu", lambda x: x * 2)


def test_everything():
    x = torch.arange(8.0, device="cuda")
    assert_close(doubles(x), x + x)
    assert torch.rand(2, 2, device="cuda").half().softmax(0, dtype=torch.float32).sum() > 1
    assert torch.zeros(2**20, device="cuda").copy_(1.0)[torch.tensor([3])].item() == 1
    torch.add(x, 1, out=torch.empty(0, device="cuda"))
    assert (x[None].half() @ x[:, None].half()).item() == 140
    assert x.to_sparse().mul_(2).to_dense()[1] == 2
    with contextlib.suppress(RuntimeError):
        x + x.cpu()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = doubles(x.add_(1))
    graph.replay()
    assert out[0] == 2
    assert psutil.virtual_memory().total
    assert triton.runtime.errors.OutOfResources(2, 1, "shared memory")
    ctypes.CDLL("libm.so.6")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if not os.fork():
            os.environ |= {"FAIL_IN": name, "PYTEST_CURRENT_TEST": f"{name} (call)"}
            # A project may well catch the exception.
            with contextlib.suppress(Exception):
                test_everything()
            os._exit(0)
        os.wait()
