"""Compiles and links kernels as it runs, in each way that is named, and prints what they give.

Usage: run_time_compiles.py FOLDER INDEX WAY...

Each kernel writes to element INDEX of four. FOLDER has the files that nvcc has compiled.
"""

import ctypes
import sys
from pathlib import Path

from cuda.bindings import driver, nvjitlink, nvrtc

FOLDER, INDEX = Path(sys.argv[1]), int(sys.argv[2])
CALLER = """extern __device__ void put(int* p, int at, int value);
__device__ int base = 20;
template <int N> __global__ void add(int* p, int at) { put(p, at, base + N); }
"""
CALLEE = """// The store is on line 2.
__device__ void put(int* p, int at, int value) { p[at] = value; }
"""
Input, Jit = nvjitlink.InputType, driver.CUjitInputType


def ok(answer):
    assert not answer[0], answer
    return answer[1] if len(answer) == 2 else answer[1:]


def compiled(source, file, kind, *options, expression=None):
    """Returns NVRTC's product, and the lowered name of the expression."""
    program = ok(nvrtc.nvrtcCreateProgram(source.encode(), file.encode(), 0, [], []))
    if expression:
        ok(nvrtc.nvrtcAddNameExpression(program, expression))
    ok(nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options]))
    code = bytes(ok(getattr(nvrtc, f"nvrtcGet{kind}Size")(program)))
    ok(getattr(nvrtc, f"nvrtcGet{kind}")(program, code))
    return code, expression and ok(nvrtc.nvrtcGetLoweredName(program, expression))


def caller(number, kind, *options):
    return compiled(CALLER, "caller.cu", kind, *options, expression=b"add<%d>" % number)


def launch(image, name):
    kernel = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(image)), name))
    memory, out = ok(driver.cuMemAlloc(16)), (ctypes.c_int * 4)()
    ok(driver.cuMemsetD32(memory, 0, 4))
    arguments = (int(memory), INDEX), (ctypes.c_void_p, ctypes.c_int)
    driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0)
    driver.cuMemcpyDtoH(out, memory, 16)
    return sum(out)


def jit_link(options, *inputs):
    link = nvjitlink.create(len(options) + 1, ["-arch=sm_90", *options])
    for kind, each in inputs:
        if isinstance(each, Path):
            nvjitlink.add_file(link, kind, str(each))
        else:
            nvjitlink.add_data(link, kind, each, len(each), "input")
    nvjitlink.complete(link)
    cubin = bytearray(nvjitlink.get_linked_cubin_size(link))
    nvjitlink.get_linked_cubin(link, cubin)
    nvjitlink.destroy(link)
    return bytes(cubin)


def driver_link(*inputs):
    """Returns the cubin, or else the first error and the log."""
    log, option = bytearray(1000), driver.CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    state, answers = ok(driver.cuLinkCreate(2, options, [log, len(log)])), []
    for kind, each in inputs:
        if isinstance(each, Path):
            answers.append(driver.cuLinkAddFile(state, kind, bytes(each), 0, [], []))
        else:
            answers.append(driver.cuLinkAddData(state, kind, each, len(each), b"in", 0, [], []))
    if not any(answer[0] for answer in answers):
        answers.append(driver.cuLinkComplete(state))
    if error := next((answer[0] for answer in answers if answer[0]), None):
        return f"{error.name} {log.rstrip(bytes(1)).decode()!r}"
    cubin = ctypes.string_at(*answers[-1][1:])
    ok(driver.cuLinkDestroy(state))
    return cubin


def cubin():
    code, name = compiled(
        CALLEE + CALLER, "callee.cu", "CUBIN", "-arch=sm_90a", expression=b"add<1>"
    )
    (FOLDER / "stored.cubin").write_bytes(code)
    return launch(code, name)


def stored():
    return launch((FOLDER / "stored.cubin").read_bytes(), b"_Z3addILi1EEvPii")


def lto():
    code, name = caller(2, "LTOIR", "-arch=sm_90", "-dlto")
    callee = compiled(CALLEE, "callee.cu", "LTOIR", "-arch=sm_90", "-dlto")[0]
    return launch(jit_link(["-lto"], (Input.LTOIR, code), (Input.LTOIR, callee)), name)


def lto_and_ptx():
    code, name = caller(3, "LTOIR", "-arch=sm_90", "-dlto")
    callee = compiled(CALLEE, "callee.cu", "PTX", "-arch=compute_80", "-rdc=true")[0]
    return launch(jit_link(["-lto"], (Input.LTOIR, code), (Input.PTX, callee)), name)


def cubin_and_ptx():
    code, name = caller(4, "CUBIN", "-arch=sm_90", "-rdc=true")
    callee = compiled(CALLEE, "callee.cu", "PTX", "-arch=compute_80", "-rdc=true")[0]
    return launch(jit_link([], (Input.CUBIN, code), (Input.PTX, callee)), name)


def an_object():
    code, name = caller(5, "PTX", "-arch=compute_90", "-rdc=true")
    return launch(jit_link([], (Input.PTX, code), (Input.OBJECT, FOLDER / "callee.o")), name)


def an_archive():
    code, name = caller(6, "PTX", "-arch=compute_90a", "-rdc=true")
    archive = Jit.CU_JIT_INPUT_LIBRARY, FOLDER / "callee.a"
    return launch(driver_link((Jit.CU_JIT_INPUT_PTX, code), archive), name)


def a_fatbin():
    code, name = caller(7, "CUBIN", "-arch=sm_90", "-rdc=true")
    fatbin = Jit.CU_JIT_INPUT_FATBINARY, (FOLDER / "callee.fatbin").read_bytes()
    return launch(driver_link((Jit.CU_JIT_INPUT_CUBIN, code), fatbin), name)


def with_bare_callee(source, name):
    code = compiled(source, "caller.cu", "PTX", "-arch=compute_90", "-rdc=true")[0]
    return launch(jit_link([], (Input.PTX, code), (Input.CUBIN, FOLDER / "bare.cubin")), name)


def partly_bare():
    source = """extern __device__ void put(int* p, int at, int value);
    extern "C" __global__ void alone(int* p) { *p = 9; }
    extern "C" __global__ void calls(int* p) { put(p, 0, 9); }"""
    return with_bare_callee(source, b"alone"), with_bare_callee(source, b"calls")


def overridden():
    source = """inline __device__ __noinline__ void put(int* p, int at, int value) { *p = -value; }
    extern "C" __global__ void calls_weak(int* p, int at) { put(p, at, 9); }"""
    return with_bare_callee(source, b"calls_weak")


def undefined():
    return driver_link((Jit.CU_JIT_INPUT_PTX, caller(8, "PTX", "-rdc=true")[0]))


def bad_ptx():
    text = caller(9, "PTX", "-rdc=true")[0].replace(b"ret;", b"retire;")
    return driver_link((Jit.CU_JIT_INPUT_PTX, text))


def variables():
    source = """__managed__ int seen = 5; __constant__ short table[3] = {1, 2, 3};
    extern "C" __global__ void one(char c, double d) { seen += table[2]; }
    extern "C" __global__ void two() { seen = 0; }"""
    code = compiled(source, "variables.cu", "CUBIN", "-arch=sm_90")[0]
    library = ok(driver.cuLibraryLoadData(code, [], [], 0, [], [], 0))
    kernels = ok(
        driver.cuLibraryEnumerateKernels(ok(driver.cuLibraryGetKernelCount(library)), library)
    )
    one = ok(driver.cuLibraryGetKernel(library, b"one"))
    arguments = (1, 1.0), (ctypes.c_byte, ctypes.c_double)
    ok(driver.cuLaunchKernel(ok(driver.cuKernelGetFunction(one)), *[1] * 6, 0, 0, arguments, 0))
    ok(driver.cuCtxSynchronize())
    seen, _ = ok(driver.cuLibraryGetManaged(library, b"seen"))
    return [
        ctypes.c_int.from_address(int(seen)).value,
        ok(driver.cuLibraryGetGlobal(library, b"table"))[1],
        sorted(ok(driver.cuKernelGetName(each)).decode() for each in kernels),
        ok(driver.cuKernelGetParamInfo(one, 1)),
        int(driver.cuKernelGetParamInfo(one, 2)[0]),
        int(driver.cuLibraryGetManaged(library, b"table")[0]),
        int(driver.cuLibraryGetGlobal(library, b"absent")[0]),
    ]


def variable_without_ptx():
    module = ok(driver.cuModuleLoad(bytes(FOLDER / "variable.cubin")))
    return ok(driver.cuModuleGetGlobal(module, b"table"))[1]


ok(driver.cuInit(0))
ok(driver.cuCtxSetCurrent(ok(driver.cuDevicePrimaryCtxRetain(0))))
for way in sys.argv[3:]:
    print(way, globals()[way]())
