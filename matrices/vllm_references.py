"""What vLLM's layer ops mean, in plain torch. Each takes and writes what its op does."""

import torch
from torch import Tensor


def rms_norm(result: Tensor, x: Tensor, weight: Tensor | None, eps: float) -> None:
    wide = x.float()
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    result.copy_(normed if weight is None else normed * weight)


def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor | None, eps: float) -> None:
    rms_norm(x, residual.add_(x), weight, eps)


def silu_and_mul(result: Tensor, x: Tensor) -> None:
    gate, up = x.float().chunk(2, -1)
    result.copy_(torch.nn.functional.silu(gate) * up)


def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor | None, size: int, cos_sin: Tensor, is_neox: bool
) -> None:
    cos, sin = cos_sin[positions.flatten()].float().unsqueeze(1).chunk(2, -1)
    for each in [query] if key is None else [query, key]:
        turned = each.view(len(cos), -1, size)[..., : cos_sin.shape[1]]
        first, second = turned.chunk(2, -1) if is_neox else (turned[..., ::2], turned[..., 1::2])
        a, b = first * cos - second * sin, second * cos + first * sin
        first.copy_(a)
        second.copy_(b)
