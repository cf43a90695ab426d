"""`kernelgate exec` on plain CUDA programs."""

import subprocess
import sys

import psutil
import pytest

from workshop import KERNEL, ROOT, gencodes, toolkit

pytestmark = pytest.mark.compiles
HEAD = f"#include <cuda.h>\n#include <cstdio>\n#include <thread>\n#include <sys/wait.h>\n#include <unistd.h>\n{KERNEL}"


def main(body):
    return f"{HEAD}int main(int, char** arguments) {{ {body}; }}"


@pytest.fixture(scope="module")
def healthy(module_shop):
    return module_shop.program(main('kernel<<<dim3(2, 3), 32, 100>>>(nullptr); puts("out")'))


def test_a_launch_is_logged_and_the_output_is_the_commands(shop, healthy):
    run = shop.execute("sm90", healthy, env={"PYTEST_CURRENT_TEST": ""})
    run.only("sm90", "launch", "not-emulated", "warning")
    assert run.stdout == "out\n"
    assert run.launches == [
        {
            "kernel": "kernel(int*)",
            "symbol": "_Z6kernelPi",
            "library": str(healthy),
            "image": "sm_90",
            "grid": [2, 3, 1],
            "block": [32, 1, 1],
            "shared_memory": 100,
            "ran": False,
            "why": "there is no PTX of its sm_90 image",
        }
    ]
    assert "launchable" in run.stderr


def test_an_allowance_applies(shop, healthy):
    assert shop.execute("sm121", healthy).only("sm121", "launch", "no-image")
    matrix = shop.write("m.toml", '[[allow]]\ncode = "no-image"\nreason = "Hopper only"')
    shop.kernelgate("exec", "--target=sm121", "--matrix", matrix, "--", healthy).assert_clean()


def test_threads_and_forks_all_count_and_a_crash_loses_nothing(shop):
    body = """auto work = [] { for (int i = 0; i < 500; i++) kernel<<<1, 1 + i % 7>>>(nullptr); };
        if (!fork()) { work(); _exit(0); }
        std::thread other(work); work(); other.join(); wait(nullptr); abort()"""
    run = shop.execute("sm90", shop.program(main(body)), emulate=False)
    assert len(run.launches) == 1500
    assert "Aborted" in run.only("sm90", "launch", "command-failed").message
    assert run.code == 1


@pytest.mark.parametrize(
    ("fault", "healthy", "code", "words"),
    [
        (
            "cudaMalloc(&p, 4); if (!fork()) { kernel<<<1, 1>>>(0); _exit(0); } wait(0)",
            "if (!fork()) { kernel<<<1, 1>>>(0); _exit(0); } cudaMalloc(&p, 4); wait(0)",
            "cuda-after-fork",
            "cudaLaunchKernel is called in a process that was forked",
        ),
        (
            "cudaMalloc(&p, 4096); cudaMemset(p, 1, 1 << 30)",
            "cudaMalloc(&p, 4096); cudaMemset(p, 1, 4096)",
            "bad-copy",
            "cudaMemset writes 1073741824 bytes at offset 0 of an allocation of 4096",
        ),
        (
            "cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal); cudaMalloc(&p, 4)",
            "cudaStreamBeginCapture(s, cudaStreamCaptureModeRelaxed); cudaMalloc(&p, 4)",
            "capture-broken",
            "Refused with cudaErrorStreamCaptureUnsupported",
        ),
    ],
)
def test_a_forbidden_call_fails_although_its_error_is_ignored(shop, fault, healthy, code, words):
    either = f"if (arguments[1]) {{ {fault}; }} else {{ {healthy}; }}"
    program = shop.program(
        main(f"void* p; auto s = cudaStreamPerThread; {either}; kernel<<<1, 1, 0, s>>>(0)")
    )
    shop.execute("sm90", program, emulate=False).assert_clean()
    faulty = shop.execute("sm90", program, "fault", emulate=False)
    assert words in faulty.only("sm90", "launch", code).message


def test_stream_0_is_the_threads_own_in_a_build_for_that(shop):
    body = """cudaGraph_t graph; size_t nodes = 0;
        printf("%d ", cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)); kernel<<<1, 1>>>(0);
        CUstreamCaptureStatus status; cuStreamIsCapturing(0, &status);
        if (!cudaStreamEndCapture(0, &graph)) cudaGraphGetNodes(graph, 0, &nodes);
        printf("%d %zu", status, nodes)"""
    usual, own = (
        shop.program(main(body), ["sm_90"], *f) for f in ([], ["--default-stream=per-thread"])
    )
    assert [shop.execute("sm90", each).stdout for each in (usual, own)] == ["900 0 0", "0 1 1"]


def test_nvml_has_no_memory_to_report_where_the_gpu_shares_the_hosts(shop):
    script = """
        import ctypes
        nvml, memory = ctypes.CDLL("libnvidia-ml.so.1"), (ctypes.c_uint64 * 5)(0x2000028)
        assert not nvml.nvmlInit_v2() + nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu := ctypes.c_void_p()))
        print(nvml.nvmlDeviceGetMemoryInfo_v2(gpu, memory), nvml.nvmlDeviceGetMemoryInfo(gpu, memory))
    """
    assert [shop.python(target, script).stdout for target in ("sm100", "sm121")] == [
        "0 0\n",
        "3 3\n",
    ]


@pytest.mark.parametrize(
    ("kind", "image", "on_sm100"),
    [("cubin", "sm_90a", 209), ("fatbin", "sm_90", 209), ("ptx", "compute_90", 0)],
)
def test_the_driver_api(shop, kind, image, on_sm100):
    module = shop.folder / "module"
    command = [toolkit() / "bin/nvcc", f"-{kind}", *gencodes([image]), "-o", module]
    subprocess.run([*command, shop.write("k.cu", KERNEL)], check=True)
    body = """CUmodule m; CUfunction f; cudaFree(0); int code = cuModuleLoad(&m, arguments[1]);
        printf("%d", code); if (code) return 0;
        printf(" %d", cuModuleGetFunction(&f, m, "other")); cuModuleGetFunction(&f, m, "_Z6kernelPi");
        int* none = nullptr; void* given[] = {&none};
        printf(" %d", cuLaunchKernel(f, 4, 1, 1, 64, 1, 1, 0, nullptr, given, nullptr))"""
    program = shop.program(main(body))
    run = shop.execute("sm90", program, module, emulate=False)
    run.assert_clean()
    assert (run.stdout, [(x["image"], x["grid"]) for x in run.launches]) == (
        "0 500 0",
        [(image, [4, 1, 1])],
    )
    other = shop.execute("sm100", program, module, emulate=False)
    assert (int(other.stdout.split()[0]), other.code) == (on_sm100, int(bool(on_sm100)))


def test_a_static_runtime_is_named_and_is_no_pass(shop):
    library = shop.nvcc(
        f'{KERNEL}extern "C" void go() {{ kernel<<<1, 1>>>(nullptr); }}',
        ["sm_90"],
        "-cudart=static",
    )
    run = shop.python("sm90", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).go()", library)
    finding = run.only("sm90", "launch", "unmodelled-api", "warning")
    assert (run.code, finding.subject) == (3, "lib.so")
    assert "-cudart shared" in finding.hint


def test_too_little_memory_could_not_be_checked(shop):
    program = shop.program(
        main("void* p; kernel<<<1, 1>>>(nullptr); return cudaMalloc(&p, 2L << 30)")
    )
    small = shop.execute("sm90", program, env={"KERNELGATE_VIRTUAL_GIB": 1}, emulate=False)
    assert "more memory" in small.only("sm90", "launch", "could-not-check", "warning").message
    shop.execute("sm90", program, env={"KERNELGATE_VIRTUAL_GIB": 3}, emulate=False).assert_clean()


def test_it_works_under_awkward_paths_and_leaves_nothing_running(shop, healthy):
    odd = shop.write("a b:c é/sitecustomize.py", "").parent
    shop.write("own/sitecustomize.py", "import builtins; builtins.mine = 'kept'")
    script = f"""
        import subprocess
        print(mine, subprocess.Popen(["sleep", "99"], start_new_session=True, stdout=-3, stderr=-3).pid, flush=True)
        subprocess.run([{str(healthy)!r}])
    """
    env = {"TMPDIR": odd, "KERNELGATE_CACHE": odd, "PYTHONPATH": f"{ROOT / 'harness'}:own"}
    run = shop.python("sm90", script, env=env, emulate=False)
    run.assert_clean()
    word, pid, _ = run.stdout.split()
    assert word == "kept"
    assert not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie"


def test_bad_usage_is_refused(shop):
    shop.execute("sm90").assert_refused(2, "no command")
    shop.execute("sm90", "no-such-program").assert_refused(2, "no-such-program")
    shop.execute("sm90,sm1", "true").assert_refused(2, "sm1")
    shop.execute("sm90", "true", env={"KERNELGATE_VIRTUAL_GIB": "lots"}).assert_refused(2, "lots")
    bare = {"PATH": "/nowhere", "CC": "", "KERNELGATE_CACHE": shop.new_folder("cache")}
    shop.execute("sm90", sys.executable, env=bare).assert_refused(3, "C compiler")
