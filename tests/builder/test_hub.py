"""Kernels in the format of Hugging Face's kernel-builder, which have a build.toml and no setup.py."""

import zipfile

import pytest

from kernelgate.builder.hub import backend, description, library
from kernelgate.builder.project import read_build_system
from kernelgate.errors import CannotCheckError, InputError

NAME = '[general]\nname = "k"\n'
KERNEL = '[kernel.a]\nsrc = ["a.cu"]\ndepends = ["torch", "cutlass_3_9"]\n'


def project_with(shop, text):
    shop.write("k/torch-ext/k/__init__.py", "")
    return shop.write("k/build.toml", text).parent


@pytest.mark.compiles
def test_init_and_run_test_the_kernel_and_a_left_out_target_has_no_image(shop):
    project = shop.project("hub")
    shop.plain("init", project)
    run = shop.kernelgate("run", project, "--target=90,121", env={"HF_HUB_OFFLINE": 1})
    assert run.row("build") == ["pass", "pass"], run.stdout
    assert run.row("launch") == ["pass", "fail"], run.stdout
    assert run.report.cell("sm90", "launch").evidence == "emulated"
    assert "square_kernel" in run.only("sm121", "launch", "no-image").message
    assert not list(project.rglob("_ops.py"))


@pytest.mark.parametrize(
    "text",
    [
        f'[general]\nversion = "0.0.1"\n[torch]\nname = "k"\n{KERNEL}capabilities = ["9.0"]',
        f'{NAME}[torch]\n{KERNEL}cuda-capabilities = ["9.0"]\n[kernel.b]\nlanguage = "metal"',
        f'{NAME}universal = false\n[torch]\n{KERNEL}backend = "cuda"\ncuda-capabilities = ["9.0"]',
    ],
)
def test_older_editions_are_read(shop, text):
    kernel = description.read(project_with(shop, text))
    _, component = kernel.components
    assert (component.sources, component.capabilities) == (("a.cu",), ("9.0",))
    assert library.requirements(kernel) == ["nvidia-cutlass==3.9.*"]


@pytest.mark.parametrize(
    "rest",
    [
        '[torch]\nuniversal = true\npyext = ["json"]',
        'universal = true\n[torch]\npyext = ["json"]',
        'backends = ["cuda"]\n[torch-noarch]\npyext = ["py", "json"]',
    ],
)
def test_a_kernel_with_nothing_to_compile_gets_a_wheel(shop, monkeypatch, rest):
    monkeypatch.chdir(project_with(shop, f'{NAME}python-depends = ["tvm-ffi"]\n{rest}'))
    shop.write("k/torch-ext/k/configs/a.json", "{}")
    shop.write("k/torch-ext/k/notes.txt", "")
    with zipfile.ZipFile(shop.folder / backend.build_wheel(str(shop.folder))) as wheel:
        shipped = {name.removeprefix("k/") for name in wheel.namelist() if name.startswith("k/")}
        assert shipped == {"__init__.py", "_ops.py", "configs/a.json", "metadata.json"}
        assert b"Requires-Dist: apache-tvm-ffi" in wheel.read("k-0.dist-info/METADATA")


@pytest.mark.parametrize(
    ("rest", "error", "words"),
    [
        ('backends = ["metal"]', CannotCheckError, "a kernel for metal"),
        ('cuda-maxver = "11.8"', CannotCheckError, "CUDA up to 11.8"),
        ('[general.cuda]\nminver = "99.0"', CannotCheckError, "CUDA 99.0 or later"),
        ('[torch.stable-abi]\ncuda = "9.0"', CannotCheckError, "torch 9.0 or later"),
        ("[tvm-ffi]", CannotCheckError, "create-pyproject"),
        ('[torch]\nname = "other"', InputError, "torch-ext/other/__init__.py"),
        (f'[torch]\n{KERNEL}cuda-capabilities = ["sm_90"]', InputError, "a.cuda-capabilities"),
    ],
)
def test_what_cannot_be_built_here_is_refused_with_its_cause(shop, rest, error, words):
    with pytest.raises(error, match=words):
        read_build_system(project_with(shop, NAME + rest), has_command=False)
