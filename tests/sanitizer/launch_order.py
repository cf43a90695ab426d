"""Races between launches and ops under torch and Triton. The argument is 1 for the faults."""

import sys

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

bad = int(sys.argv[1])
side = torch.cuda.Stream()


def ones():
    return torch.ones(128, device="cuda")


@triton.jit
def doubles(out, x):
    gdc_launch_dependents()
    at = tl.arange(0, 128)
    tl.store(out + at, 2 * tl.load(x + at))


@triton.jit
def scales(out, x, weight, WAITS: tl.constexpr):
    at = tl.arange(0, 128)
    factor = tl.load(weight + at)
    if WAITS:
        gdc_wait()
    value = tl.load(x + at)
    tl.store(out + at, factor * value)


@triton.jit
def scales_an_op(out, x, weight, WAITS: tl.constexpr):
    scales(out, x, weight, WAITS)


@triton.jit
def scales_by_a_product(out, x, weight, WAITS: tl.constexpr):
    scales(out, x, weight, WAITS)


@triton.jit
def scales_in_a_graph(out, x, weight, WAITS: tl.constexpr):
    scales(out, x, weight, WAITS)


@triton.jit
def counts(out):
    tl.atomic_add(out, 1)


def after_a_triton_kernel():
    x, weight, middle, out = ones(), ones(), ones(), ones()
    doubles[(1,)](middle, x)
    scales[(1,)](out, middle, weight, not bad, launch_pdl=True)


def after_an_op():
    weight, out = ones(), ones()
    scales_an_op[(1,)](out, ones() + 1, weight, not bad, launch_pdl=True)


def after_a_product():
    x, matrix, out = ones(), torch.ones(128, 128, device="cuda"), ones()
    weight = x[None] @ matrix
    if not bad:
        torch.cuda.synchronize()
    scales_by_a_product[(1,)](out, x, weight, True, launch_pdl=True)


def in_a_graph():
    x, weight, out = ones(), ones(), ones()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        middle = torch.empty_like(x)
        doubles[(1,)](middle, x)
        scales_in_a_graph[(1,)](out, middle, weight, not bad, launch_pdl=True)
        del middle
    graph.replay()


def with_fresh_weights():
    x, out = ones(), ones()
    scales[(1,)](out, x, torch.randn(128, device="cuda"), True, launch_pdl=True)


def after_a_copy():
    x, weight, out = ones(), ones(), ones()
    scales[(1,)](out, x.clone(), weight, False, launch_pdl=True)


def between_ops():
    x = ones()
    if not bad:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.neg()


def adds_beside_a_fill():
    total = ones()
    if not bad:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        counts[(1,)](total)


def without_record_stream():
    x, out = ones(), ones()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        doubles[(1,)](out, x)
    if not bad:
        x.record_stream(side)
    address = x.data_ptr()
    del x
    reused = [ones() for _ in range(8)]
    assert address in [each.data_ptr() for each in reused]


def drops_a_copy_to_the_host():
    """An engine's warm-up does not wait for its outputs, and frees them with their sources."""
    x = ones()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        on_host = x.to("cpu", non_blocking=True)
    if not bad:
        del on_host
    x.abs_()
    side.synchronize()


def between_captured_ops():
    x = ones()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        middle = x + 1
        if not bad:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            middle.sqrt()
        torch.cuda.current_stream().wait_stream(side)
        del middle
    graph.replay()


def warms_up_and_replays_random_numbers():
    """torch fills the generator's state on the capturing stream, and on each replaying one."""
    x = ones()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x + torch.rand_like(x)
    torch.cuda.current_stream().wait_stream(side)
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            x + torch.rand_like(x)
    graphs[0].replay()
    with torch.cuda.stream(side):
        graphs[1].replay()


def prefetches_batches():
    """Each batch is allocated on the side stream, and is not reused before that has waited."""
    total, host = ones(), torch.ones(128).pin_memory()
    for _ in range(4):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            batch = host.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        total += batch


def shares_a_tensor_by_rows():
    rows = torch.empty(8, 100, device="cuda")
    for at, row in enumerate(rows):
        with torch.cuda.stream(side if at % 2 else None):
            row.fill_(at)


for case in (
    *(after_a_triton_kernel, after_an_op, after_a_product, in_a_graph),
    *(with_fresh_weights, after_a_copy, adds_beside_a_fill),
    *(between_ops, without_record_stream, drops_a_copy_to_the_host, between_captured_ops),
    *(warms_up_and_replays_random_numbers, prefetches_batches, shares_a_tensor_by_rows),
):
    case()
    torch.cuda.synchronize()
