"""The shape and dtype of each op's output, so that torch.compile can trace through it."""

from collections.abc import Callable
from typing import Any

import torch

_OUTPUTS: dict[str, Callable[..., Any]] = {
    "rms_norm": lambda x, weight, eps: x.new_empty(x.shape),
    "silu_and_mul": lambda x: x.new_empty(x.shape[0], x.shape[1] // 2),
    "rotary_embedding": lambda x, positions, cos_sin: x.new_empty(x.shape),
    "kv_cache_write": lambda x, cache, slots, scale: None,
    "kv_cache_read": lambda cache, slots, scale, dtype: cache.new_empty(
        slots.shape[0], cache.shape[1], dtype=dtype
    ),
    "low_latency_gemm": lambda x, weight: x.new_empty(x.shape[0], weight.shape[0]),
    "mla_decode": lambda query, cache, lengths, scale, latent: query.new_empty(
        *query.shape[:2], latent
    ),
    "topk_softmax": lambda logits, k, renormalize: (
        logits.new_empty(logits.shape[0], k, dtype=torch.float32),
        logits.new_empty(logits.shape[0], k, dtype=torch.int64),
    ),
    "router_gemm": lambda x, weight: x.new_empty(x.shape[0], weight.shape[0], dtype=torch.float32),
    "attention": lambda query, key, value, scale: query.new_empty(query.shape),
    "scaled_gemm": lambda x, weight, x_scales, weight_scales: x_scales.new_empty(
        x.shape[0], weight.shape[0]
    ),
}

for _name, _output in _OUTPUTS.items():
    torch.library.register_fake(f"llm_kernels::{_name}", _output)
