import runpy
from pathlib import Path

import pytest
import torch

from llm_kernels import ops
from llm_kernels.engine import Engine, infer
from llm_kernels.platforms import CpuPlatform, CudaPlatform, Platform, find_platform

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "plugins/example/llm_kernels_example.py")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def logits(platform, dtype="auto"):
    engine = Engine(platform, dtype)
    tokens = torch.tensor([[5], [9], [2]], device=engine.device)
    return torch.cat([engine.step(token, at) for at, token in enumerate(tokens)]).cpu()


def test_the_base_supports_nothing_and_auto_is_never_asked():
    class Touchy(Platform):
        @classmethod
        def is_kv_cache_dtype_supported(cls, dtype):
            raise AssertionError(dtype)

    assert len(infer(Engine(Touchy()))) == 4
    with pytest.raises(ValueError, match="does not support the kv-cache dtype fp8"):
        Engine(Platform(), "fp8")


@pytest.mark.parametrize(
    ("platform", "name"),
    [(CpuPlatform, "fp8"), (CpuPlatform, "fp8_e5m2"), (EXAMPLE["ExamplePlatform"], "fp8_inc")],
)
def test_each_dtype_really_rounds_on_the_cpu(platform, name):
    assert Engine(platform(), name).cache.rows.element_size() == 1
    assert 1e-4 < (logits(platform(), name) - logits(platform())).abs().median() < 0.1


def test_fp8_inc_scales_each_row():
    cache, rows = EXAMPLE["IncCache"](4, 8), torch.randn(2, 8) * torch.tensor([[1e-6], [1e6]])
    cache.write(rows, torch.tensor([3, 0]))
    error = (cache.read(torch.tensor([3, 0])) - rows).abs() / rows.abs().amax(1, keepdim=True)
    assert error.max() < 0.07


def test_platforms_are_found_by_entry_point(monkeypatch):
    monkeypatch.setenv("LLM_KERNELS_PLATFORM", "cpu")
    assert isinstance(find_platform(), CpuPlatform)
    with pytest.raises(ValueError, match="installed are: cpu, cuda"):
        find_platform("tpu")


@needs_gpu
@pytest.mark.parametrize("backend", ["sdpa", "mla"])
def test_cudas_answer_follows_the_backend(monkeypatch, backend):
    monkeypatch.setenv("LLM_KERNELS_ATTENTION_BACKEND", backend)
    if backend == "mla" and not ops.is_available("mla_decode", torch.device("cuda")):
        with pytest.raises(ValueError, match="needs an SM100"):
            Engine(CudaPlatform())
        return
    modern = torch.cuda.get_device_capability() >= (8, 9)
    assert CudaPlatform.is_kv_cache_dtype_supported("fp8_e5m2") == (modern and backend == "sdpa")
    torch.testing.assert_close(logits(CudaPlatform()), logits(CpuPlatform()), atol=1e-4, rtol=0)
