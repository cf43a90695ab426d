import ctypes
from pathlib import Path

HERE = Path(__file__).parent
successor = ctypes.CDLL(str(HERE / "libkernels.so")).successor


def arch_of(file):
    """Returns what the kernel `arch` in a fatbin, cubin or PTX file writes."""
    driver, out = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    arguments, size = ctypes.pointer(ctypes.pointer(memory)), ctypes.c_size_t(4)
    assert not driver.cuInit(0)
    assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not driver.cuCtxSetCurrent(context)
    assert not driver.cuModuleLoad(ctypes.byref(module), bytes(file))
    assert not driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"arch")
    assert not driver.cuMemAlloc_v2(ctypes.byref(memory), size)
    assert not driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    assert not driver.cuMemcpyDtoH_v2(ctypes.byref(out), memory, size)
    return out.value
