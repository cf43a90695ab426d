"""vLLM's source package, through its own setup.py and CMake. `-s` shows the counts.

The cases share one copy and one cache, so the first takes some 20 minutes and the others a few.
"""

from collections import Counter

import pytest

import vllm_inputs
from vllm_inputs import gate
from workshop import edit

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm")]
CHECKS = ("build", "symbols", "import", "ops")


def errors(run, target):
    return [f for check in CHECKS for f in run.findings(target, check, "error")]


def failing(run):
    return [target for target in run.report.targets if errors(run, target)]


def test_unmodified_it_passes_and_names_what_was_left_out(shop, source):
    run = gate(shop, source)
    assert [run.row(check) for check in CHECKS] == [["pass"] * 3] * 4, run.stdout
    summary = run.report.cell("sm90", "build").summary
    assert all(name in summary for name in ("deepgemm.cmake", "vllm==0.33.0: _vllm_fa2_C"))


def test_a_binding_that_names_a_kernel_of_sm100_alone(shop, source):
    block = "STABLE_TORCH_LIBRARY_IMPL(_C, CompositeExplicitAutograd, ops) {\n"
    name = "sm100_cutlass_mla_get_workspace_size"
    declared = f"int64_t {name}(int64_t, int64_t, int64_t, int64_t);\n"
    bound = f'  ops.impl("{name}", TORCH_BOX(&{name}));\n'
    edit(source / "csrc/torch_bindings.cpp", block, declared + block + bound)
    edit(
        source / "csrc/attention/mla/sm100_cutlass_mla_kernel.cu",
        f'  m.impl("{name}", TORCH_BOX(&{name}));\n',
        "",
    )
    run = gate(shop, source)
    assert failing(run) == ["sm90", "sm121"], run.stdout
    for target in failing(run):
        (finding,) = run.findings(target, "symbols", "error")
        assert name in finding.message
        assert "sm100_cutlass_mla_kernel.cu" in finding.message


def test_an_moe_kernel_that_is_dropped_on_sm121_takes_topk_softmax_with_it(shop, source):
    marker = 'message(STATUS "Enabling MoE C_stable extension.")'
    filtered = """
        cuda_archs_loose_intersection(GROUPED_ARCHS "9.0;10.0f" "${CUDA_ARCHS}")
        if(NOT GROUPED_ARCHS)
          list(REMOVE_ITEM VLLM_MOE_EXT_SRC "csrc/moe/grouped_topk_kernels.cu")
        endif()
    """
    edit(source / "CMakeLists.txt", marker, filtered + marker)
    run = gate(shop, source)
    assert failing(run) == ["sm121"], run.stdout
    said = " ".join(" ".join([f.message, *f.items]) for f in errors(run, "sm121"))
    assert "grouped_topk_kernels.cu" in said
    assert "_moe_C::topk_softmax" in said


def test_a_header_that_is_missing_from_a_file_of_sm121_alone(shop, source):
    file = "csrc/quantization/w8a8/cutlass/scaled_mm_c3x_sm120.cu"
    edit(source / file, "c3x/scaled_mm_helper.hpp", "c3x/scaled_mm_helpers.hpp")
    run = gate(shop, source)
    assert failing(run) == ["sm121"], run.stdout
    (finding,) = errors(run, "sm121")
    assert (finding.file, "scaled_mm_helpers.hpp" in finding.message) == (file, True)


def test_an_op_with_no_tensor_that_is_registered_under_cuda(shop, source):
    file = source / "csrc/attention/mla/sm100_cutlass_mla_kernel.cu"
    edit(file, "(_C, CompositeExplicitAutograd, m)", "(_C, CUDA, m)")
    run = gate(shop, source)
    assert failing(run) == ["sm100"], run.stdout
    (finding,) = errors(run, "sm100")
    assert (finding.code, finding.subject) == (
        "op-unreachable",
        "_C::sm100_cutlass_mla_get_workspace_size",
    )


def kernel_tests(shop, source, *options, only=""):
    vllm_inputs.sample_tests(source, only)
    return gate(shop, source, "--check=launch", *options)


@pytest.mark.parametrize("target", ["sm90", "sm100", "sm121"])
def test_its_own_kernel_tests_pass_on_the_emulator(shop, source, target):
    run = kernel_tests(shop, source, f"--target={target}")
    counts = Counter(run.test_outcomes(target).values())
    print(f"\n{target}: {dict(counts)}; {run.report.cell(target, 'launch').summary}")
    assert (run.code, run.report.cell(target, "launch").evidence) == (0, "emulated"), run.stdout
    assert counts["PASSED"] > 80
    assert counts.keys() <= {"PASSED", "SKIPPED"}


def test_a_kernel_that_is_one_percent_wrong_on_sm121_fails_there_alone(shop, source):
    """test_act_and_mul cannot see it: by vLLM's default config, it compares torch with torch."""
    vllm_inputs.spoil_silu_on_sm121(source)
    run = kernel_tests(shop, source, only="test_silu_and_mul_with_clamp")
    assert run.row("launch") == ["pass", "pass", "fail"], run.stdout
    assert "Tensor-likes are not close" in run.only("sm121", "launch", "command-failed").message
