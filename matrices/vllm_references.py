"""What vLLM's layer ops mean, in plain torch. Each takes and writes what its op does."""

import math

import torch
import vllm_nvfp4 as nvfp4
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


def sm100_cutlass_mla_decode(
    out: Tensor,
    _lse: Tensor,
    q_nope: Tensor,
    q_pe: Tensor,
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    _workspace: Tensor,
    scale: float,
    _splits: int,
) -> None:
    heads, latent = q_nope.shape[1:]
    # The kernel pads to 128 heads, and vLLM drops the others. A NaN is not compared.
    out[:, heads:] = torch.nan
    for row, length in enumerate(lengths.tolist()):
        used = pages[row, : math.ceil(length / cache.shape[1])]
        keys = cache[used.long()].flatten(0, 1)[:length].float()
        query = torch.cat([q_nope[row], q_pe[row]], -1).float()
        weights = (query @ keys.T * scale).softmax(-1).to(out.dtype)
        out[row, :heads] = weights.float() @ keys[:, :latent]


def cutlass_fp4_group_mm(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    alphas: Tensor,
    sizes: Tensor,
    offsets: Tensor,
    scale_offsets: Tensor,
) -> None:
    groups = zip(sizes[:, 0].tolist(), offsets.tolist(), scale_offsets.tolist(), strict=True)
    for expert, (rows, start, first_scale) in enumerate(groups):
        if rows:
            tiles = a_scales[first_scale : first_scale + math.ceil(rows / 128) * 128]
            left = nvfp4.dequantise(a[start : start + rows], nvfp4.unswizzle(tiles)[:rows])
            right = nvfp4.dequantise(b[expert], nvfp4.unswizzle(b_scales[expert]))
            out[start : start + rows] = left @ right.T * alphas[expert]
