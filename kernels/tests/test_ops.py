"""Each compiled op against its reference. Run with `llm_kernels` installed."""

import pytest
import torch

from llm_kernels import ops, reference

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def compiled(name, device):
    """The op itself, never its fallback."""
    key = device.type.upper()
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"llm_kernels::{name}", key):
        pytest.skip(f"this build has no {key} {name}")
    return getattr(torch.ops.llm_kernels, name).default


def arguments(name, device, dtype, tokens=5, width=70):
    def normal(*shape):
        return torch.randn(*shape, device=device).to(dtype)

    def indices(low, high):
        return torch.randint(low, high, (tokens,), device=device)

    return {
        "rms_norm": lambda: (normal(tokens, width) / 100, normal(width), 1e-4),
        "silu_and_mul": lambda: (normal(tokens, 2 * width) * 4,),
        "rotary_embedding": lambda: (
            normal(tokens, 3, width),
            indices(0, 9),
            normal(9, width).float(),
        ),
        "kv_cache_read": lambda: (normal(9, width).to(FP8[0]), indices(0, 9), 0.3, dtype),
        "low_latency_gemm": lambda: (normal(tokens, width), normal(19, width) / width**0.5),
        "router_gemm": lambda: (normal(tokens, width), normal(19, width) / width**0.5),
        "mla_decode": lambda: (
            normal(tokens, 3, width),
            normal(tokens, 600, width),
            indices(1, 601),
            width**-0.5,
            min(width, 512),
        ),
        "topk_softmax": lambda: (normal(tokens, width), 2, tokens % 2 == 0),
    }[name]()


NAMES = [
    "rms_norm",
    "silu_and_mul",
    "rotary_embedding",
    "kv_cache_read",
    "low_latency_gemm",
    "router_gemm",
    "mla_decode",
    "topk_softmax",
]
every_op = pytest.mark.parametrize("name", NAMES)


@every_op
@pytest.mark.parametrize(("tokens", "width"), [(0, 8), (1, 2), (16, 576), (17, 70), (2, 5000)])
def test_matches_reference(name, device, dtype, tokens, width):
    args = arguments(name, device, dtype, tokens, width)
    torch.testing.assert_close(compiled(name, device)(*args), getattr(reference, name)(*args))


@every_op
def test_public_function_works_in_every_build(name, device):
    args = arguments(name, device, torch.float32)
    torch.testing.assert_close(getattr(ops, name)(*args), getattr(reference, name)(*args))


@every_op
def test_schema_and_fake_agree_with_the_op(name, device):
    args = arguments(name, device, torch.float32)
    # The schema test compares inputs with allclose, which fp8 lacks.
    checks = ["test_faketensor"] if name == "kv_cache_read" else ["test_schema", "test_faketensor"]
    outcome = torch.library.opcheck(compiled(name, device), args, test_utils=checks)
    assert set(outcome.values()) == {"SUCCESS"}


@every_op
def test_refuses_strided_flat_and_integer_input(name, device):
    op = compiled(name, device)
    first, *rest = arguments(name, device, torch.float32)
    strided = first.mT.contiguous().mT
    with pytest.raises(RuntimeError, match="contiguous"):
        op(strided, *rest)
    with pytest.raises(RuntimeError, match="dimensions"):
        op(first.flatten(), *rest)
    with pytest.raises(RuntimeError, match="float"):
        op(first.float().int(), *rest)


@pytest.mark.parametrize("name", [n for n in NAMES if n not in ("silu_and_mul", "kv_cache_read")])
def test_refuses_sizes_that_disagree(name, device):
    first, *rest = arguments(name, device, torch.float32)
    with pytest.raises(RuntimeError, match="must"):
        compiled(name, device)(first[..., :1].contiguous(), *rest)


@pytest.mark.parametrize("fp8", FP8, ids=str)
def test_cache_write_saturates_and_skips_padding(device, dtype, fp8):
    x = torch.randn(4, 300, device=device).to(dtype)
    x[0, :2] = torch.tensor([60000, -60000])
    slots = torch.tensor([5, -1, 0, 2], device=device)
    got, want = (torch.ones(6, 300, device=device).to(fp8) for _ in range(2))
    ops.kv_cache_write(x, got, slots, 0.3)
    reference.kv_cache_write(x, want, slots, 0.3)
    assert torch.equal(got.float(), want.float())
    assert got.float()[5, :2].tolist() == [torch.finfo(fp8).max, -torch.finfo(fp8).max]
    back = ops.kv_cache_read(got, slots[2:], 0.3, dtype)
    torch.testing.assert_close(back, x[2:], rtol=0.14, atol=0.01)


def test_ties_infinities_and_nan_pick_valid_experts(device):
    inf, nan = torch.inf, torch.nan
    logits = torch.tensor([[1, 3, 3, 3], [-inf, -inf, 0, -inf], [1, nan, 2, nan]], device=device)
    _, indices = ops.topk_softmax(logits, 3)
    assert indices.tolist() == [[1, 2, 3], [2, 0, 1], [1, 3, 2]]


@pytest.mark.parametrize("name", ["rotary_embedding", "kv_cache_read", "mla_decode"])
def test_cpu_refuses_an_index_out_of_range(name):
    cpu = torch.device("cpu")
    args = [
        arg + 1000 if isinstance(arg, torch.Tensor) and arg.dtype == torch.int64 else arg
        for arg in arguments(name, cpu, torch.float32)
    ]
    with pytest.raises(RuntimeError, match="out of range"):
        compiled(name, cpu)(*args)


def test_workspace_size():
    assert ops.get_workspace_size(2, 3, 257, 512) == 2 * 3 * 2 * 514 * 4


@every_op
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_runs_on_the_current_stream(name):
    """A graph records only what is launched on the capturing stream."""
    cuda = torch.device("cuda")
    op, args = compiled(name, cuda), arguments(name, cuda, torch.float32)
    op(*args)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = op(*args)
    args[0].copy_(arguments(name, cuda, torch.float32)[0])
    graph.replay()
    torch.testing.assert_close(result, getattr(reference, name)(*args))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_refuses_mixed_devices():
    with pytest.raises(RuntimeError, match="another device"):
        ops.rms_norm(torch.ones(2, 4, device="cuda"), torch.ones(4), 1e-5)
