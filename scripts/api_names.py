"""Lists every function of NVIDIA's libraries that the virtual GPU stands in for.

Usage: python scripts/api_names.py FOLDER...

Each folder is searched for `libcudart.so.*`, `cuda.h`, `cudaProfiler.h`, `nvml.h`, `cublas_api.h`,
`cublasLt.h` and `nccl.h`. Name the newest CUDA 12 and the newest CUDA 13.
"""

import re
import sys
import textwrap
from pathlib import Path

import kernelgate
from kernelgate.binary.elf import Elf

FILE = Path(kernelgate.__file__).parent / "data" / "api_names.txt"
_DECLARED = re.compile(r"(?:CUDAAPI|DECLDIR(?: char\s*\*)?)\s+((?:cu|nvml)[A-Z]\w+)\s*\(")
_RENAMED = re.compile(r"^\s*#\s*define\s+(?:cu|nvml)\w+\s.*?\b((?:cu|nvml)\w+_v\d)\b", re.M)
# Functions that take no handle, such as ncclGetVersion, are left to the real library.
_TAKES_A_HANDLE = re.compile(
    r"(?:cublasStatus_t(?:\s+CUBLASWINAPI)?|ncclResult_t)\s+((?:cublas|nccl)[A-Z]\w+)\s*"
    r"\([^)]*(?:cublas\w*(?:Handle|MatmulDesc|Layout|Preference)|ncclComm)_t\b[^)]*\)\s*;"
)


def names_in(folder: Path) -> set[str]:
    names = {name for file in folder.rglob("libcudart.so.*") for name in Elf(file).exports}
    for header in ("cuda.h", "cudaProfiler.h", "nvml.h"):
        for text in map(Path.read_text, folder.rglob(header)):
            names |= {*_DECLARED.findall(text), *_RENAMED.findall(text)}
    for header in ("cublas_api.h", "cublasLt.h", "nccl.h", "nccl_device/*.h"):
        for text in map(Path.read_text, folder.rglob(header)):
            names |= set(_TAKES_A_HANDLE.findall(text))
    return {re.sub(r"_pt(sz|ds)$", "", name) for name in names if name.isidentifier()}


if __name__ == "__main__":
    found = set().union(*(names_in(Path(folder)) for folder in sys.argv[1:]))
    FILE.write_text(textwrap.fill(" ".join(sorted(found)), 200) + "\n")
