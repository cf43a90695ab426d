"""Each kernel of kernels.cu and of this file, with its inputs and torch's own op."""

import ctypes
import functools

import torch
import triton
import triton.language as tl
from torch.nn import functional

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def inputs(name, rows, width):
    x, other = torch.randn(rows, width), torch.randn(rows, width)
    match name:
        case "add":
            return x, other
        case "silu_and_mul":
            return x.to(BF16), other.to(BF16)
        case "rms_norm":
            return x.to(BF16), other[0].to(BF16)
        case "layer_norm":
            return x, other[0].clone()
        case "embedding":
            return x, torch.randperm(rows)
        case "histogram":
            return (torch.randint(256, (rows * width,), dtype=torch.uint8),)
        case "matmul_32" | "matmul_16":
            return x, torch.randn(width, width)
    return (x,)


# Where torch has a form that writes into `out`, its time does not include a new tensor's.
TORCH = {
    "add": torch.add,
    "gelu": functional.gelu,
    "silu_and_mul": lambda a, b, out: torch.ops.aten.silu.out(a, out=out).mul_(b),
    "rms_norm": lambda x, weight, out: functional.rms_norm(x, weight.shape, weight, 1e-5),
    "layer_norm": lambda x, weight, out: functional.layer_norm(x, weight.shape, weight),
    "softmax": lambda x, out: torch.softmax(x, 1, out=out),
    "row_sum": lambda x, out: torch.sum(x, 1, out=out),
    "cumsum": lambda x, out: torch.cumsum(x, 1, out=out),
    "transpose": lambda x, out: torch.transpose_copy(x, 0, 1, out=out),
    "embedding": lambda table, ids, out: torch.index_select(table, 0, ids, out=out),
    "to_fp8": lambda x, out: out.view(FP8).resize_(x.shape).copy_(x),
    "histogram": lambda x, out: torch.bincount(x, minlength=256).int(),
    "matmul_32": torch.mm,
    "matmul_16": torch.mm,
}


class Case:
    def __init__(self, name, rows, width, device="cuda"):
        self.name, self.shape, self.given = name, (rows, width), inputs(name, rows, width)
        out = torch.empty(0, dtype=FP8 if name == "to_fp8" else self.given[0].dtype)
        self.expected = TORCH[name](*self.given, out=out)
        self.tensors = [each.to(device) for each in (torch.empty_like(self.expected), *self.given)]

    def peer(self):
        return functools.partial(TORCH[self.name], *self.given, out=self.expected)

    def cuda(self, library):
        pointers = [ctypes.c_void_p(each.data_ptr()) for each in (*self.tensors, self.tensors[0])]
        launch = getattr(library, f"launch_{self.name}")
        # This keeps the tensors alive.
        return lambda: launch(*pointers[:3], *self.shape)

    def triton(self):
        return functools.partial(TRITON[self.name][self.shape[:1]], *self.tensors, self.shape[1])

    def check(self):
        tolerance = 2e-2 if self.expected.dtype == BF16 else 1e-3
        got, expected = self.tensors[0].cpu().float(), self.expected.float()
        torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance)


@triton.jit
def add(out, a, b, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    tl.store(out + at, tl.load(a + at) + tl.load(b + at))


@triton.jit
def softmax(out, x, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers))


@triton.jit
def layer_norm(out, x, weight, width: tl.constexpr):
    columns = tl.arange(0, width)
    row = tl.load(x + tl.program_id(0) * width + columns)
    row -= tl.sum(row) / width
    scale = tl.rsqrt(tl.sum(row * row) / width + 1e-5)
    tl.store(out + tl.program_id(0) * width + columns, row * scale * tl.load(weight + columns))


TRITON = {"add": add, "softmax": softmax, "layer_norm": layer_norm}
