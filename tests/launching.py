"""A package with an op for each way to launch."""

from workshop import PROJECTS, TORCH

HOPPER = """
__global__ void hopper_kernel(float* x) { x[0] = 4; }
void hopper(float* x) { hopper_kernel<<<1, 1>>>(x); }
"""


def tiny_package(shop):
    """Returns the package's files for a wheel, and also writes them to `site/` for PYTHONPATH."""
    hopper = shop.nvcc({"hopper.cu": HOPPER}, ["sm_90a"], "-c", name="hopper.o")
    library = shop.nvcc(
        {"ops.cu": (PROJECTS / "launches/ops.cu").read_text()},
        ("sm_90", "sm_100", "sm_121"),
        *(f"-I{TORCH.folder}/include", f"-I{PROJECTS}/tiny/csrc", hopper),
        *(f"-L{TORCH.folder}/lib", "-ltorch_cpu"),
    )
    files = {"tiny/_C.so": library, "tiny/__init__.py": PROJECTS / "tiny/tiny/__init__.py"}
    for name, source in files.items():
        shop.write(f"site/{name}", "").write_bytes(source.read_bytes())
    return files
