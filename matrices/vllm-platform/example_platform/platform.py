"""The platform has no hardware and no worker, so vLLM can only configure an engine for it."""

from typing import Any

from vllm.platforms.interface import Platform, PlatformEnum


class ExamplePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "example"
    device_type = "cpu"

    @classmethod
    def is_kv_cache_dtype_supported(cls, kv_cache_dtype: str) -> bool:
        return kv_cache_dtype == "fp8_inc"

    @classmethod
    def supports_v1(cls, model_config: Any) -> bool:
        return True

    @classmethod
    def is_async_output_supported(cls, enforce_eager: bool | None) -> bool:
        return False
