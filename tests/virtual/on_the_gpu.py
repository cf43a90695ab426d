"""torch on the virtual sm121. `test_torch.py` runs these through the pytest plugin."""

import copy
import ctypes
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny  # noqa: F401
import torch
from torch.testing import assert_close


def test_torch_and_nvml_report_the_target():
    properties = torch.cuda.get_device_properties(0)
    assert (properties.major, properties.minor, torch.cuda.device_count()) == (12, 1, 1)
    assert properties.shared_memory_per_block_optin == 101376
    nvml, device = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert not nvml.nvmlInit_v2() + nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
    nvml.nvmlDeviceGetCudaComputeCapability(device, ctypes.byref(major), ctypes.byref(minor))
    assert (major.value, minor.value) == (12, 1)


def test_a_model_trains_as_on_the_cpu():
    layers = torch.nn
    here = layers.Sequential(
        layers.Conv2d(4, 4, 3, groups=4),
        layers.BatchNorm2d(4),
        layers.Flatten(2),
        layers.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        layers.RMSNorm(4),
    )
    there, x = copy.deepcopy(here).cuda(), torch.randn(2, 4, 4, 4)
    for model, given in ((here, x), (there, x.cuda())):
        model(given).softmax(-1)[..., 0].sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert_close(there.state_dict(), here.state_dict(), check_device=False)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.nonzero(),
        lambda x: x.round().unique(),
        lambda x: x[x > 0].sum().item(),
        lambda x: (x.long() % 2, torch.where(x > 0, x, 0.5), 2**x),
        lambda x: torch.add(x, 1, out=x.new_empty(0)),
        lambda x: torch.cat([x, x], out=x.new_empty(0)).t().sort().values,
        lambda x: torch.cat([x, x], out=x.new_empty(1)),
        lambda x: x.clone()[:, ::2].mul_(3),
        lambda x: (x.half() / 1e5, x.long() & 1, x.remainder(2), x.clamp(0, 1), x.xlogy(2)),
        lambda x: x.half().softmax(-1, dtype=torch.float32),
        lambda x: torch.complex(x, x).conj() @ torch.complex(x, x).t(),
    ],
)
def test_values_are_the_cpus(compute):
    x = torch.randn(3, 4)
    assert_close(compute(x.cuda()), compute(x), check_device=False)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "compute",
    [
        lambda x, s: s.coalesce(),
        lambda x, s: (s + s, s * s, x + s, s.to_dense(), s @ x.T),
        lambda x, s: (s.add_(x.to_sparse()), s),
        lambda x, s: (s.mul_(2), s.sum(0), torch.sparse.softmax(s, 1)),
        lambda x, s: (s.to_sparse_csr() @ x.T, s.to_sparse_csc().to_dense()),
        lambda x, s: s.to_sparse_csr().add_(x.to_sparse_csr()),
        lambda x, s: torch.autograd.grad(
            torch.nn.functional.embedding(s._indices(), x.requires_grad_(), sparse=True).sum(), x
        ),
    ],
)
def test_sparse_values_are_the_cpus(compute):
    x = torch.randn(3, 4)
    sparse = torch.sparse_coo_tensor([[2, 0, 2], [1, 2, 1]], torch.randn(3), x.shape)
    assert_close(compute(x.cuda(), sparse.cuda()), compute(x, sparse), check_device=False)


def test_a_sparse_tensor_shares_its_values_with_the_dense_one_that_it_was_made_of():
    values, indices = torch.ones(2, device="cuda"), torch.tensor([[0, 3]], device="cuda")
    torch.sparse_coo_tensor(indices, values, is_coalesced=True, check_invariants=False).neg_()
    assert values.tolist() == [-1, -1]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_halves_that_only_a_gpu_takes_are_computed_in_float():
    x = torch.rand(1, 1, 4, 4, 4).half()
    pooled = torch.nn.functional.avg_pool3d(x.cuda(), 2)
    assert_close(pooled.cpu(), torch.nn.functional.avg_pool3d(x.float(), 2).half())
    assert_close(torch.fft.rfft(x.cuda()).cpu(), torch.fft.rfft(x.float()).chalf())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_are_rounded_once_as_on_a_gpu(dtype):
    x, labels = torch.randn(300, 500, device="cuda").to(dtype), torch.arange(300, device="cuda")
    for compute in (
        lambda x: x.log_softmax(1),
        lambda x: torch.nn.functional.nll_loss(x.abs(), labels),
        lambda x: x[:, :9].prod(1),
        lambda x: x + 0.3,
        lambda x: x.clone().sub_(x.flip(0), alpha=0.3),
    ):
        assert torch.equal(compute(x), compute(x.float()).to(dtype))


def gradient(function):
    def compute(x):
        y = function(x.requires_grad_())
        weights = torch.full_like(y, 0.1 / y.numel())
        weights.view(-1)[::1000] = 0.9
        return torch.autograd.grad(y, x, weights)[0]

    return compute


@pytest.mark.parametrize(
    ("compute", "error"),
    [
        (lambda x: x.norm(), 1),
        (lambda x: x.norm(1, dim=1), 1),
        (lambda x: x @ x[0], 1),
        (lambda x: torch.cdist(x, x * 0, 1), 1),
        (lambda x: x.T.contiguous().softmax(0), 2),
        (gradient(lambda x: x.log_softmax(1)), 18),
        (gradient(lambda x: torch.nn.functional.layer_norm(x, x.shape[1:])), 57),
    ],
)
def test_long_sums_are_as_exact_as_on_a_gpu(compute, error):
    """`error` is an H200's mean error on such sums, rounded up, in units of 2**-24."""
    x = torch.rand(8, 32000, generator=torch.Generator().manual_seed(0)) + 0.1
    got, exact = compute(x.cuda()).cpu(), compute(x.double())
    assert got.dtype == torch.float32
    assert (got - exact).abs().mean() <= error * 2**-24 * exact.abs().mean()


def test_random_numbers_follow_the_cuda_seed_and_leave_the_cpus_alone():
    def draw():
        torch.cuda.manual_seed(5)
        return torch.stack([torch.rand(3, device="cuda") for _ in range(2)])

    state, first = torch.get_rng_state(), draw()
    assert first.equal(draw())
    assert not first[0].equal(first[1])
    assert state.equal(torch.get_rng_state())


def test_an_op_gets_its_values_from_the_cpu_once():
    x = torch.zeros(2, device="cuda")
    torch.ops.tiny.add(x)
    assert x.tolist() == [11, 0]


def test_a_graph_computes_when_it_is_replayed_and_not_before():
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        doubled = x * 2
    assert x.tolist() == [0, 0]
    graph.replay()
    graph.replay()
    assert doubled.tolist() == [4, 4]


@pytest.mark.parametrize("wait", [torch.Tensor.item, lambda x: x.copy_(torch.ones(1).pin_memory())])
def test_waiting_for_a_value_breaks_a_capture(wait):
    x = torch.zeros(1, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        runtime, stream = (
            ctypes.CDLL("libcudart.so"),
            ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        runtime.cudaStreamBeginCapture(stream, 0)
        with pytest.raises(RuntimeError, match="capturing"):
            wait(x)
        assert runtime.cudaStreamEndCapture(stream, ctypes.byref(ctypes.c_void_p())) == 901
        runtime.cudaGetLastError()


def total(value):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        x = torch.full((2,), float(value)).pin_memory().cuda(non_blocking=True)
        # The op works on the default stream.
        torch.cuda.current_stream().synchronize()
        torch.ops.tiny.add(x)
        end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0
    return x.sum().item()


def test_streams_events_threads_and_child_processes():
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(total, range(20))) == [2 * n + 11 for n in range(20)]
    with multiprocessing.get_context("spawn").Pool(1) as children:
        assert children.apply(total, [1]) == 13
