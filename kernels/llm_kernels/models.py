"""Routes a Hugging Face Llama or Granite MoE through the ops."""

from typing import Any

import torch
from torch import Tensor, nn

from llm_kernels import ops
from llm_kernels.caches import FP8


def patch(model: Any, kv_cache_dtype: str = "auto", kv_scale: float = 1.0) -> None:
    """Swap the model's layers in place, for inference.

    With an fp8 `kv_cache_dtype`, keys and values pass through the fp8 write and read before
    attention sees them. That gives an fp8 cache's numerics, and none of its savings.
    """
    config = model.config
    if config.model_type not in ("llama", "granitemoe") or config.hidden_act != "silu":
        raise ValueError(f"patch takes a Llama or a Granite MoE with SiLU, not {config.model_type}")
    if kv_cache_dtype != "auto" and kv_cache_dtype not in FP8:
        raise ValueError(f"kv_cache_dtype must be auto, {' or '.join(FP8)}: got {kv_cache_dtype}")
    body = model.model
    rotary = body.rotary_emb = _Rotary(body.rotary_emb, config.max_position_embeddings)
    body.norm = _Norm(body.norm)
    for layer in body.layers:
        layer.input_layernorm = _Norm(layer.input_layernorm)
        layer.post_attention_layernorm = _Norm(layer.post_attention_layernorm)
        if config.model_type == "llama":
            layer.mlp = _Mlp(layer.mlp)
        else:
            layer.block_sparse_moe.router = _Router(layer.block_sparse_moe.router)
        attention = layer.self_attn
        attention.o_proj = _Linear(attention.o_proj)
        attention.q_proj.register_forward_hook(rotary.rotate)
        attention.k_proj.register_forward_hook(rotary.rotate)
        if kv_cache_dtype in FP8:
            through_cache = _Fp8RoundTrip(FP8[kv_cache_dtype], kv_scale)
            attention.k_proj.register_forward_hook(through_cache)
            attention.v_proj.register_forward_hook(through_cache)


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1]).contiguous()


class _Norm(nn.Module):
    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.eps = norm.weight, norm.variance_epsilon

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(_rows(x), self.weight, self.eps).view(x.shape)


class _Mlp(nn.Module):
    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = mlp.gate_proj, mlp.up_proj, mlp.down_proj

    def forward(self, x: Tensor) -> Tensor:
        both = torch.cat([self.gate_proj(x), self.up_proj(x)], dim=-1)
        return self.down_proj(ops.silu_and_mul(_rows(both))).view(x.shape)


class _Router(nn.Module):
    def __init__(self, router: Any) -> None:
        super().__init__()
        if not hasattr(router, "weight"):
            raise ValueError("this release of transformers has an older Granite router; upgrade it")
        self.weight, self.k = router.weight, router.top_k
        # Releases of transformers differ in whether the logits or the experts come first.
        self.logits_first = router(self.weight[:1])[0].is_floating_point()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        logits = ops.router_gemm(_rows(x), self.weight)
        shares, experts = ops.topk_softmax(logits, self.k, True)
        found = logits, shares.to(x.dtype), experts
        return found if self.logits_first else found[::-1]


class _Linear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: Tensor) -> Tensor:
        y = ops.low_latency_gemm(_rows(x), self.weight).view(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


class _Rotary(nn.Module):
    """Rotates queries and keys as they leave their projections.

    Attention is handed the identity rotation, so its code, which changes between releases of
    transformers, need not be replaced.
    """

    cos_sin: Tensor

    def __init__(self, original: Any, length: int) -> None:
        super().__init__()
        if original.rope_type in ("dynamic", "longrope"):
            raise ValueError(f"{original.rope_type} rotary embeddings have no fixed table")
        device = original.inv_freq.device
        self.positions = torch.arange(length, device=device)
        cos, sin = original(torch.empty(0, device=device), self.positions.unsqueeze(0))
        half = cos.shape[-1] // 2
        table = torch.cat([cos[0, :, :half], sin[0, :, :half]], dim=-1)
        self.register_buffer("cos_sin", table, persistent=False)

    def forward(self, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        self.positions = position_ids.expand(x.shape[:2]).contiguous().view(-1)
        shape = (1, 1, self.cos_sin.shape[1])
        return x.new_ones(shape), x.new_zeros(shape)

    def rotate(self, _module: nn.Module, _inputs: Any, x: Tensor) -> Tensor:
        heads = x.reshape(len(self.positions), -1, self.cos_sin.shape[1])
        return ops.rotary_embedding(heads, self.positions, self.cos_sin).view(x.shape)


class _Fp8RoundTrip:
    def __init__(self, dtype: torch.dtype, scale: float) -> None:
        self.dtype, self.scale = dtype, scale

    def __call__(self, _module: nn.Module, _inputs: Any, x: Tensor) -> Tensor:
        rows = _rows(x)
        cache = torch.empty_like(rows, dtype=self.dtype)
        slots = torch.arange(len(rows), device=x.device)
        ops.kv_cache_write(rows, cache, slots, self.scale)
        return ops.kv_cache_read(cache, slots, self.scale, x.dtype).view(x.shape)
