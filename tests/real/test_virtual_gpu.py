"""Other people's wheels, unmodified, on the virtual GPU."""

import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.real
TARGETS = ("sm90", "sm100", "sm121")
VLLM = """
    import sys, torch
    torch.ops.load_library(sys.argv[1])
    def new(*shape, dtype=torch.bfloat16):
        return torch.ones(*shape, device="cuda").to(dtype)
    if sys.argv[2] == "cutlass_scaled_mm":
        fp8, scale = torch.float8_e4m3fn, new(1, dtype=torch.float32)
        a, b = new(128, 256, dtype=fp8), new(512, 256, dtype=fp8).t()
        torch.ops._C.cutlass_scaled_mm(new(128, 512), a, b, scale, scale, None)
    else:
        torch.ops._C.dsv3_fused_a_gemm(new(8, 2112), new(8, 7168), new(2112, 7168).t(), False)
"""


@pytest.fixture(scope="module")
def vllm(module_shop, downloads):
    with zipfile.ZipFile(downloads.wheel("vllm", "0.33.0")) as wheel:
        return wheel.extract("vllm/_C_stable_libtorch.abi3.so", module_shop.folder)


def test_cutlass_scaled_mm_takes_another_kernel_on_each_target(shop, vllm):
    runs = [shop.python(t, VLLM, vllm, "cutlass_scaled_mm", emulate=False) for t in TARGETS]
    for run in runs:
        run.assert_clean()
    assert len({launch["kernel"] for run in runs for launch in run.launches}) == 3


def test_dsv3_fused_a_gemm_fails_on_sm121_alone(shop, vllm):
    runs = [shop.python(t, VLLM, vllm, "dsv3_fused_a_gemm", emulate=False) for t in TARGETS]
    assert [run.code for run in runs] == [0, 0, 1]
    assert "197,632 bytes" in runs[2].only("sm121", "launch", "shared-memory").message


def test_a_cuda_12_wheel_with_its_own_torch(shop, downloads):
    """In an environment that has no kernelgate."""
    venv = downloads.folder / "cuda-12"
    if not (venv / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        wheels = ["torch==2.7.0", "torchvision==0.22.0", "xformers==0.0.30"]
        subprocess.run([venv / "bin/pip", "install", "-q", "--no-compile", *wheels], check=True)
        (venv / "complete").touch()
    script = shop.write(
        "calls.py",
        """import torch, torchvision, xformers.ops
properties = torch.cuda.get_device_properties(0)
boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]], device="cuda")
kept = torchvision.ops.nms(boxes, torch.ones(3, device="cuda"), 0.5).tolist()
print(torch.version.cuda, properties.multi_processor_count, properties.shared_memory_per_block_optin, kept, flush=True)
query = torch.randn(1, 128, 4, 64, device="cuda", dtype=torch.half)
xformers.ops.memory_efficient_attention(query, query, query)
""",
    )
    hopper, spark = (shop.execute(t, venv / "bin/python", script) for t in ("sm90", "sm121"))
    # xformers' wheel has no PTX of its Hopper attention.
    hopper.only("sm90", "launch", "not-emulated", "warning")
    assert hopper.stdout == "12.6 132 232448 [0, 2]\n"
    assert hopper.launches[-1]["image"] == "sm_90a"
    # xformers takes its Hopper attention on anything newer too.
    attention, torch = spark.findings("sm121", "launch")
    assert (attention.code, attention.severity) == ("no-image", "error")
    assert (torch.subject, torch.severity) == ("torch", "warning")


def test_transformers_serve(shop):
    """A server that we did not write, with a real model on the virtual GPU."""
    matrix = """
[[scenario]]
name = "transformers"
requires = ["transformers[serving]"]
serve = "transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port {port} --device cuda"
env = { USE_HUB_KERNELS = "NO" }
args = [["--dtype", "float32"], ["--dtype", "float7"]]
request = { model = "HuggingFaceTB/SmolLM2-135M-Instruct" }
expect = "Paris"
"""
    run = shop.check_wheel({"tiny/_C.so": shop.nvcc()}, "scenarios", matrix=matrix)
    cell = run.report.cell("sm90", "scenarios")
    assert [each.summary for each in cell.variants] == ["loads and infers", "fails on load"], (
        run.stdout
    )
    assert "float7" in run.only("sm90", "scenarios", "load-failed").message
