"""Where the engine keeps one row of keys for each token."""

import torch
from torch import Tensor

from llm_kernels import ops

FP8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


class KvCache:
    """Holds rows as they come. A subclass stores them in a dtype of its own."""

    def __init__(self, capacity: int, width: int, device: torch.device) -> None:
        self.rows = torch.zeros(capacity, width, device=device)

    def write(self, rows: Tensor, slots: Tensor) -> None:
        self.rows[slots] = rows

    def read(self, slots: Tensor) -> Tensor:
        return self.rows[slots]


class Fp8Cache(KvCache):
    def __init__(self, capacity: int, width: int, device: torch.device, dtype: str) -> None:
        self.rows = torch.empty(capacity, width, device=device, dtype=FP8[dtype])

    def write(self, rows: Tensor, slots: Tensor) -> None:
        ops.kv_cache_write(rows, self.rows, slots, 1.0)

    def read(self, slots: Tensor) -> Tensor:
        return ops.kv_cache_read(self.rows, slots, 1.0, torch.float32)
