"""Has vLLM configure its engine with a kv-cache dtype, which is where it asks the platform."""

import os
from typing import Any


def configure(platform: Any, dtype: str) -> None:
    # Without this, vLLM falls back to its older engine when the platform says no.
    os.environ["VLLM_USE_V1"] = "1"
    from vllm.engine.arg_utils import EngineArgs
    from vllm.platforms import current_platform

    assert type(current_platform) is type(platform), f"vLLM has chosen {current_platform}"
    arguments = EngineArgs(model="HuggingFaceTB/SmolLM2-135M-Instruct", kv_cache_dtype=dtype)
    assert arguments.create_engine_config().cache_config.cache_dtype == dtype
