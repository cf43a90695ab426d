"""A library for ctypes, so that its tests start without torch."""

import os
import subprocess

from setuptools import Distribution, setup

arch = os.environ["TORCH_CUDA_ARCH_LIST"].replace(".", "")
flags = ["-DBIAS=0", f"-arch=sm_{arch}", "-Xcompiler=-fPIC"]
for name in ("arithmetic", "graphs"):
    subprocess.run(["nvcc", "-c", f"csrc/{name}.cu", "-o", f"{name}.o", *flags], check=True)
link = ["-shared", "arithmetic.o", "graphs.o", "-lcudart", "-o", "selected/libkernels.so"]
subprocess.run(["c++", f"-L{os.environ['CUDA_HOME']}/lib", *link], check=True)


class WithBinaries(Distribution):
    def has_ext_modules(self):
        return True


setup(
    name="selected",
    version="1.0",
    packages=["selected"],
    package_data={"selected": ["*.so", "*.json"]},
    distclass=WithBinaries,
)
