"""The hardware that the engine runs on. Others add theirs through an entry point."""

import os
import pkgutil
from importlib import metadata

import torch

from llm_kernels import ops
from llm_kernels.caches import FP8, Fp8Cache, KvCache

GROUP = "llm_kernels.platforms"
BACKENDS = ("sdpa", "mla")


class Platform:
    device = "cpu"

    @classmethod
    def is_kv_cache_dtype_supported(cls, dtype: str) -> bool:
        """No, so that a platform never claims a dtype that was added after it was written."""
        return False

    @classmethod
    def attention_backend(cls) -> str:
        return "sdpa"

    @classmethod
    def make_kv_cache(cls, dtype: str, capacity: int, width: int) -> KvCache:
        """For `auto`, or a dtype that it supports. One with a dtype of its own overrides this."""
        device = torch.device(cls.device)
        if dtype == "auto":
            return KvCache(capacity, width, device)
        return Fp8Cache(capacity, width, device, dtype)


class CpuPlatform(Platform):
    @classmethod
    def is_kv_cache_dtype_supported(cls, dtype: str) -> bool:
        return dtype in FP8


class CudaPlatform(Platform):
    device = "cuda"

    @classmethod
    def attention_backend(cls) -> str:
        name = os.environ.get("LLM_KERNELS_ATTENTION_BACKEND", "sdpa").lower()
        if name not in BACKENDS:
            raise ValueError(f"LLM_KERNELS_ATTENTION_BACKEND must be one of {BACKENDS}: got {name}")
        if name == "mla" and not ops.is_available("mla_decode", torch.device("cuda")):
            raise ValueError("the mla attention backend needs an SM100 GPU; use sdpa")
        return name

    @classmethod
    def is_kv_cache_dtype_supported(cls, dtype: str) -> bool:
        """fp8 came with SM89. MLA's keys are its values too, which e5m2 is too coarse for."""
        usable = ("fp8",) if cls.attention_backend() == "mla" else FP8
        return dtype in usable and torch.cuda.get_device_capability() >= (8, 9)


def find_platform(name: str = "") -> Platform:
    """By its name, else by LLM_KERNELS_PLATFORM, else CUDA if there is a GPU.

    Only that one's plugin is imported, so a broken one costs no other.
    """
    usual = "cuda" if torch.cuda.is_available() else "cpu"
    name = name or os.environ.get("LLM_KERNELS_PLATFORM", usual)
    entries = metadata.entry_points(group=GROUP)
    if name not in entries.names:
        raise ValueError(f"no platform {name}; installed are: {', '.join(sorted(entries.names))}")
    found = entries[name].load()
    # A function gives the path of a class, or None where its hardware is absent.
    if not isinstance(found, type) and (path := found()):
        found = pkgutil.resolve_name(path)
    if not (isinstance(found, type) and issubclass(found, Platform)):
        raise ValueError(f"the plugin {name} gives no Platform on this machine")
    return found()
