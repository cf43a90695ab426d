"""Tells from its name whether a library or symbol is the system's, CUDA's, torch's or Python's."""

import re

_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|util|pthread|stdc\+\+|gcc_s|gomp))\.so\.\d+$")
# Matches the libraries whose soname number is the CUDA major version.
_CUDA_NUMBERED = re.compile(
    r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink|nvjpeg|cupti|npp\w+)(?:[.-][0-9a-f]{8})?\.so\.(\d+)"
)
_CUDA = re.compile(r"lib(cu(dnn|sparse|solver|fft|rand|file)|nccl|nvshmem|nvToolsExt|nvtx)")
_OTHER_ACCELERATOR = re.compile(
    r"lib(amdhip|hip|roc[a-z]|rccl|hsa-|c10_(hip|xpu)|torch_(hip|xpu|npu)|sycl|ze_loader|ascend|musa)"
)
# Matches what may lie between _Z and a name: vtable, typeinfo, guard, thunk, nesting, qualifiers.
_PREFIX = r"_Z(?:T[A-Z]|GV|Thn\d+_)?Z?N?[KVRO]*"
_TORCH_SYMBOL = re.compile(
    _PREFIX + r"(?:2at|3c10|4c10d|5torch|6caffe2|8pybind11|\d+THP"
    # The libraries that torch holds a copy of, and exports.
    r"|3fmt|4gloo|6google|6fbgemm|9libkineto|10tensorpipe|10onnx_torch)"
    r"|aoti_torch_|torch_|THP"
)
_STANDARD_SYMBOL = re.compile(_PREFIX + r"(?:S[tabsiod]|\d+__gnu_|\d+__cxxabi|n[wa]|d[la])")


def is_system_library(name: str) -> bool:
    return bool(_SYSTEM.match(name))


def is_torch_library(name: str) -> bool:
    return bool(re.match(r"lib(torch(_cpu|_python|_cuda\w*|_global_deps)?|c10\w*|shm)\.so$", name))


def cuda_major(library: str) -> int | None:
    match = _CUDA_NUMBERED.match(library)
    return int(match[1]) if match else None


def is_cuda_library(name: str) -> bool:
    return cuda_major(name) is not None or bool(_CUDA.match(name))


def is_other_accelerator(library: str) -> bool:
    return bool(_OTHER_ACCELERATOR.match(library))


def driver_library(symbol: str) -> str:
    """Returns the driver library that defines `symbol`, or the empty string."""
    if re.match(r"cu[A-Z]", symbol):
        return "libcuda.so.1"
    return "libnvidia-ml.so.1" if re.match(r"nvml[A-Z]", symbol) else ""


def is_python_symbol(symbol: str) -> bool:
    return bool(re.match(r"_?Py[A-Z_]", symbol))


def is_torch_symbol(symbol: str) -> bool:
    return bool(_TORCH_SYMBOL.match(symbol))


def is_own_cxx_symbol(symbol: str) -> bool:
    """Returns whether `symbol` is a C++ name of neither torch nor the standard library."""
    return symbol.startswith("_Z") and not (
        is_torch_symbol(symbol) or _STANDARD_SYMBOL.match(symbol)
    )
