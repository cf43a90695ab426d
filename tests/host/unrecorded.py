"""aten's ops where no recording can speak: random numbers, packed sequences, and Blackwell's scales.

`test_aten_cases.py` runs these on the virtual sm100. Each is compared with plain arithmetic.
"""

import gc

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.testing import assert_close

FUSED = (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION)
FP8, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


def learning(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.float16, requires_grad=True)


@pytest.mark.parametrize("backend", FUSED)
def test_the_backward_pass_drops_what_the_forward_pass_has_dropped(backend):
    query, key = learning(1, 2, 16, 16), learning(1, 2, 16, 16)
    # With these values the output is the matrix of weights.
    value = torch.eye(16, device="cuda").half().repeat(1, 2, 1, 1).requires_grad_()
    with sdpa_kernel(backend):
        output = attend(query, key, value, dropout_p=0.25)
    is_kept = output != 0
    assert 0.6 < is_kept.float().mean() < 0.9
    expected = ((query @ key.mT / 4).softmax(-1) * is_kept / 0.75) @ value
    inputs, given = (query, key, value), torch.randn_like(output)
    found = [(each, *torch.autograd.grad(each, inputs, given)) for each in (output, expected)]
    assert_close(*found, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("backend", FUSED[:2])
def test_packed_sequences_attend_each_to_itself(backend):
    packed, starts = learning(12, 2, 16), torch.tensor([0, 5, 12], device="cuda")
    x = torch.nested.nested_tensor_from_jagged(packed, starts).transpose(1, 2)
    with sdpa_kernel(backend):
        output = attend(x, x, x, is_causal=True).transpose(1, 2).values()
    parts = (each.transpose(0, 1).float() for each in packed.split([5, 7]))
    expected = torch.cat([attend(x, x, x, is_causal=True).transpose(0, 1) for x in parts]).half()
    given = torch.randn_like(output)
    found = [(each, *torch.autograd.grad(each, packed, given)) for each in (output, expected)]
    assert_close(*found, atol=1e-2, rtol=1e-2)


def test_attention_without_dropout_leaves_the_generator_alone():
    x = learning(1, 2, 16, 16)
    state = torch.cuda.get_rng_state()
    for backend in FUSED:
        with sdpa_kernel(backend):
            attend(x, x, x)
    assert state.equal(torch.cuda.get_rng_state())


DRAWS = {
    "rand": torch.rand_like,
    "randint": lambda x: torch.randint_like(x, 1000),
    "exponential": lambda x: x.clone().exponential_(),
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.5),
    "multinomial": lambda x: torch.multinomial(x.view(16, 16), 1),
    "attention": lambda x: attend(x, x, x, dropout_p=0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_graph_may_begin_with_a_random_op_which_draws_anew_at_each_replay(name):
    x, graph = torch.ones(1, 1, 16, 16, device="cuda").half(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = DRAWS[name](x)
    graph.replay()
    first = drawn.clone()
    graph.replay()
    assert not first.equal(drawn)


def test_the_guests_own_objects_set_off_no_collection_of_an_old_graph_during_a_capture():
    x, graphs = torch.ones(4, device="cuda"), [torch.cuda.CUDAGraph()]
    with torch.cuda.graph(graphs[0]):
        x += 1
    thresholds, graph = gc.get_threshold(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gc.collect(0)
        cycle = [graphs.pop()]
        cycle.append(cycle)
        del cycle
        for _ in range(thresholds[0]):
            x += 1
    graph.replay()
    assert (x[0], gc.get_threshold()) == (1 + thresholds[0], thresholds)


def tiled(scales):
    """Lays out a matrix of block scales by the formula in cuBLAS's manual."""
    rows, blocks = scales.shape
    across = -(-blocks // 4)
    flat = torch.ones(-(-rows // 128) * across * 512)
    row, block = torch.meshgrid(torch.arange(rows), torch.arange(blocks), indexing="ij")
    tile = row // 128 * across + block // 4
    flat[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + block % 4] = scales
    return flat


def operand(rows, depth, block):
    """Returns whole numbers that fp4 holds, their scales, and the values that both stand for."""
    numbers = torch.randint(-3, 4, (rows, depth)).float()
    scales = 2.0 ** torch.randint(-1, 2, (rows, depth // block))
    return numbers, tiled(scales), numbers * scales.repeat_interleave(block, 1)


def as_fp4(numbers):
    codes = torch.tensor([0, 2, 4, 5])[numbers.abs().long()] + 8 * (numbers < 0)
    return (codes[:, ::2] + 16 * codes[:, 1::2]).byte().cuda().view(torch.float4_e2m1fn_x2)


def as_fp8(numbers):
    return numbers.to(FP8).cuda()


@pytest.mark.parametrize(("block", "pack", "kind"), [(32, as_fp8, E8M0), (16, as_fp4, FP8)])
def test_block_scales(block, pack, kind):
    (a, of_a, left), (b, of_b, right) = operand(160, 256, block), operand(48, 256, block)
    scales = of_a.to(kind).cuda(), of_b.to(kind).cuda()
    product = torch._scaled_mm(pack(a), pack(b).T, *scales, out_dtype=torch.float32)
    assert product.cpu().equal(left @ right.T)


def test_block_scales_in_groups():
    a, of_a, left = zip(operand(128, 128, 32), operand(256, 128, 32), strict=True)
    b, of_b, right = zip(operand(32, 128, 32), operand(32, 128, 32), strict=True)
    scales = torch.cat(of_a).view(-1, 4).to(E8M0).cuda(), torch.stack(of_b).to(E8M0).cuda()
    ends = torch.tensor([128, 384], dtype=torch.int32, device="cuda")
    operands = as_fp8(torch.cat(a)), as_fp8(torch.stack(b)).mT
    product = torch._scaled_grouped_mm(*operands, *scales, ends, out_dtype=torch.bfloat16)
    expected = torch.cat([x @ y.T for x, y in zip(left, right, strict=True)])
    assert product.cpu().equal(expected.bfloat16())
