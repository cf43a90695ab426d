"""A one-layer mixture-of-experts decoder that takes every op through load and inference.

Its weights are random, so its tokens mean nothing. It knows no kv-cache dtype but `auto`: the
platform says which others there are, and makes the cache.
"""

import os

import torch
from torch import Tensor
from torch.nn import functional

from llm_kernels import ops
from llm_kernels.platforms import Platform, find_platform

_VOCABULARY, _WIDTH, _HEADS, _EXPERTS, _CAPACITY = 128, 64, 2, 4, 64


class Engine:
    def __init__(self, platform: Platform, kv_cache_dtype: str = "auto") -> None:
        self.backend = platform.attention_backend()
        if kv_cache_dtype != "auto" and not platform.is_kv_cache_dtype_supported(kv_cache_dtype):
            raise ValueError(
                f"{type(platform).__name__} with {self.backend} attention does not support the "
                f"kv-cache dtype {kv_cache_dtype}"
            )
        self.cache = platform.make_kv_cache(kv_cache_dtype, _CAPACITY, _WIDTH)
        self.device, seeded = torch.device(platform.device), torch.Generator().manual_seed(0)

        def weight(*shape: int) -> Tensor:
            return (torch.randn(shape, generator=seeded) / shape[-1] ** 0.5).to(self.device)

        self.embedding, self.router = weight(_VOCABULARY, _WIDTH), weight(_EXPERTS, _WIDTH)
        self.query_key, self.out = (
            weight((_HEADS + 1) * _WIDTH, _WIDTH),
            weight(_WIDTH, _HEADS * _WIDTH),
        )
        self.up, self.down = weight(_EXPERTS, 2 * _WIDTH, _WIDTH), weight(_EXPERTS, _WIDTH, _WIDTH)
        self.gain = torch.ones(_WIDTH, device=self.device)
        angles = torch.arange(_CAPACITY).outer(1e4 ** torch.linspace(0, -1, _WIDTH // 2))
        self.cos_sin = torch.cat([angles.cos(), angles.sin()], 1).to(self.device)

    def step(self, token: Tensor, position: int) -> Tensor:
        """The logits that follow token[1]."""
        slots = torch.arange(position + 1, device=self.device)
        x = self.embedding[token]
        heads = ops.low_latency_gemm(self._norm(x), self.query_key).view(1, _HEADS + 1, _WIDTH)
        heads = ops.rotary_embedding(heads, slots[-1:], self.cos_sin)
        self.cache.write(heads[:, -1].contiguous(), slots[-1:])
        attended = self._attend(heads[:, :-1].contiguous(), self.cache.read(slots)[None])
        x = x + ops.low_latency_gemm(attended.reshape(1, -1), self.out)

        normed = self._norm(x)
        shares, experts = ops.topk_softmax(ops.router_gemm(normed, self.router), 2, True)
        hidden = ops.silu_and_mul(self.up[experts[0]] @ normed[0])
        x = x + shares @ (self.down[experts[0]] @ hidden[..., None])[..., 0]
        return ops.low_latency_gemm(self._norm(x), self.embedding)

    def _norm(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.gain, 1e-5)

    def _attend(self, query: Tensor, keys: Tensor) -> Tensor:
        """All heads share the keys, which are also the values."""
        if self.backend == "mla":
            length = torch.tensor([keys.shape[1]], device=self.device)
            return ops.mla_decode(query, keys, length, _WIDTH**-0.5, _WIDTH)
        return functional.scaled_dot_product_attention(query, keys, keys)

    def generate(self, prompt: list[int], count: int) -> list[int]:
        if not prompt or len(prompt) + count > _CAPACITY:
            raise ValueError(f"the prompt and the answer must be 1 to {_CAPACITY} tokens long")
        tokens = list(prompt)
        for position in range(len(prompt) + count - 1):
            logits = self.step(
                torch.tensor(tokens[position : position + 1], device=self.device), position
            )
            if not logits.isfinite().all():
                raise ArithmeticError(f"the logits at position {position} are not finite")
            if position + 1 == len(tokens):
                tokens.append(int(logits.argmax()))
        return tokens[len(prompt) :]


def load() -> Engine:
    return Engine(find_platform(), os.environ.get("LLM_KERNELS_KV_CACHE_DTYPE", "auto"))


def infer(engine: Engine) -> list[int]:
    return engine.generate([1, 2, 3], 4)


def smoke(platform: Platform, kv_cache_dtype: str) -> None:
    infer(Engine(platform, kv_cache_dtype))
