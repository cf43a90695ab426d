"""The compiled ops, with a fallback for those that this build or this GPU lacks."""

import functools
import importlib

import torch
from torch import Tensor
from torch.nn import functional

from llm_kernels import reference

importlib.import_module("llm_kernels._C")
importlib.import_module("llm_kernels._moe_C")
importlib.import_module("llm_kernels._mma_C")
importlib.import_module("llm_kernels._shapes")

_ops = torch.ops.llm_kernels

# The major compute capabilities that each arch-only op is for. A wheel may hold several archs.
_MAJORS = {"low_latency_gemm": (9, 10), "router_gemm": (9, 10), "mla_decode": (10,)}
_MAJORS |= {"attention": (9, 10, 12), "scaled_gemm": (9, 10, 12)}
_DECODE_TOKENS = 16


@functools.cache
def is_available(op: str, device: torch.device) -> bool:
    """Whether `op` runs compiled code here. The CPU follows the build, as that GPU would."""
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"llm_kernels::{op}", "CUDA"):
        return False
    if device.type != "cuda" or op not in _MAJORS:
        return True
    return torch.cuda.get_device_capability(device)[0] in _MAJORS[op]


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Normalise each row of x[tokens, width] by its root mean square, and scale it by `weight`."""
    return _ops.rms_norm(x, weight, eps)


def silu_and_mul(x: Tensor) -> Tensor:
    """silu(gate) * up, where each row of x[tokens, 2 * width] is gate and then up."""
    return _ops.silu_and_mul(x)


def rotary_embedding(x: Tensor, positions: Tensor, cos_sin: Tensor) -> Tensor:
    """Rotate x[tokens, heads, size]. A row of fp32 `cos_sin` holds cosines, then sines."""
    return _ops.rotary_embedding(x, positions, cos_sin)


def kv_cache_write(x: Tensor, cache: Tensor, slots: Tensor, scale: float) -> None:
    """Store x / scale, saturated, in the fp8 rows cache[slots]. A negative slot is skipped."""
    _ops.kv_cache_write(x, cache, slots, scale)


def kv_cache_read(cache: Tensor, slots: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    """The fp8 rows cache[slots], times `scale`."""
    return _ops.kv_cache_read(cache, slots, scale, dtype)


def low_latency_gemm(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T. The kernel takes decode-sized batches, and torch takes the rest."""
    if len(x) <= _DECODE_TOKENS and is_available("low_latency_gemm", x.device):
        return _ops.low_latency_gemm(x, weight)
    return functional.linear(x, weight)


def mla_decode(query: Tensor, cache: Tensor, lengths: Tensor, scale: float, latent: int) -> Tensor:
    """Attend query[batch, heads, width] to the first `lengths` of cache[batch, capacity, width]."""
    op = _ops.mla_decode if is_available("mla_decode", query.device) else reference.mla_decode
    return op(query, cache, lengths, scale, latent)


def get_workspace_size(batch: int, heads: int, capacity: int, latent: int) -> int:
    """The bytes of scratch memory that the MLA kernel allocates for these sizes."""
    built = is_available("mla_decode", torch.device("cpu"))
    op = _ops.get_workspace_size if built else reference.get_workspace_size
    return op(batch, heads, capacity, latent)


def topk_softmax(logits: Tensor, k: int, renormalize: bool = False) -> tuple[Tensor, Tensor]:
    """The fp32 weights and the indices of each token's best experts. Ties go to the lower index."""
    return _ops.topk_softmax(logits, k, renormalize)


def router_gemm(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T, in fp32."""
    op = _ops.router_gemm if is_available("router_gemm", x.device) else reference.router_gemm
    return op(x, weight)


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal, on [heads, tokens, width] in 16 bits. A head is at most 64 wide."""
    op = _ops.attention if is_available("attention", query.device) else reference.attention
    return op(query, key, value, scale)


def scaled_gemm(x: Tensor, weight: Tensor, x_scales: Tensor, weight_scales: Tensor) -> Tensor:
    """x @ weight.T in fp32, from e4m3 matrices with an fp32 scale for each row."""
    op = _ops.scaled_gemm if is_available("scaled_gemm", x.device) else reference.scaled_gemm
    return op(x, weight, x_scales, weight_scales)
