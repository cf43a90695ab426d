"""NVFP4 in plain torch: blocks of 16 e2m1 values, an e4m3 scale for each, and one global scale."""

from typing import Any

import torch
from torch import Tensor

BLOCK = 16
_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_VALUES = torch.cat([_MAGNITUDES, -_MAGNITUDES])
# The two values in each byte. The first is in the low bits.
_PAIRS = torch.stack([_VALUES.repeat(16), _VALUES.repeat_interleave(16)], 1)
_LARGEST_SCALE = torch.finfo(torch.float8_e4m3fn).max


def global_scale(largest: float) -> float:
    """Returns a global scale with which values up to `largest` fit.

    It is a power of two, so that bf16 holds every dequantised value exactly.
    """
    return float(2 ** torch.tensor(largest / 6 / _LARGEST_SCALE).log2().ceil())


def quantise(x: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Returns the packed values and the block scales, for blocks along the last dimension."""
    blocks = x.float().unflatten(-1, (-1, BLOCK)) / scale
    scales = (blocks.abs().amax(-1) / 6).clamp(max=_LARGEST_SCALE).to(torch.float8_e4m3fn)
    values = (blocks / scales.float()[..., None]).nan_to_num(0, 0, 0).flatten(-2)
    codes = torch.bucketize(values.abs(), (_MAGNITUDES[1:] + _MAGNITUDES[:-1]) / 2, out_int32=True)
    codes = codes.to(torch.uint8) + 8 * (values < 0).to(torch.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales


def dequantise(packed: Tensor, scales: Tensor) -> Tensor:
    """Returns the values in fp32, without their global scale."""
    values = torch.nn.functional.embedding(packed.int(), _PAIRS.to(packed.device))
    return values.view(*scales.shape, BLOCK).mul_(scales.float()[..., None]).flatten(-2)


def unswizzle(scales: Tensor) -> Tensor:
    """Returns block scales by row, from CUTLASS's tiles of 128 rows and 4 columns."""
    rows, columns = scales.shape
    tiles = scales.float().view(rows // 128, columns // 4, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(rows, columns)


def experts_of(model: Any) -> list[Any]:
    """Returns the experts module of each layer of a granite MoE in transformers."""
    return [layer.block_sparse_moe.experts for layer in model.model.layers]


def wrap_inputs(experts: Any, change: Any) -> None:
    """Passes the inputs of the experts' two products through `change(x, product)`."""

    def forward(x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
        x, total = change(x, 0), torch.zeros_like(x)
        for expert in chosen.unique():
            token, rank = torch.where(chosen == expert)
            gate, up = (x[token] @ experts.gate_up_proj[expert].T).chunk(2, -1)
            made = change(experts.act_fn(gate) * up, 1) @ experts.down_proj[expert].T
            total.index_add_(0, token, made * weights[token, rank, None])
        return total

    experts.forward = forward


def round_inputs(model: Any) -> None:
    """Rounds the inputs of the experts' products to NVFP4, as a W4A4 kernel does."""
    for experts, scales in zip(experts_of(model), model.config.nvfp4_input_scales, strict=True):

        def rounded(x: Tensor, product: int, scales: list[float] = scales) -> Tensor:
            return (dequantise(*quantise(x, scales[product])) * scales[product]).to(x.dtype)

        wrap_inputs(experts, rounded)
