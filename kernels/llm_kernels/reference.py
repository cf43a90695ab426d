"""What each op means, in plain torch: fp32 arithmetic, rounded once."""

import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (wide * scale * weight.float()).to(x.dtype)


def silu_and_mul(x: Tensor) -> Tensor:
    gate, up = x.float().tensor_split(2, dim=-1)
    return (functional.silu(gate) * up).to(x.dtype)


def rotary_embedding(x: Tensor, positions: Tensor, cos_sin: Tensor) -> Tensor:
    cos, sin = cos_sin[positions].unsqueeze(1).tensor_split(2, dim=-1)
    a, b = x.float().tensor_split(2, dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)


def kv_cache_write(x: Tensor, cache: Tensor, slots: Tensor, scale: float) -> None:
    limit = torch.finfo(cache.dtype).max
    kept = slots >= 0
    # A tensor divisor: CUDA would multiply by a scalar's reciprocal, which rounds differently.
    scaled = x[kept].float() / torch.tensor(scale, device=x.device)
    stored = scaled.clamp(-limit, limit).to(cache.dtype)
    cache.view(torch.uint8)[slots[kept]] = stored.view(torch.uint8)


def kv_cache_read(cache: Tensor, slots: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    rows = cache.view(torch.uint8)[slots].view(cache.dtype)
    return (rows.float() * scale).to(dtype)


def low_latency_gemm(x: Tensor, weight: Tensor) -> Tensor:
    return router_gemm(x, weight).to(x.dtype)


def mla_decode(query: Tensor, cache: Tensor, lengths: Tensor, scale: float, latent: int) -> Tensor:
    unused = torch.arange(cache.shape[1], device=cache.device) >= lengths.unsqueeze(1)
    keys = cache.float().masked_fill(unused.unsqueeze(2), 0)
    scores = (query.float() @ keys.mT * scale).masked_fill(unused.unsqueeze(1), -torch.inf)
    return (scores.softmax(-1) @ keys[..., :latent]).to(query.dtype)


def get_workspace_size(batch: int, heads: int, capacity: int, latent: int) -> int:
    """For each head and each 256 tokens: a latent vector, a peak and a total, in fp32."""
    return batch * heads * -(-capacity // 256) * (latent + 2) * 4


def topk_softmax(logits: Tensor, k: int, renormalize: bool) -> tuple[Tensor, Tensor]:
    indices = logits.float().argsort(dim=-1, descending=True, stable=True)[:, :k]
    weights = logits.float().softmax(-1).gather(-1, indices)
    return (weights / weights.sum(-1, keepdim=True) if renormalize else weights), indices


def router_gemm(x: Tensor, weight: Tensor) -> Tensor:
    return x.float() @ weight.float().T


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    scores = query.float() @ key.float().mT * scale
    later = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return (scores.masked_fill(later, -torch.inf).softmax(-1) @ value.float()).to(query.dtype)


def scaled_gemm(x: Tensor, weight: Tensor, x_scales: Tensor, weight_scales: Tensor) -> Tensor:
    return router_gemm(x, weight) * x_scales.outer(weight_scales)
