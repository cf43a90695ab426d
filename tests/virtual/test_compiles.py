"""A kernel that is being compiled holds up no other process."""

import os
import subprocess
import time

import pytest

from kernelgate.cuda.targets import Target
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.sanitizer import Checks
from kernelgate.support.files import locked, remove
from kernelgate.virtual.session import open_session

KERNELS = """
extern "C" __global__ void first(int* p) { *p = 41; }
extern "C" __global__ void second(int* p) { *p = 42; }
"""
PROGRAM = """
#include <cuda.h>
int main(int, char** words) {
  int* p;
  cudaMallocManaged(&p, 4);
  CUmodule module;
  CUfunction kernel;
  cuModuleLoad(&module, words[1]);
  cuModuleGetFunction(&kernel, module, words[2]);
  void* arguments[] = {&p};
  cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr);
  cudaDeviceSynchronize();
  return *p;
}
"""


@pytest.mark.compiles
def test_one_process_launches_while_anothers_kernel_waits_to_be_compiled(shop, monkeypatch):
    program, file = shop.program(PROGRAM), shop.folder / "code.ptx"
    file.write_bytes(shop.ptx(KERNELS))
    ptx = PtxFile(file.read_bytes())
    first, second = (ptx.folder_of(name, (1, 1, 1), Checks.ALL) for name in ("first", "second"))
    remove(second)
    with open_session(Target(90), os.environ) as session:
        with locked(first):
            waiting = subprocess.Popen([program, file, "first"], env=session.env)
            while "compiling first" not in session.progress():
                assert waiting.poll() is None
                time.sleep(0.01)
            # With two processes connected, the compile is a child's.
            with monkeypatch.context() as patch:
                patch.setattr("kernelgate.emulator.compiled.write_module", None)
                other = subprocess.run([program, file, "second"], env=session.env, timeout=300)
            assert (other.returncode, waiting.poll()) == (42, None)
        assert waiting.wait() == 41
    assert session.record.is_emulated
