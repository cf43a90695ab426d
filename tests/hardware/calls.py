"""Calls into llm_kernels, torchvision and Triton, whose launches `compare.py` records."""

import pytest
import torch
import torchvision
import triton
import triton.language as tl

from llm_kernels import ops

each = pytest.mark.parametrize
halves = each("dtype", [torch.float32, torch.float16], ids=str)


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape).to("cuda", dtype)


@each("dtype", [torch.float32, torch.bfloat16], ids=str)
@each(("tokens", "width"), [(1, 64), (7, 576), (16, 4096), (300, 128)])
@each("op", ["norm", "silu", "rotary", "write", "read", "gemm", "router", "topk", "mla"])
def test_llm_kernels(op, tokens, width, dtype):
    x, rows = normal(tokens, width, dtype=dtype), torch.arange(tokens, device="cuda")
    weight, cache = normal(24, width, dtype=dtype), x.to(torch.float8_e4m3fn)
    compiled = torch.ops.llm_kernels
    calls = {
        "norm": lambda: ops.rms_norm(x, weight[0], 1e-5),
        "silu": lambda: ops.silu_and_mul(x),
        "rotary": lambda: ops.rotary_embedding(x.view(tokens, -1, 32), rows, normal(tokens, 32)),
        "write": lambda: ops.kv_cache_write(x, cache, rows, 0.5),
        "read": lambda: ops.kv_cache_read(cache, rows, 0.5, dtype),
        "gemm": lambda: compiled.low_latency_gemm(x, weight),
        "router": lambda: compiled.router_gemm(x, weight),
        "topk": lambda: ops.topk_softmax(x, 2),
        "mla": lambda: compiled.mla_decode(weight[None], x[None], rows[-1:] + 1, 0.1, 32),
    }
    calls[op]()
    torch.cuda.synchronize()


def boxes(number, dtype):
    corner = torch.rand(number, 2) * 10
    return torch.cat([corner, corner + 5], 1).to("cuda", dtype)


@halves
@each("size", [3, 40, 700])
@each("op", ["nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d"])
def test_torchvision(op, size, dtype):
    """Each call includes its backward pass, where there is one."""
    function = getattr(torchvision.ops, op)
    image = normal(1, 8, 16, 16, dtype=dtype).requires_grad_()
    if op == "nms":
        function(boxes(size, dtype), normal(size, dtype=dtype), 0.5)
    elif op == "deform_conv2d":
        offset, weight = normal(1, 18, 14, 14, dtype=dtype), normal(size, 8, 3, 3, dtype=dtype)
        function(image, offset, weight).sum().backward()
    else:
        function(image, [boxes(size, dtype)], 2).sum().backward()
    torch.cuda.synchronize()


@triton.jit
def softmax(out, x, width, block: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, block)
    inside = tl.arange(0, block) < width
    row = tl.exp(tl.load(x + at, inside, -1e9).to(tl.float32))
    tl.store(out + at, row / tl.sum(row), inside)


@triton.jit
def matmul(out, a, b, size, tile: tl.constexpr):
    rows, columns = (
        tl.program_id(0) * tile + tl.arange(0, tile),
        tl.program_id(1) * tile + tl.arange(0, tile),
    )
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * size + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * size + columns[None, :]))
    tl.store(out + rows[:, None] * size + columns[None, :], total)


@halves
@each(("width", "warps"), [(100, 1), (1000, 4), (8000, 16)])
def test_triton_softmax(width, warps, dtype):
    x = normal(9, width, dtype=dtype)
    softmax[(9,)](torch.empty_like(x), x, width, triton.next_power_of_2(width), num_warps=warps)


@halves
@each(("tile", "stages", "ctas"), [(32, 1, 1), (64, 3, 1), (128, 4, 1), (128, 2, 2)])
def test_triton_matmul(tile, stages, ctas, dtype):
    a, grid = normal(256, 256, dtype=dtype), (256 // tile, 256 // tile)
    matmul[grid](normal(256, 256), a, a, 256, tile, num_stages=stages, num_ctas=ctas)


def test_a_graph_is_judged_as_it_is_captured():
    x, weight = normal(5, 64), normal(64)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ops.silu_and_mul(ops.rms_norm(x, weight, 1e-5))
    graph.replay()
