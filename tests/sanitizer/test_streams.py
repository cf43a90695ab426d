"""Two streams race only where their bytes meet, and no call has ordered them."""

import pytest

pytestmark = pytest.mark.compiles

SOURCE = r"""
#include <stdlib.h>

// One line each, since all that fault at one line make one finding.
#define COPIES(T) __global__ void copies(T* out, const T* in) { out[threadIdx.x] = in[threadIdx.x]; }
COPIES(char)
COPIES(short)
COPIES(int)
COPIES(long)
COPIES(int4)

// While the kernel reads the first half of `in`, a copy changes its last byte or the one after it.
template <class T> void run(int bad) {
  T *out, *in;
  cudaStream_t first, second;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaMalloc(&out, 128 * sizeof(T)), cudaMalloc(&in, 256 * sizeof(T));
  cudaMemset(in, 0, 256 * sizeof(T));
  cudaDeviceSynchronize();
  copies<<<1, 128, 0, first>>>(out, in);
  cudaMemcpyAsync((char*)(in + 128) - bad, "x", 1, cudaMemcpyHostToDevice, second);
  cudaDeviceSynchronize();
}

int main(int, char** words) {
  int bad = atoi(words[1]);
  run<char>(bad), run<short>(bad), run<int>(bad), run<long>(bad), run<int4>(bad);
}
"""


def test_a_copy_races_with_the_last_byte_that_a_kernel_reads_and_not_with_the_next(shop):
    program = shop.program(SOURCE, ["compute_90"], "-lineinfo")
    healthy, faulty = (shop.execute("sm90", program, bad).report.cells[0] for bad in (0, 1))
    assert (healthy.findings, healthy.evidence) == ((), "emulated")
    assert [each.code for each in faulty.findings] == ["data-race"] * SOURCE.count("\nCOPIES")


CALLS = r"""
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

__device__ int variable[32];
__global__ void earlier(int* data) { data[threadIdx.x] = 1; }
__global__ void idle() {}
char *device, *pinned, *managed, *registered, *pooled;
int *data, *out;
CUmodule module;
cudaStream_t other;
cudaEvent_t event;
const auto ANY = cudaMemcpyDefault;

// Launches a kernel on the default stream with an event, and makes the other stream wait for that.
int signal(cudaLaunchAttributeID id, bool kernel_writes, bool through_driver = false) {
  cudaLaunchAttribute attribute = {id};
  attribute.val.programmaticEvent.event = event;
  void* kernel = kernel_writes ? (void*)earlier : (void*)idle;
  void* arguments[] = {&data};
  cudaLaunchConfig_t config = {1, 32, 0, 0, &attribute, 1};
  CUlaunchConfig drivers = {1, 1, 1, 32, 1, 1, 0, 0, (CUlaunchAttribute*)&attribute, 1};
  cudaFunction_t function;
  cudaGetFuncBySymbol(&function, kernel);
  int code = through_driver ? (int)cuLaunchKernelEx(&drivers, function, arguments, nullptr)
                            : (int)cudaLaunchKernelExC(&config, kernel, arguments);
  return code ? code : cudaStreamWaitEvent(other, event);
}

// The call is all that can order the default stream's kernel before the other stream's.
#define CASE(name, call)                                                       \
  extern "C" __global__ void name(int* to, const int* from) {                  \
    to[threadIdx.x] = from[threadIdx.x];                                       \
  }                                                                            \
  void try_##name() {                                                          \
    earlier<<<1, 32>>>(data);                                                  \
    if (call) exit(1);                                                         \
    name<<<1, 32, 0, other>>>(out, data);                                      \
    cudaDeviceSynchronize();                                                   \
  }
%s

int main() {
  cudaMalloc(&data, 128), cudaMalloc(&out, 128), cudaMalloc(&device, 256);
  cudaMallocHost(&pinned, 256), cudaMallocManaged(&managed, 256), cudaMallocAsync(&pooled, 64, 0);
  cudaMemset(device, 0, 256), memset(pinned, 0, 256);
  cudaHostRegister(registered = (char*)malloc(4096), 4096, 0);
  cuModuleLoadData(&module, ".version 8.0\n.target sm_90\n.address_size 64\n.entry e() { ret; }");
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  %s
}
"""
# An SM90 waits in each of these calls of the host, and in none of those in RACING.
ORDERING = {
    "copy": "cudaMemcpy(pinned, device, 64, ANY)",
    "rows_to_host": "cudaMemcpy2D(pinned, 64, device, 64, 32, 2, ANY)",
    "rows_from_host": "cudaMemcpy2D(device, 64, pinned, 64, 32, 2, ANY)",
    "rows_to_managed": "cudaMemcpy2D(managed, 64, device, 64, 32, 2, ANY)",
    "from_symbol": "cudaMemcpyFromSymbol(pinned, variable, 64)",
    "to_symbol": "cudaMemcpyToSymbol(variable, pinned, 64)",
    "unregistering": "cudaHostUnregister(registered)",
    "unloading": "cuModuleUnload(module)",
    "new_stacks": "cudaDeviceSetLimit(cudaLimitStackSize, 4096)",
    "programmatic": "signal(cudaLaunchAttributeProgrammaticEvent, true)",
    "drivers_programmatic": "signal(cudaLaunchAttributeProgrammaticEvent, true, true)",
    "start_of_a_later_kernel": "signal(cudaLaunchAttributeLaunchCompletionEvent, false)",
}
RACING = {
    "async_copy": "cudaMemcpyAsync(pinned, device, 64, ANY)",
    "async_rows": "cudaMemcpy2DAsync(pinned, 64, device, 64, 32, 2, ANY)",
    "async_from_symbol": "cudaMemcpyFromSymbolAsync(pinned, variable, 64, 0, ANY)",
    "async_to_symbol": "cudaMemcpyToSymbolAsync(variable, pinned, 64, 0, ANY)",
    "async_free": "cudaFreeAsync(pooled, 0)",
    "copy_within_device": "cudaMemcpy(device, device + 128, 64, ANY)",
    "rows_within_device": "cudaMemcpy2D(device, 64, device + 128, 64, 32, 2, ANY)",
    "symbol_within_device": "cudaMemcpyFromSymbol(device, variable, 64, 0, ANY)",
    "fill_of_device": "cudaMemset(device, 0, 64)",
    "start_of_the_writer": "signal(cudaLaunchAttributeLaunchCompletionEvent, true)",
}


def test_exactly_the_calls_that_wait_on_a_gpu_order_two_streams(shop):
    calls = ORDERING | RACING
    cases = "\n".join(f"CASE({name}, {call})" for name, call in calls.items())
    source = CALLS % (cases, " ".join(f"try_{name}();" for name in calls))
    run = shop.execute("sm90", shop.program(source, ["compute_90"], "-lineinfo"))
    found = sorted((each.code, each.subject) for each in run.findings("sm90", "launch"))
    assert found == [("data-race", name) for name in sorted(RACING)], run.stderr


CAPTURE = r"""
#include <stdio.h>

__global__ void add(int* data) { *data += 1; }

int main() {
  int* data;
  cudaStream_t origin, side;
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  cudaMalloc(&data, 4), cudaMemset(data, 0, 4);
  cudaStreamCreate(&origin), cudaStreamCreate(&side);
  cudaEventCreate(&fork), cudaEventCreateWithFlags(&join, cudaEventDisableTiming);
  for (auto id : {cudaLaunchAttributeProgrammaticEvent, cudaLaunchAttributeLaunchCompletionEvent}) {
    cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal);
    cudaEventRecord(fork, origin), cudaStreamWaitEvent(side, fork);
    cudaLaunchAttribute attribute = {id};
    attribute.val.programmaticEvent.event = join;
    cudaLaunchConfig_t config = {1, 1, 0, side, &attribute, 1};
    cudaLaunchKernelEx(&config, add, data);
    cudaStreamWaitEvent(origin, join);
    add<<<1, 1, 0, origin>>>(data);
    puts(cudaGetErrorName(cudaStreamEndCapture(origin, &graph)));
  }
}
"""


def test_the_event_of_a_launch_joins_a_side_stream_to_its_capture(shop):
    run = shop.execute("sm90", shop.program(CAPTURE, ["compute_90"]))
    run.assert_clean()
    assert run.stdout.split() == ["cudaSuccess"] * 2
