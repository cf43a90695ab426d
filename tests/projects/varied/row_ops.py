"""Triton functions for `vary`. Each has one fault, which its name says, or is a healthy twin."""

import functools

import torch
import triton
import triton.language as tl

# The kernels are not specialised, so that new sizes need no new compile.
jit = functools.partial(triton.jit, do_not_specialize=["rows", "width", "pitch", "step", "count"])


@jit
def copy_kernel(x, out, width, pitch, step, INDEX: tl.constexpr, AXIS: tl.constexpr = 0):
    row = tl.program_id(AXIS).to(INDEX)
    for start in range(0, width.to(tl.int64), 128):
        at = start + tl.arange(0, 128)
        values = tl.load(x + row * pitch + at * step, at < width)
        tl.store(out + row.to(tl.int64) * width + at, values, at < width)


def _copy(x, index=tl.int64, strides=None):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    copy_kernel[(len(x),)](x, out, x.shape[1], *(strides or x.stride()), index, num_warps=1)
    return out


def healthy_copy(x):
    return _copy(x)


def signed_overflow(x):
    return _copy(x, tl.int32)


@jit
def clear_kernel(x, pitch):
    offset = tl.program_id(0).to(tl.uint32) * pitch.to(tl.uint32)
    tl.store(x + offset.to(tl.int64), 0)


def unsigned_overflow(x):
    assert x.numel()
    clear_kernel[(len(x),)](x, x.stride(0), num_warps=1)


def healthy_refusal(x):
    assert x.numel() < 2**31
    assert x.is_contiguous()
    return _copy(x, tl.int32, (x.shape[1], 1))


def rows_in_y(x):
    out = torch.empty(x.shape, device=x.device)
    copy_kernel[(1, len(x))](x, out, x.shape[1], *x.stride(), tl.int64, 1, num_warps=1)
    return out


def ignores_step(x):
    return _copy(x, strides=(x.stride(0), 1))


def ignores_strides_in_place(x):
    x.copy_(_copy(x, strides=(x.shape[1], 1)) + 1)


def contiguous(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*(each.contiguous() for each in args))

    return wrapper


@contiguous
def healthy_decorated(x):
    batch, length, width = x.shape
    x = x.view(batch * length, width)
    return _copy(x * 2, strides=(width, 1)).sum(0)


def healthy_output(x, out):
    copy_kernel[(len(x),)](x, out, x.shape[1], *x.stride(), tl.int64, num_warps=1)


class IgnoresGradientStrides(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        return _copy(x)

    @staticmethod
    def backward(_ctx, gradient):
        return _copy(gradient, strides=(gradient.shape[1], 1))


class OverflowingLayer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.width, self.weight = width, torch.nn.Parameter(torch.ones(width), requires_grad=False)

    def forward(self, x):
        assert x.shape[1] == self.width
        return persistent(x, tl.int32) * self.weight


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=["rows"])
@jit
def persistent_kernel(x, out, rows, width, INDEX: tl.constexpr):
    at = tl.arange(0, 256)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        start = row.to(INDEX) * width
        tl.store(out + start + at, tl.load(x + start + at, at < width), at < width)


def persistent(x, index):
    assert x.shape[1] <= 256
    x = x.contiguous()
    out = torch.empty_like(x)
    persistent_kernel[(512,)](x, out, *x.shape, index)
    return out


@jit
def gather_kernel(table, indices, out, width):
    at = tl.arange(0, 32)
    values = tl.load(table + tl.load(indices + tl.program_id(0)) * width + at, at < width)
    tl.store(out + tl.program_id(0).to(tl.int64) * width + at, values, at < width)


@contiguous
def overflowing_gather(table, indices):
    assert table.shape[1] <= 32
    out = table.new_empty(len(indices), table.shape[1])
    gather_kernel[(len(indices),)](table, indices, out, table.shape[1], num_warps=1)
    return out


@jit
def noise_kernel(x, out, total, count, seed):
    at = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    slot = (at.to(tl.uint32) * 1103515 + 12345) % tl.minimum(count, 1000).to(tl.uint32)
    values = tl.load(x + slot, at < count, 0.0)
    tl.store(out + at, values * tl.rand(seed, at.to(tl.int32)), at < count)
    tl.atomic_add(total, tl.sum(values))


@contiguous
def healthy_random(x):
    out, total = torch.empty_like(x), x.new_zeros(1)
    seed = 2 * int(torch.randint(1, 2**20, ())) + 1
    noise_kernel[(triton.cdiv(len(x), 32),)](x, out, total, len(x), seed, num_warps=1)
    return out, total


@jit
def scale_kernel(x, scales, count):
    at = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    scale = tl.load(scales + tl.program_id(0))
    tl.store(x + at, tl.load(x + at, at < count) * scale, at < count)


@contiguous
def healthy_scale_per_tile(x, scales):
    scale_kernel[(triton.cdiv(len(x), 32),)](x, scales, len(x), num_warps=1)
    return x


@jit
def unmasked_kernel(x):
    tl.store(x + tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32), 1.0)


def no_mask(x):
    assert len(x) < 2**31
    unmasked_kernel[(triton.cdiv(len(x), 32),)](x, num_warps=1)


class Wrapped(torch.Tensor):
    __torch_dispatch__ = classmethod(lambda *_: NotImplemented)


def ignores_step_beside_a_wrapper(x):
    return Wrapped._make_wrapper_subclass(Wrapped, x.shape, device=x.device), ignores_step(x)


def takes_a_stream(x, stream):
    with torch.cuda.stream(stream):
        return _copy(x)
