"""The switches that turn a project's CUDA on, as `init` writes them and as a finding advises them."""

import pytest

from kernelgate.builder.project import cuda_advice
from kernelgate.commands.init import initialise
from kernelgate.config.matrix import load_matrix

CMAKE = {
    "CMakeLists.txt": """
project(Pkg)
# option(COMMENTED_CUDA "" OFF)
#[[
option(BRACKETED_CUDA "" OFF) ]]
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_SOURCE_DIR}/cmake")
include(Choices)
set(FORCED_CUDA OFF CACHE BOOL "" FORCE)
add_subdirectory(inner)
""",
    "cmake/Choices.cmake": """
set(BACKEND "cpu" CACHE STRING "One of (cpu, cuda)")
set_property(CACHE BACKEND PROPERTY STRINGS cpu cuda hip)
OPTION (${PROJECT_NAME}_WITH_CUDA "Use (\\"CUDA\\")")
option(ALREADY_CUDA "" ON)
option(PKG_CUDA_GRAPHS "" OFF)
option(PKG_NO_CUDA "" OFF)
option(PKG_TEST_CUDA "" OFF)
option(USE_GPU "Use OpenCL" OFF)
""",
    "inner/CMakeLists.txt": 'option(INNER_CUDA "" OFF)',
    "unused/CMakeLists.txt": 'option(UNUSED_CUDA "" OFF)',
}
ARGUMENTS = {"CMAKE_ARGS": "-DBACKEND=cuda -DPkg_WITH_CUDA=ON"}
HELPERS = """
import os
from tools.flags import enabled
PREFIX = "PKG_"
def flag(name, default="0"):
    return os.environ.get(PREFIX + name.upper(), default).lower() in ("yes", "on")
def wanted(name):
    return flag(name=name)
a, b, c = wanted("with_cuda"), flag("SKIP_CUDA"), enabled("FORCE_CUDA")
forced = os.getenv(
    "PKG_FORCE_BUILD", "FALSE"
)
device, target = os.getenv("DEVICE", "cpu"), os.getenv("TARGET", "auto") == "cuda"
backend = os.getenv("BACKEND", "cpu")
if forced == "TRUE" and backend == "cuda" and os.getenv("CUDA_HOME", os.getenv("PKG_CUDA")):
    os.environ["SET_USE_CUDA"] = "1"
"""
MESON = """
option('cuda', type: 'feature', value: 'auto', description: 'CUDA (12 or later)')
option('with-cuda', type: 'boolean', value: true)
option('gpu', type: 'combo', choices: ['none', 'cuda'], value: 'none')
"""


def backend(name, rest=""):
    return {"pyproject.toml": f'[build-system]\nbuild-backend = "{name}"\n{rest}'}


def write(shop, files):
    for name, text in files.items():
        shop.write(f"project/{name}", text)
    return shop.folder / "project"


@pytest.mark.parametrize(
    ("files", "env", "settings"),
    [
        (
            CMAKE | backend("scikit_build_core.build"),
            {},
            {"cmake.define.BACKEND": "cuda", "cmake.define.Pkg_WITH_CUDA": "ON"},
        ),
        (
            CMAKE
            | backend(
                "scikit_build_core.build", "[tool.scikit-build]\ncmake.define.Pkg_WITH_CUDA = true"
            ),
            {},
            {"cmake.define.BACKEND": "cuda"},
        ),
        (CMAKE | backend("scikit_build_core.setuptools.build_meta"), ARGUMENTS, {}),
        (CMAKE | {"setup.py": "from skbuild import setup"}, ARGUMENTS, {}),
        (CMAKE | {"setup.py": 'more = os.environ["CMAKE_ARGS"]'}, ARGUMENTS, {}),
        (CMAKE | {"setup.py": "setup()"}, {}, {}),
        (
            CMAKE | {"setup.py": "import skbuild", "CMakeLists.txt": "add_subdirectory(inner)"},
            {"CMAKE_ARGS": "-DINNER_CUDA=ON"},
            {},
        ),
        (
            {"meson.options": MESON} | backend("mesonpy"),
            {},
            {"setup-args": ["-Dcuda=enabled", "-Dgpu=cuda"]},
        ),
        (
            {"setup.py": HELPERS, "tools/flags.py": "def enabled(n): return getenv(n) == 'true'"},
            {
                "PKG_WITH_CUDA": "yes",
                "FORCE_CUDA": "true",
                "PKG_FORCE_BUILD": "TRUE",
                "BACKEND": "cuda",
            },
            {},
        ),
    ],
)
def test_init_sets_each_switch_and_the_advice_then_names_none(shop, files, env, settings):
    project = write(shop, files)
    before = cuda_advice(project, {})
    list(initialise(project))
    recipe = load_matrix(project).build
    assert (recipe.env, recipe.config_settings) == (env, settings)
    after = cuda_advice(project, recipe.env, recipe.config_settings)
    for name in (*env, *settings):
        assert (name in before, name in after) == (True, False)


def test_the_advice_names_what_is_left_to_set(shop):
    project = write(shop, CMAKE | backend("scikit_build_core.build"))
    advice = cuda_advice(project, {"CMAKE_ARGS": "-DBACKEND:STRING=cuda"})
    assert 'with cmake.define.Pkg_WITH_CUDA = "ON" under [build.config-settings].' in advice


def test_the_advice_invents_no_switch(shop):
    project = write(shop, {"setup.py": 'os.getenv("CUDA_HOME"), os.getenv("PKG_GPUS")'})
    assert "reads PKG_GPUS, which" in cuda_advice(project, {})
    assert cuda_advice(project, {"PKG_GPUS": "1"}).startswith("No switch for CUDA was found")


def test_a_plain_cmake_project_is_told_its_next_step(shop):
    project = write(shop, CMAKE)
    step = "kernelgate exec --target sm90 -- sh -c 'cmake -B build -DBACKEND=cuda -DPkg_WITH_CUDA=ON &&"
    assert step in "".join(initialise(project))
    shop.kernelgate("run", project).assert_refused(2, step)
