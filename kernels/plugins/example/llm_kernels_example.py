"""An out-of-tree accelerator. It computes on the CPU, and has a kv-cache dtype of its own."""

import torch
from torch import Tensor

from llm_kernels.caches import KvCache
from llm_kernels.platforms import Platform

_FORMAT = torch.float8_e4m3fnuz


class IncCache(KvCache):
    """`fp8_inc`: an e4m3 that ends at 240, with each row scaled to fill that range."""

    def __init__(self, capacity: int, width: int) -> None:
        self.rows = torch.zeros(capacity, width, dtype=torch.uint8)
        self.scales = torch.ones(capacity, 1)

    def write(self, rows: Tensor, slots: Tensor) -> None:
        scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / torch.finfo(_FORMAT).max
        self.scales[slots] = scales
        self.rows[slots] = (rows / scales).to(_FORMAT).view(torch.uint8)

    def read(self, slots: Tensor) -> Tensor:
        return self.rows[slots].view(_FORMAT).float() * self.scales[slots]


class ExamplePlatform(Platform):
    @classmethod
    def is_kv_cache_dtype_supported(cls, dtype: str) -> bool:
        return dtype == "fp8_inc"

    @classmethod
    def make_kv_cache(cls, dtype: str, capacity: int, width: int) -> KvCache:
        if dtype == "fp8_inc":
            return IncCache(capacity, width)
        return super().make_kv_cache(dtype, capacity, width)
