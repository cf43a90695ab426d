"""Finds the real GPUs of this machine."""

import ctypes
import functools
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# This file also runs as a script, in a Python that can import nothing of kernelgate.
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76


class Gpu(NamedTuple):
    capability: str
    name: str
    # The value of CUDA_VISIBLE_DEVICES that selects this GPU.
    selector: str


def find_gpu(capability: str, env: Mapping[str, str]) -> Gpu | None:
    return next((gpu for gpu in visible_gpus(env) if gpu.capability == capability), None)


def visible_gpus(env: Mapping[str, str]) -> list[Gpu]:
    return _visible(tuple(sorted(env.items())))


@functools.cache
def _visible(env: tuple[tuple[str, str], ...]) -> list[Gpu]:
    """Lists the GPUs in a child, because a process that has started the driver cannot fork."""
    try:
        command = [sys.executable, "-I", "-S", __file__]
        done = subprocess.run(command, env=dict(env), capture_output=True, timeout=120)
        found = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError):
        return []
    listed = dict(env).get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [
        Gpu(capability, name, listed[index].strip() if listed[0] else str(index))
        for index, (capability, name) in enumerate(found)
    ]


def _ask_driver() -> Iterator[tuple[str, str]]:
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    # Inside `kernelgate exec` the driver is kernelgate's virtual one, and no evidence of a GPU.
    if hasattr(driver, "kernelgate_ask") or driver.cuInit(0):
        return
    driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        major = _attribute(driver, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, index)
        minor = _attribute(driver, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, index)
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), index)
        yield f"{major}.{minor}", name.value.decode()


def _attribute(driver: ctypes.CDLL, attribute: int, device: int) -> int:
    value = ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return value.value


if __name__ == "__main__":
    print(json.dumps(list(_ask_driver())))
