"""Each build fault, planted in the tiny project."""

import platform

import pytest

from caches import never_compiled
from workshop import commit_all, edit, git

pytestmark = pytest.mark.compiles

SM90, SM121 = "--target=sm90", "--target=sm121"


def build(shop, project, *options, env=None):
    return shop.kernelgate("run", project, "--check=build", *options, env=env)


def test_healthy_project_and_a_cheap_repeat(shop):
    project = shop.project(name="a folder, é")
    commit_all(project)
    first = shop.kernelgate("run", project)
    assert first.code == 0, first.stdout
    assert [first.row(check) for check in ("build", "symbols", "import", "ops")] == [
        ["pass"] * 3
    ] * 4
    assert first.row("accuracy") == ["skipped"] * 3
    assert [(each.targets, each.images) for each in first.report.libraries] == [
        (("sm90",), {"sm_90": 2}),
        (("sm100",), {"sm_100": 1}),
        (("sm121",), {"sm_121": 1}),
    ]
    assert first.only("sm121", "ops", "op-without-impl", "warning").subject == "tiny::gemm"
    assert "| tiny::gemm | CUDA | no impl | no impl |" in (first.out / "report.md").read_text()
    assert git(project, "status", "--porcelain", "--ignored") == ""
    assert "3 files compiled, 3 of them" in build(shop, project, SM90).stdout

    edit(project / "csrc/gemm.cu", "x[1] * x[2]", f"x[2] * {never_compiled()}")
    assert "3 files compiled, 2 of them" in build(shop, project, SM90).stdout


@pytest.mark.slow
def test_missing_header_fails_only_the_targets_that_compile_it(shop):
    project = shop.project()
    edit(project / "csrc/gemm.cu", '"ops.h"\n', '"ops.h"\n#include "tiles.h"\n')
    run = shop.both_ways(project, SM90, SM121)
    finding = run.only("sm90", "build", "compile-error")
    assert (finding.file, finding.line) == ("csrc/gemm.cu", 2)
    assert "tiles.h: No such file" in finding.message
    assert (run.code, run.row("build"), run.row("import")) == (
        1,
        ["fail", "pass"],
        ["blocked", "pass"],
    )
    assert run.report.cell("sm90", "import").evidence is None


@pytest.mark.parametrize(
    ("body", "words", "line"),
    [
        ("x[0] = nothing;", '"nothing" is undefined', 3),
        ("__shared__ float s[20000]; s[int(*x)] = 1; *x = s[1];", "too much shared data", 0),
    ],
)
@pytest.mark.slow
def test_device_code_error(shop, body, words, line):
    project = shop.project()
    edit(project / "csrc/gemm.cu", "x[0] = x[1] * x[2];", body)
    finding = build(shop, project, SM90).only("sm90", "build", "compile-error")
    assert (finding.file, finding.line) == ("csrc/gemm.cu", line)
    assert words in finding.message


@pytest.mark.slow
def test_link_error(shop):
    project = shop.project()
    edit(
        project / "csrc/gemm.cu",
        "static int",
        "void fill(StableIValue*, uint64_t, uint64_t) {}\nint",
    )
    assert (
        "multiple definition"
        in build(shop, project, SM90).only("sm90", "build", "link-error").message
    )


@pytest.mark.slow
def test_cuda_dropped_for_lack_of_a_gpu(shop):
    project = shop.project()
    guard = 'if not (os.path.exists("/dev/no-gpu") or os.getenv("TINY_WITH_CUDA")):\n    extensions = []'
    edit(project / "setup.py", "\nsetup(", f"{guard}\nsetup(")
    hint = build(shop, project, SM121).only("sm121", "build", "no-device-code").hint
    assert ('TINY_WITH_CUDA = "1"' in hint, "FORCE_CUDA" in hint) == (True, False)
    (project / "kernelgate.toml").write_text("[build]\nenv = { TINY_WITH_CUDA = 1 }")
    build(shop, project, SM121).assert_clean()


@pytest.mark.slow
def test_hard_coded_archs_are_trimmed_and_judged(shop):
    project = shop.project()
    flags = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in (80, 120, 90)]
    edit(project / "setup.py", "nvcc = []", f"nvcc = {flags}")
    run = shop.both_ways(project, "--check=build")
    assert run.row("build") == ["pass", "fail", "pass"]
    assert [each.images for each in run.report.libraries] == [
        {"sm_90": 2},
        {"sm_90": 1},
        {"sm_120": 1},
    ]
    message = run.only("sm100", "build", "arch-not-built").message
    assert "Asked for 10.0, but the build made sm_80, sm_120, sm_90" in message


@pytest.mark.slow
def test_flag_that_makes_torch_drop_the_arch_list(shop):
    project = shop.project()
    edit(project / "setup.py", "nvcc = []", 'nvcc = ["-I/home/research"]')
    finding = shop.both_ways(project, SM121).only("sm121", "build", "arch-not-built")
    assert "compute_75" in finding.message
    assert "-I/home/research" in finding.hint


@pytest.mark.slow
def test_ptx_that_was_asked_for_passes(shop):
    project = shop.project()
    edit(
        project / "setup.py", "nvcc = []", 'nvcc = ["-gencode", "arch=compute_75,code=compute_75"]'
    )
    build(shop, project, SM121).assert_clean()


@pytest.mark.slow
def test_prebuilt_library_is_not_a_test_of_the_sources(shop):
    project, prebuilt = shop.project(), shop.nvcc()
    (project / "setup.py").write_text(
        f"import os, shutil, setuptools\nif not os.getenv('TINY_FORCE_BUILD'):\n"
        f"    shutil.copy({str(prebuilt)!r}, 'tiny/_C.so')\n"
        "setuptools.setup(name='tiny', packages=['tiny'], package_data={'tiny': ['*.so']})"
    )
    finding = shop.both_ways(project, SM90).only("sm90", "build", "not-compiled")
    assert finding.library == "tiny/_C.so"
    assert "TINY_FORCE_BUILD" in finding.hint


@pytest.mark.parametrize("nvcc", ["nvcc", "$CUDA_HOME/bin/nvcc.real"], ids=["wrapper", "past it"])
def test_own_command_and_own_call_of_nvcc(shop, nvcc):
    shop.write("p/k.cu", "__global__ void k(int* p) { *p = 1; }")
    shop.write("p/own/__init__.py", "")
    shop.write(
        "p/setup.py",
        "import setuptools\nsetuptools.setup(name='own', packages=['own'], package_data={'': ['*.so']})",
    )
    shop.write(
        "p/make.sh",
        f"{nvcc} -shared -Xcompiler -fPIC -arch=sm_90 k.cu -o own/k.so && python setup.py bdist_wheel",
    )
    run = build(shop, shop.write("p/m.toml", '[build]\ncommand = "sh make.sh"'), SM90)
    run.assert_clean()
    assert run.report.inventories[0].sources == ("k.cu",)


@pytest.mark.parametrize(
    ("script", "code", "exit_code", "words"),
    [
        ("raise RuntimeError('no CUTLASS here')", "build-error", 1, "no CUTLASS here"),
        ("import time; time.sleep(600)", "timeout", 3, "stopped after 8 s"),
        (
            "import urllib.request as r; r.urlopen('http://127.0.0.1:1')",
            "download-failed",
            3,
            "URLError",
        ),
    ],
)
def test_failing_setup_script(shop, script, code, exit_code, words):
    shop.write("p/setup.py", script)
    matrix = shop.write("p/m.toml", f"[build]\ntimeout = {8 if code == 'timeout' else 600}")
    run = build(shop, matrix, SM90)
    (finding,) = run.findings("sm90", "build")
    assert (run.code, finding.code) == (exit_code, code)
    assert words in finding.message


def test_compiler_killed_is_not_the_projects_fault(shop):
    project = shop.project()
    edit(project / "setup.py", "cxx = []", """cxx = ["-wrapper", "sh,-c,kill -9 $$$$"]""")
    run = build(shop, project, SM121)
    assert run.only("sm121", "build", "compiler-killed", "warning").unchecked
    assert run.code == 3


def test_source_file_that_is_not_there(shop):
    project = shop.project()
    (project / "csrc/fill.cu").unlink()
    assert (
        build(shop, project, SM121).only("sm121", "build", "build-error").subject == "csrc/fill.cu"
    )


def test_another_hosts_target_is_skipped_with_the_reason(shop):
    project = shop.project()
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    (project / "kernelgate.toml").write_text(f'[target.sm121]\nhost = "{other}"')
    cells = shop.kernelgate("run", project, SM121).report.cells
    assert {(c.status, c.evidence, other in c.summary) for c in cells} == {("skipped", None, True)}


@pytest.mark.slow
def test_a_standard_that_is_too_old_for_torch_is_said_once_with_its_fix(shop):
    project = shop.project()
    edit(project / "setup.py", "cxx = []", 'cxx = ["-std=c++14"]')
    edit(project / "csrc/bindings.cpp", '#include "ops.h"', "#include <ATen/ATen.h>")
    run = shop.kernelgate("run", project, "--target=100,121", "--fast")
    finding = run.only("sm121", "build", "compile-error")
    assert finding.message.startswith("torch/include/ATen/ATen.h:")
    assert (finding.file, "-std= flag to c++" in finding.hint) == ("csrc/bindings.cpp", True)
    assert run.stdout.count("compile-error (sm100, sm121;") == 1
