"""Launches PTX through CUDA's driver, the real one or the virtual, with numpy alone."""

import ctypes
import functools
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import numpy as np

SHARED = 1 << 16
_DYNAMIC_SHARED_SIZE = 8


class CudaError(Exception):
    pass


@functools.cache
def _library():
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert not library.cuInit(0)
    assert not library.cuDevicePrimaryCtxRetain(byref(context), 0)
    assert not library.cuCtxSetCurrent(context)
    return library


def call(name, *arguments):
    if code := _library()[name](*arguments):
        raise CudaError(f"error {code}")


def to_device(array):
    call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(array.nbytes))
    call("cuMemcpyHtoD_v2", address, array.tobytes(), c_size_t(array.nbytes))
    return address.value


def to_host(address, size):
    found = np.empty(size, np.uint8)
    call("cuMemcpyDtoH_v2", c_void_p(found.ctypes.data), c_uint64(address), c_size_t(size))
    return found


def tensor_map(
    address, type_, sizes, strides, box, steps=(), interleave=0, swizzle=0, promotion=0, fill=0
):
    room = np.zeros(256, np.uint8)
    made = room[-room.ctypes.data % 64 :][:128]
    wide = ((c_uint64 * 6)(*each) for each in (sizes, strides))
    narrow = ((c_uint32 * 6)(*each) for each in (box, steps or [1] * 6))
    given = (
        type_,
        len(sizes),
        c_uint64(address),
        *wide,
        *narrow,
        interleave,
        swizzle,
        promotion,
        fill,
    )
    call("cuTensorMapEncodeTiled", c_void_p(made.ctypes.data), *given)
    return made


@functools.cache
def _function(ptx):
    call("cuModuleLoadData", byref(module := c_void_p()), ptx.encode())
    call("cuModuleGetFunction", byref(function := c_void_p()), module, b"kernel")
    call("cuFuncSetAttribute", function, _DYNAMIC_SHARED_SIZE, SHARED)
    return function


def launch(ptx, blocks, threads, *words):
    values = list(map(c_uint64, words))
    arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
    call(
        "cuLaunchKernel", _function(ptx), blocks, 1, 1, threads, 1, 1, SHARED, None, arguments, None
    )
    call("cuCtxSynchronize")
