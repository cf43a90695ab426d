"""The build files tell a dropped CUDA extension from .cu files that were never meant to be built."""

import pytest

from kernelgate.builder.project import read_build_system
from kernelgate.builder.sources import list_sources
from kernelgate.checks.subject.build_files import BuildFiles

SCIKIT = '[build-system]\nrequires = []\nbuild-backend = "scikit_build_core.build"'
IN_TREE = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
CPU = "setup(ext_modules=[CppExtension('a', ['a.cpp'])], package_data={'a': ['*.cu']})"
SUBPROJECT = {"other/setup.py": "CUDAExtension()", "other/k.cu": ""}


def build_files(shop, files):
    for name, text in files.items():
        shop.write(name, text)
    return BuildFiles(list_sources(shop.folder), read_build_system(shop.folder, False))


@pytest.mark.parametrize(
    ("files", "asking"),
    [
        ({"setup.py": "if gpu: CUDAExtension('a', sources)"}, "setup.py"),
        ({"setup.py": "from x import CUDAExtension as E"}, "setup.py"),
        ({"setup.py": "from tools import ext", "tools/ext.py": "x.CUDAExtension"}, "tools/ext.py"),
        ({"setup.py": "run(['nvcc', 'csrc/k.cu'])", "csrc/k.cu": ""}, "setup.py"),
        ({"setup.py": "setup(ext_modules=[E(glob('*.cu'))])", "pkg/jit.cu": ""}, "setup.py"),
        ({"setup.py": "run('make')", "Makefile": "", "k.cu": ""}, "Makefile"),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "", "csrc/k.cu": ""}, "CMakeLists.txt"),
        (
            {"pyproject.toml": SCIKIT, "CMakeLists.txt": "add_subdirectory(other)", **SUBPROJECT},
            "CMakeLists.txt",
        ),
        (
            {"pyproject.toml": SCIKIT, "CMakeLists.txt": "enable_language(CUDA)", "pkg/jit.cu": ""},
            "CMakeLists.txt",
        ),
        ({"pyproject.toml": IN_TREE, "backend.py": "nvcc('k.cu')", "k.cu": ""}, "backend.py"),
        ({"setup.py": "setup()  # CUDAExtension", "csrc/k.cu": "", "CMakeLists.txt": ""}, ""),
        ({"setup.py": "setup()", **SUBPROJECT}, ""),
        ({"setup.py": CPU, "pkg/jit.cu": "", "examples/k.cu": ""}, ""),
        ({"setup.py": "import pkg", "pkg/__init__.py": "nvcc('jit.cu')", "pkg/jit.cu": ""}, ""),
        ({"pyproject.toml": IN_TREE, "backend.py": "f(nvcc, 'pkg/jit.cu')", "k.cu": ""}, ""),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "", "tests/k.cu": "", **SUBPROJECT}, ""),
        ({"pyproject.toml": SCIKIT, "CMakeLists.txt": "", "pkg/jit.cu": ""}, ""),
    ],
)
def test_what_asks_for_cuda(shop, files, asking):
    assert build_files(shop, files).asking_for_cuda(["pkg/__init__.py", "pkg/jit.cu"]) == asking


@pytest.mark.parametrize(
    ("files", "compiles", "depends"),
    [
        ({"pyproject.toml": "", "Makefile": ""}, False, False),
        ({"setup.py": "setup(install_requires=['nvidia-cuda-nvcc'])"}, False, False),
        ({"setup.py": "write(os.environ['TORCH_CUDA_ARCH_LIST'])"}, False, True),
        ({"setup.py": "requires = pick(torch.cuda.get_device_capability())"}, False, True),
        ({"setup.py": CPU}, True, True),
        ({"pyproject.toml": SCIKIT}, True, True),
    ],
)
def test_which_builds_need_a_compiler_or_one_run_for_each_target(shop, files, compiles, depends):
    found = build_files(shop, files)
    assert (found.may_compile, found.may_depend_on_target) == (compiles, depends)


def test_only_an_sdist_keeps_its_list_of_files(shop):
    name = "src/a.egg-info/SOURCES.txt"
    shop.write(name, "src/a/data/table.json")
    assert name not in list_sources(shop.folder).files
    shop.write("PKG-INFO", "Name: a")
    assert name in list_sources(shop.folder).files
