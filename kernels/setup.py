"""Builds the three libraries, leaving out the kernels that no requested architecture can run."""

import os
import re

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension


def requested_archs() -> set[tuple[int, int]]:
    """The compute capabilities of this build: the arch list's, else the visible GPUs'."""
    listed = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    archs = {(int(major), int(minor)) for major, minor in listed} or {
        torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())
    }
    if not archs:
        raise SystemExit("No GPU is visible. Name one, as in TORCH_CUDA_ARCH_LIST=9.0")
    return archs


def extension(name: str, folder: str, sources: list[str], *gencodes: str) -> CUDAExtension:
    flags = ["-O3", "-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020a000000000000"]
    return CUDAExtension(
        f"llm_kernels.{name}",
        [f"csrc/{folder}/{source}" for source in sources],
        extra_compile_args={"cxx": [*flags, "-g0"], "nvcc": [*flags, "-lineinfo", *gencodes]},
        py_limited_api=True,
    )


archs = requested_archs()
majors = {major for major, _ in archs}
core = ["bindings.cpp", "cpu.cpp", "rms_norm.cu", "activation.cu", "rotary.cu", "kv_cache.cu"]
moe = ["bindings.cpp", "cpu.cpp", "topk_softmax.cu"]
if majors & {9, 10}:
    core.append("low_latency_gemm.cu")
    moe.append("router_gemm.cu")
if 10 in majors or os.environ.get("LLM_KERNELS_PORTABLE_MLA") == "1":
    core.append("mla_decode.cu")
# wgmma and tcgen05 exist only in the `a` targets.
names = [f"{a}{b}{'a' * (a < 12)}" for a, b in sorted(archs) if a in (9, 10, 12)]
gencodes = [f"-gencode=arch=compute_{name},code=sm_{name}" for name in names]
mma = ["bindings.cpp", *(["attention.cu", "scaled_gemm.cu"] if names else [])]

setup(
    ext_modules=[
        extension("_C", "core", core),
        extension("_moe_C", "moe", moe),
        extension("_mma_C", "mma", mma, *gencodes),
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
