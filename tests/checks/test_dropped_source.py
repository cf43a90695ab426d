"""The fault that kernelgate is for: a binding names a function whose file an arch filter drops."""

import pytest

from workshop import edit

pytestmark = pytest.mark.compiles

REGISTRATION = '    impl("gemm", "CUDA", &gemm),\n'


@pytest.mark.parametrize("guarded", [pytest.param(False, marks=pytest.mark.slow), True])
def test_setuptools(shop, guarded):
    project = shop.project()
    edit(project / "csrc/gemm.cu", 'static int registered = impl("gemm", "CUDA", &gemm);', "")
    added = f"#if ENABLE_GEMM\n{REGISTRATION}#endif\n" if guarded else REGISTRATION
    edit(project / "csrc/bindings.cpp", "};", added + "};")
    edit(project / "setup.py", "cxx = []", 'cxx = ["-DENABLE_GEMM=1"]')
    asked = project, "--target=90,121"
    run = shop.both_ways(*asked) if guarded else shop.kernelgate("run", *asked)

    assert run.code == 1
    assert run.row("build") == ["pass", "pass"]
    assert run.row("symbols") == run.row("import") == ["pass", "fail"]
    assert run.row("ops") == ["pass", "blocked"]
    finding = run.only("sm121", "symbols", "undefined-symbol")
    assert finding.subject == "gemm(unsigned long*, unsigned long, unsigned long)"
    assert (finding.file, finding.line) == ("csrc/bindings.cpp", 8 if guarded else 7)
    assert "csrc/gemm.cu defines it, but was left out" in finding.message
    assert ("#if ENABLE_GEMM" in finding.message) == guarded
    assert "in the .cu" in finding.hint
    library, package = run.findings("sm121", "import")
    assert library.code == package.code == "import-error"
    assert library.items == package.items == ("tiny::fill",)


@pytest.mark.slow
def test_cmake_names_the_file_with_only_that_target_built(shop):
    project = shop.project("cmake")
    run = shop.both_ways(project, "--target=sm121")
    finding = run.only("sm121", "symbols", "undefined-symbol")
    assert finding.subject == "router_gemm(at::Tensor&)"
    assert (finding.library, finding.file, finding.line) == (
        "engine/_moe_C.so",
        "csrc/bindings.cpp",
        11,
    )
    assert "csrc/router_gemm.cu defines it" in finding.message
    assert run.only("sm121", "import", "import-error").items == ("engine::topk",)

    healthy = shop.kernelgate("run", project, "--target=sm90")
    healthy.assert_clean()
    ops = healthy.report.inventories[0].ops
    assert [(op.name, op.file) for op in ops] == [
        ("engine::router_gemm", "csrc/bindings.cpp"),
        ("engine::topk", "csrc/bindings.cpp"),
    ]
