"""Imitates `nvidia-smi` in the forms that programs are seen to run. No other form is modelled."""

from __future__ import annotations

import argparse
import ctypes
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .protocol import link, messages

_CLOCK_SM, _CLOCK_MEMORY, _BAD_DEVICE = 1, 2, 6
_nvml = ctypes.CDLL("libnvidia-ml.so.1")
_nvml.nvmlInit_v2()


def _text(function: str, *device: Any) -> str:
    out = ctypes.create_string_buffer(96)
    _nvml[function](*device, out, len(out))
    return out.value.decode()


def _number(function: str, device: Any, *more: int) -> int:
    out = ctypes.c_int()
    _nvml[function](*filter(None, [device]), *more, ctypes.byref(out))
    return out.value


def _memory(at: int, device: Any) -> int | None:
    out = (ctypes.c_uint64 * 3)()
    return None if _nvml.nvmlDeviceGetMemoryInfo(device, out) else out[at] >> 20


def _capability(device: Any) -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def _clock(which: int, device: Any) -> int:
    return _number("nvmlDeviceGetClockInfo", device, which)


_index = partial(_number, "nvmlDeviceGetIndex")
# Each field's unit, and the function that reads its value.
_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "index": ("", _index),
    "count": ("", lambda _: _number("nvmlDeviceGetCount_v2", None)),
    "name": ("", partial(_text, "nvmlDeviceGetName")),
    "uuid": ("", partial(_text, "nvmlDeviceGetUUID")),
    "pci.bus_id": ("", lambda device: f"00000000:{_index(device):02X}:00.0"),
    "driver_version": ("", lambda _: _text("nvmlSystemGetDriverVersion")),
    "compute_cap": ("", _capability),
    "memory.total": ("MiB", partial(_memory, 0)),
    "memory.free": ("MiB", partial(_memory, 1)),
    "memory.used": ("MiB", partial(_memory, 2)),
    "utilization.gpu": ("%", lambda _: 0),
    **{f"clocks.{k}.sm": ("MHz", partial(_clock, _CLOCK_SM)) for k in ("current", "max")},
    **{f"clocks.{k}.memory": ("MHz", partial(_clock, _CLOCK_MEMORY)) for k in ("current", "max")},
}


def _value(field: str, device: Any, units: bool = True) -> str:
    unit, read = _FIELDS[field]
    value = read(device)
    return "[N/A]" if value is None else f"{value} {unit if units else ''}".strip()


def _table(fields: list[str], devices: list[Any], style: str) -> list[str]:
    units = (_FIELDS[field][0] for field in fields)
    header = [f"{field} [{unit}]" if unit else field for field, unit in zip(fields, units)]
    rows = [[_value(field, each, "nounits" not in style) for field in fields] for each in devices]
    return list(map(", ".join, rows if "noheader" in style else [header, *rows]))


def _topology(count: int) -> list[str]:
    """Returns the lines of `nvidia-smi topo -m`. Every link is PHB, which stands for PCIe."""
    names = [f"GPU{number}" for number in range(count)]
    rows = [[name, *(" X " if name == other else "PHB" for other in names)] for name in names]
    return list(map("\t".join, [["", *names], *rows]))


def _summary(devices: list[Any]) -> list[str]:
    driver, cuda = _value("driver_version", None), _number("nvmlSystemGetCudaDriverVersion", None)
    versions = f"Driver Version: {driver}  CUDA Version: {cuda // 1000}.{cuda % 1000 // 10}"
    fields = ["index", "name", "memory.used", "memory.total"]
    return [f"| NVIDIA-SMI {driver}  {versions} |", *_table(fields, devices, "")]


def _devices() -> list[Any]:
    handles = [ctypes.c_void_p() for _ in range(_number("nvmlDeviceGetCount_v2", None))]
    for number, handle in enumerate(handles):
        _nvml.nvmlDeviceGetHandleByIndex_v2(number, ctypes.byref(handle))
    return handles


def main() -> int:
    parser = argparse.ArgumentParser("nvidia-smi", allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id")
    for name in ("--query-gpu", "--format"):
        parser.add_argument(name, default="")
    options, rest = parser.parse_known_args()
    devices = _devices()
    if options.id is not None:
        wanted = set(options.id.split(","))
        devices = [d for d in devices if wanted & {_value("index", d), _value("uuid", d)}]
    fields = [each.strip().removeprefix("gpu_") for each in options.query_gpu.split(",") if each]
    if not devices:
        print("No devices were found")
        return _BAD_DEVICE
    if rest == ["topo", "-m"]:
        lines = _topology(len(devices))
    elif lacking := rest or [f"--query-gpu={each}" for each in fields if each not in _FIELDS]:
        link.ask(messages.Unmodelled(name := f"nvidia-smi {' '.join(lacking)}"))
        print(f"kernelgate's virtual GPU does not model {name}", file=sys.stderr)
        return 2
    elif options.list_gpus:
        named = ((_index(d), _value("name", d), _value("uuid", d)) for d in devices)
        lines = [f"GPU {number}: {name} (UUID: {uuid})" for number, name, uuid in named]
    else:
        lines = _table(fields, devices, options.format) if fields else _summary(devices)
    print(*lines, sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
