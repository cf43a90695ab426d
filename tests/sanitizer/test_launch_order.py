"""Races between launches, copies and library calls: each with its fault and without."""

import sys

import pytest

from hardware.compare import LIBRARIES
from hardware.sanitizer import FOLDER, ON_SM90, cases_of, marked_lines

pytestmark = pytest.mark.compiles

SOURCE = ON_SM90["launch_order"]
EARLY = "with no `griddepcontrol.wait` between them"
WORDS = {
    "never_waits": ("reads offset 0", "which triggers_then_copies at", EARLY),
    "overwrites_what_is_still_read": ("writes offset 0", "reads just before it", EARLY),
    "third_reads_before_its_wait": (EARLY, "triggers its dependents before it waits"),
    "third_waits_for_too_little": ("a programmatic dependent that never waits",),
    "has_an_edge_from_the_start": ("no path of edges",),
    "adds_beside_a_memset": ("which a memset writes on another stream",),
    "is_freed_on_another_stream": ("which a free writes on another stream",),
    "wrote_long_before": ("writes offset 308", "which a copy reads on another stream"),
}


def test_each_fault_is_one_race_at_its_line_and_its_twin_is_clean(shop):
    names = list(cases_of(SOURCE))
    program = shop.program(SOURCE, ["compute_90"], "-lineinfo")
    healthy, faulty = (shop.execute("sm90", program, bad) for bad in (0, 1))
    assert (healthy.report.cells[0].findings, healthy.report.cells[0].evidence) == ((), "emulated")
    assert healthy.stdout == faulty.stdout == "".join(f"{name}\tcudaSuccess\n" for name in names)
    findings = faulty.findings("sm90", "launch")
    assert [each.subject for each in findings] == names, faulty.stderr
    for finding in findings:
        assert marked_lines(finding.subject, SOURCE) == {finding.code: finding.line}
        for words in WORDS.get(finding.subject, ()):
            assert words in finding.message


CALLS = r"""
#include <cublas_v2.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int bad;
float *a, *b, *c, one = 1, zero = 0;
cudaStream_t first, second;
const auto ANY = cudaMemcpyDefault;

__global__ void doubles(float* to, const float* from) { *to = 2 * *from; }
__global__ void strides(char* to) { to[threadIdx.x * 1000003ul] = 1; }

void order_unless_bad() {
  if (!bad) cudaStreamSynchronize(first);
}

// The runtime's plain calls do not make the host wait, when they stay within the device.
void copies() {
  cudaMemset(a, 0, 64);
  if (!bad) cudaStreamSynchronize(0);
  cudaMemcpyAsync(b, a, 64, ANY, second);
}

// The product's matrices are the upper halves of their columns.
void product(cublasHandle_t blas) {
  cublasSetStream(blas, second);
  cudaMemset2DAsync(a + 4, 32, 0, 16, 4, first);
  cudaMemset2DAsync(c + 4, 32, 0, 16, 4, first);
  if (bad) cudaMemsetAsync(a + 19, 0, 4, first);
  cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, a, 8, b, 4, &zero, c, 8);
}

// A broadcast in place does not write the root's buffer.
void collectives(ncclComm_t ranks) {
  cudaMemsetAsync(a, 0, 64, first);
  order_unless_bad();
  ncclAllReduce(a, b, 16, ncclFloat, ncclSum, ranks, second);
  ncclBroadcast(c, c, 16, ncclFloat, 0, ranks, second);
  cudaMemcpyAsync(a + 32, c, 64, ANY, first);
}

// The host node comes after the memset, and orders nothing on the other branch.
void nodes() {
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  cudaGraphNode_t fill, host, copy;
  cudaMemsetParams zeros = {a, 0, 0, 4, 16, 1};
  cudaHostNodeParams nothing = {[](void*) {}};
  cudaGraphCreate(&graph, 0);
  cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &zeros);
  cudaGraphAddHostNode(&host, graph, &fill, 1, &nothing);
  cudaGraphAddMemcpyNode1D(&copy, graph, &host, !bad, b, a, 64, ANY);
  cudaGraphInstantiate(&instance, graph);
  cudaGraphLaunch(instance, first);
}

void scattered_bytes() {
  char* large;
  cudaMalloc(&large, 64 << 20);
  strides<<<1, 64, 0, first>>>(large);
  cudaMemsetAsync(large + 41 * 1000003 + 1, 0, 1000002 + bad, second);
}

// This GPU is too old to overlap the two kernels.
void dependent() {
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, 1, 0, first, &early, 1};
  doubles<<<1, 1, 0, first>>>(b, a);
  cudaLaunchKernelEx(&config, doubles, c, (const float*)b);
}

// Returns the CPU time of this many fills that no wait follows, on alternating streams.
double seconds_for(int count) {
  char* bytes;
  cudaMalloc(&bytes, 3 * count);
  clock_t start = clock();
  for (int at = 0; at < count; at++) cudaMemsetAsync(bytes + 3 * at, 1, 3, at % 2 ? first : second);
  return double(clock() - start) / CLOCKS_PER_SEC;
}

int main(int, char** words) {
  bad = atoi(words[1]);
  cublasHandle_t blas;
  ncclComm_t ranks;
  ncclUniqueId id;
  cublasCreate(&blas), ncclGetUniqueId(&id), ncclCommInitRank(&ranks, 1, id, 0);
  for (float** each : {&a, &b, &c}) cudaMalloc(each, 256), cudaMemset(*each, 0, 256);
  for (auto each : {&first, &second}) cudaStreamCreateWithFlags(each, cudaStreamNonBlocking);
#define TRY(call) cudaDeviceSynchronize(), call
  TRY(copies()), TRY(product(blas)), TRY(collectives(ranks)), TRY(nodes());
  TRY(scattered_bytes()), TRY(dependent());
  printf("%f %f\n", seconds_for(10000), seconds_for(160000));
  return cudaDeviceSynchronize();
}
"""
RACING_CALLS = {
    "cudaMemcpyAsync": ("reads offset 0", "which a memset writes on another stream"),
    "cublasSgemm_v2": ("reads offset 76", "which a memset writes"),
    "ncclAllReduce": ("reads offset 0", "which a memset writes"),
    "cudaGraphLaunch": ("which a memset writes in another node of the graph",),
    "strides": ("writes offset 42,000,126", "which a memset writes"),
}


def assert_races(findings, expected):
    assert sorted(each.subject for each in findings) == sorted(expected)
    for finding in findings:
        assert finding.code == "data-race"
        for words in expected[finding.subject]:
            assert words in finding.message


def test_copies_and_libraries_race_with_no_kernel_on_either_side(shop):
    program = shop.program(CALLS, ["compute_80"], *LIBRARIES)
    healthy, faulty = (shop.execute("sm80", program, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert_races(faulty.findings("sm80", "launch"), RACING_CALLS)
    # Sixteen times the accesses would take 256 times as long, if each were compared with all.
    few, many = map(float, healthy.stdout.split())
    assert many < 80 * few


UNDER_TORCH = {
    "scales": ("of `x` (float32[128]), which doubles at", EARLY),
    "scales_an_op": ("which aten::add writes just before it (at", EARLY),
    "scales_by_a_product": ("of `weight`", "which aten::mm writes", EARLY),
    "counts": ("which aten::fill_ writes on another stream (at",),
    "aten::neg": ("which aten::fill_ writes on another stream (at",),
    "doubles": ("reads offset 0", "which aten::fill_ writes", "freed with no `record_stream`"),
    "aten::abs": ("which aten::copy_ reads on another stream (at",),
    "aten::sqrt": ("which aten::add writes in another node of the graph (at",),
    "scales_in_a_graph": ("which doubles at", EARLY),
}


def test_races_under_torch_and_triton_are_found_and_torchs_own_streams_are_clean(shop):
    script = FOLDER / "launch_order.py"
    healthy, faulty = (shop.execute("sm90", sys.executable, script, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert_races(faulty.findings("sm90", "launch"), UNDER_TORCH)
