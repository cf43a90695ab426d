"""What a server asks of the machine: several devices, shared memory, a compiler, and its size."""

import sys
import textwrap
from pathlib import Path

import pytest

from hardware.compare import HERE, LIBRARIES, NOT_IMITATED

pytestmark = pytest.mark.compiles
RANKS = Path(__file__).with_name("ranks.py")
# `launch(kernel, tensor)` runs one thread of a kernel of this cubin or PTX.
DRIVER = """
import ctypes, torch
driver = ctypes.CDLL("libcuda.so.1")
def launch(image, x):
    module, function, address = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(x.data_ptr())
    assert not driver.cuModuleLoadData(ctypes.byref(module), image)
    assert not driver.cuModuleGetFunction(ctypes.byref(function), module, b"kernel")
    assert not driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(ctypes.pointer(address)), None)
"""
KERNEL = """
extern "C" __global__ void kernel(int* p) {
#ifdef __CUDA_ARCH__
  *p = __CUDA_ARCH__;
#endif
}
"""


def on_two(shop, *command, target="sm90"):
    return shop.kernelgate("exec", f"--target={target}", "--devices=2", "--", *command)


def script(shop, text):
    return sys.executable, shop.write("script.py", DRIVER + textwrap.dedent(text))


def codes(run):
    (cell,) = run.report.cells
    return {finding.code for finding in cell.findings}


@pytest.mark.slow
def test_each_device_has_its_own_tensors_memory_and_name(shop):
    text = """
        import os, pytest
        assert torch.cuda.device_count() == 2
        free = [torch.cuda.mem_get_info(n)[0] for n in (0, 1)]
        x = torch.rand(2**22, device="cuda:1")
        assert [torch.cuda.mem_get_info(n)[0] < free[n] for n in (0, 1)] == [False, True]
        assert ((x + 1).device.index, x.sum().device.index, torch.cuda.current_device()) == (1, 1, 0)
        assert torch.equal(x.to(0).cpu(), x.cpu()) and torch.cuda.can_device_access_peer(0, 1)
        with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
            x + x.to(0)
        uuids = [str(torch.cuda.get_device_properties(n).uuid) for n in (0, 1)]
        ask = "d = ctypes.CDLL('libcuda.so.1'); d.cuInit(0); d.cuDeviceGetUuid(b := ctypes.create_string_buffer(16), 0)"
        child = f"CUDA_VISIBLE_DEVICES=1 {os.sys.executable} -c \\"import ctypes; {ask}; print(b.raw.hex())\\""
        assert uuids[0] != uuids[1] and os.popen(child).read().strip() == uuids[1].replace("-", "")
        print(uuids[1], os.popen("nvidia-smi -L").read())
    """
    run = on_two(shop, *script(shop, text))
    assert codes(run) == {"nothing-launched"}, run.stderr
    assert f"GPU 1: NVIDIA H200 (virtual) (UUID: GPU-{run.stdout.split()[0]})" in run.stdout
    assert "--devices=2" in run.report.cells[0].command
    shop.kernelgate("exec", "--target=90", "--devices=9", "--", "true").assert_refused(2, "1 to 8")


def test_nccl_gives_what_the_cpu_gives(shop):
    run = on_two(shop, sys.executable, RANKS, "collectives")
    assert (run.stdout.count("is done"), codes(run)) == (2, {"nothing-launched"}), run.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "code", "words"),
    [
        ("other_counts", "kernel-hang", "ranks differ"),
        ("one_device", "command-failed", "Duplicate GPU"),
    ],
)
def test_ranks_that_do_not_fit_fail_and_do_not_hang(shop, mistake, code, words):
    run = on_two(shop, sys.executable, RANKS, mistake)
    assert (run.code, code in codes(run), words in run.stderr) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["ipc", "nccl"])
def test_another_process_gets_the_values_and_whether_a_kernel_computed_them(shop, way):
    cubin = shop.nvcc(KERNEL, ["sm_90"], "-cubin", name="k.cubin")
    ptx = shop.write("k.ptx", shop.ptx(KERNEL).decode())
    text = """
        import sys, torch.distributed as dist, torch.multiprocessing as mp
        def share(rank, x):
            torch.cuda.set_device(rank)
            if sys.argv[1] == "nccl":
                dist.init_process_group("nccl", f"file://{sys.argv[2]}.store", rank=rank, world_size=2)
                x = torch.zeros(1, dtype=torch.int32, device="cuda")
            if rank:
                launch(open(sys.argv[2], "rb").read(), x)
            if sys.argv[1] == "nccl":
                dist.all_reduce(x)
            return x
        if __name__ == "__main__":
            x = torch.zeros(1, dtype=torch.int32, device="cuda")
            other = mp.get_context("spawn").Process(target=share, args=(1, x))
            other.start()
            x = share(0, x)
            other.join()
            print(x.item())
    """
    computed, lost = (on_two(shop, *script(shop, text), way, image) for image in (ptx, cubin))
    assert (computed.stdout.split()[-1], codes(computed)) == ("900", set()), computed.stderr
    assert codes(lost) == {"not-emulated", "not-judged"}
    assert "means nothing" in lost.stderr


def test_a_kernel_that_nvcc_or_nvrtc_compiles_at_run_time_is_the_targets_and_runs(shop):
    shop.write("k.cu", f"#include <curand_kernel.h>\n{KERNEL}")
    shop.write("host.cu", f'{KERNEL}extern "C" void call(int* p) {{ kernel<<<1, 1>>>(p); }}')
    text = f"""
        import os, subprocess
        arch, home = "%d%d" % torch.cuda.get_device_capability(), os.environ["CUDA_HOME"]
        flags = f"-gencode=arch=compute_{{arch}},code=sm_{{arch}}"
        subprocess.run(f"nvcc {{flags}} -cubin k.cu -o k.cubin", shell=True, check=True)
        subprocess.run(f"{{home}}/bin/nvcc {{flags}} -shared -Xcompiler=-fPIC -cudart=shared host.cu -o k.so", shell=True, check=True)
        x = torch.zeros(3, dtype=torch.int32, device="cuda")
        launch(open("k.cubin", "rb").read(), x)
        ctypes.CDLL("./k.so").call(ctypes.c_void_p(x[1].data_ptr()))
        source = "#include <cuda_fp16.h>\\n" + {KERNEL!r}
        torch.cuda._compile_kernel(source, "kernel", nvcc_options=["-lineinfo"])(args=[x[2]])
        print(x.tolist())
    """
    run = shop.execute("sm121", *script(shop, text))
    run.assert_clean()
    assert (run.stdout, run.report.cells[0].evidence) == ("[1210, 1210, 1210]\n", "emulated")


def test_a_program_that_loads_nvrtc_from_cuda_home_by_itself_can_compile(shop):
    text = """
        import ctypes, os
        nvrtc = ctypes.CDLL(os.environ["CUDA_HOME"] + "/lib64/libnvrtc.so")
        program = ctypes.c_void_p()
        nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
        print(nvrtc.nvrtcCompileProgram(program, 0, None))
    """
    run = shop.execute("sm121", sys.executable, shop.write("alone.py", textwrap.dedent(text)))
    assert run.stdout == "0\n", run.stderr


def test_free_memory_on_a_gpu_that_shares_the_hosts_follows_the_device_alone(shop):
    text = """
        import psutil
        def free(): return psutil.virtual_memory().available
        first, load = free(), bytearray(b"x") * 2**28
        second, cache = free(), torch.zeros(2**32, dtype=torch.uint8, device="cuda")
        third, cache[5::2**28] = free(), 1
        assert cache[:2**21].sum() == 1 and cache.zero_()[:2**21].sum() == 0
        print(first, second, third, psutil.Process().memory_info().rss < 2**31)
    """
    env = {"KERNELGATE_VIRTUAL_GIB": 64}
    shared = shop.execute("sm121", *script(shop, text), env=env)
    assert shared.stdout.split() == [*map(str, [2**36, 2**36, 2**36 - 2**32]), "True"], (
        shared.stderr
    )
    ask = sys.executable, "-c", "import psutil; print(psutil.virtual_memory().available)"
    assert int(shop.execute("sm90", *ask, env=env).stdout) != 2**36


def test_nvidia_smi_answers_for_the_target_and_names_what_it_lacks(shop):
    def ask(target, *arguments):
        return shop.execute(target, "nvidia-smi", *arguments, env={"KERNELGATE_VIRTUAL_GIB": 2})

    query = "--query-gpu=compute_cap,memory.total"
    assert ask("sm100", query, "--format=csv").stdout == (
        "compute_cap, memory.total [MiB]\n10.0, 2048 MiB\n"
    )
    assert ask("sm121", "-i", "0", query, "--format=csv,noheader,nounits").stdout == "12.1, [N/A]\n"
    assert "CUDA Version: 13.0" in ask("sm90").stdout
    assert on_two(shop, "nvidia-smi", "topo", "-m").stdout.splitlines()[1] == "GPU0\t X \tPHB"
    lacking = ask("sm90", "--query-gpu=power.draw").only(
        "sm90", "launch", "unmodelled-api", "warning"
    )
    assert lacking.subject == "nvidia-smi --query-gpu=power.draw"


def test_cublas_past_its_matrix_is_a_finding_and_another_routine_is_named(shop):
    source = """
        #include <cublas_v2.h>
        #include <cstdlib>
        __global__ void kernel() {}
        int main(int, char** arguments) {
          float *x, one = 1; cublasHandle_t h; int n = atoi(arguments[1]);
          kernel<<<1, 1>>>(), cudaMalloc(&x, 4 * 64), cublasCreate(&h);
          if (n) cublasSgemm(h, CUBLAS_OP_N, CUBLAS_OP_N, 8, n, 8, &one, x, 8, x, 8, &one, x, 8);
          else cublasSscal(h, 8, &one, x, 1);
        }"""
    program = shop.program(source, ["compute_90"], "-lcublas")
    shop.execute("sm90", program, 8).assert_clean()
    past = shop.execute("sm90", program, 9).only("sm90", "launch", "illegal-address")
    assert past.message.startswith("cublasSgemm_v2 writes 288 bytes at offset 0 of an allocation")
    other = shop.execute("sm90", program, 0).only("sm90", "launch", "unmodelled-api", "warning")
    assert other.subject == "cublasSscal_v2"


def test_mapped_memory_ipc_cublas_and_nccl_call_by_call(shop):
    """The program checks each product itself."""
    source = (HERE / "libraries.cu").read_text()
    run = shop.execute("sm90", shop.program(source, ["sm_90", "compute_90"], *LIBRARIES))
    real, virtual = (
        dict(line.split("\t") for line in text.splitlines())
        for text in ((HERE / "sm90/libraries.tsv").read_text(), run.stdout)
    )
    assert virtual == real | NOT_IMITATED
    assert codes(run) == {"illegal-address", "bad-copy"}


def test_cuda_python_reaches_the_virtual_runtime(shop):
    text = """
        from cuda.bindings import runtime
        assert runtime.cudaSetDevice(1) == (0,) and torch.cuda.current_device() == 1
        assert runtime.cudaGetDeviceProperties(1)[1].minor == 1
        x = torch.ones(2, dtype=torch.int8, device="cuda")
        runtime.cudaMemset(x.data_ptr(), 7, 1)
        print(x.tolist())
    """
    run = on_two(shop, *script(shop, text), target="sm121")
    assert (run.stdout, codes(run)) == ("[7, 1]\n", {"nothing-launched"}), run.stderr


def test_an_op_may_return_a_list_with_an_undefined_tensor(shop):
    source = """
        #include <torch/csrc/stable/c/shim.h>
        #include "ops.h"
        void parts(StableIValue* stack, uint64_t, uint64_t) {
          StableListHandle list; AtenTensorHandle undefined;
          torch_new_list_reserve_size(2, &list), aoti_torch_new_uninitialized_tensor(&undefined);
          torch_list_push_back(list, stack[0]), torch_list_push_back(list, StableIValue(undefined));
          stack[0] = StableIValue(list);
        }
        static int registered[] = {def("parts(Tensor x) -> Tensor[]"), impl("parts", "CUDA", &parts)};"""
    text = f"""
        torch.ops.load_library("{shop.cxx(source, torch=True)}")
        print([each is None for each in torch.ops.tiny.parts(torch.ones(1, device="cuda"))])
    """
    run = shop.execute("sm90", *script(shop, text))
    assert run.stdout == "[False, True]\n", run.stderr
