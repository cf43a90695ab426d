import os

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

archs = os.environ["TORCH_CUDA_ARCH_LIST"]
sources = ["csrc/bindings.cpp", "csrc/fill.cu"]
cxx = []
nvcc = []
if "9.0" in archs:
    sources.append("csrc/gemm.cu")
extensions = [CUDAExtension("tiny._C", sources, extra_compile_args={"cxx": cxx, "nvcc": nvcc})]

setup(
    name="tiny",
    version="1.0",
    packages=["tiny"],
    ext_modules=extensions,
    cmdclass={"build_ext": BuildExtension},
)
