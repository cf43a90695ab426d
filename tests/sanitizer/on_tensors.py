"""Kernels of faults.cu on torch's tensors, which its allocator pools: on_tensors.py PTX 0|1"""

import ctypes
import sys
from pathlib import Path

import torch

driver, module, bad = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), int(sys.argv[2])


def launch(name, *pointers):
    function, stream = ctypes.c_void_p(), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert not driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
    words = [ctypes.c_uint64(each) for each in (*pointers, bad)]
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, words))
    assert not driver.cuLaunchKernel(function, 1, 1, 1, 256, 1, 1, 0, stream, arguments, None)


def ints(count=256):
    return torch.ones(count, dtype=torch.int32, device="cuda")


# Each case is the kernel's name, and gives the tensors that it is launched on.


def writes_one_past():
    """Into the next tensor."""
    return ints(), ints()


def reads_one_before():
    return ints(), ints()


def vector_past_the_end():
    """Into the padding that torch rounds a size up with."""
    return ints(255), ints()


def uses_freed_memory():
    out, given = ints(), ints()
    return out, given.data_ptr() if bad else given


def adds_to_fresh():
    """The tensor's memory has been another tensor's."""
    out, _ = ints(), ints().sum()
    return out, torch.empty_like(out) if bad else torch.zeros_like(out)


def produces():
    """On another stream than the op that fills its input."""
    side = torch.cuda.Stream()
    made = ints(), ints()
    if not bad:
        side.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_stream(side)
    return made


CASES = [
    *(writes_one_past, reads_one_before, vector_past_the_end),
    *(uses_freed_memory, adds_to_fresh, produces),
]
first = ints()
assert not driver.cuModuleLoadData(ctypes.byref(module), Path(sys.argv[1]).read_bytes())
for case in CASES:
    out, given = case()
    launch(case.__name__, out.data_ptr(), given if isinstance(given, int) else given.data_ptr())
    torch.cuda.synchronize()
    print(case.__name__)
    del out, given
