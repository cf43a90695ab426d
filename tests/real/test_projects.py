import pytest

pytestmark = pytest.mark.real
CHECKS = ("build", "symbols", "import", "ops")


def images(run):
    return [list(library.images) for library in run.report.libraries]


def test_causal_conv1d(shop, downloads):
    project = downloads.source("causal-conv1d", "1.7.0")
    run = shop.kernelgate("run", project, env={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"})
    run.assert_clean()
    assert [run.row(check) for check in CHECKS] == [["pass"] * 3] * 4
    # The project hard-codes nine archs.
    assert images(run) == [["sm_90"], ["sm_100"], ["sm_121"]]
    assert "causal_conv1d_cuda.causal_conv1d_fwd" in {
        op.name for op in run.report.inventories[2].ops
    }


def test_morphottention(shop, downloads):
    run = shop.kernelgate("run", downloads.source("morphottention", "0.2.1"))
    assert (run.code, [run.row(check) for check in CHECKS]) == (0, [["pass"] * 3] * 4)
    assert images(run) == [["sm_90"], ["sm_100"], ["sm_120"]]
    assert [op.name for op in run.report.inventories[2].ops] == [
        "morphottention::backward",
        "morphottention::forward",
    ]


def test_sdist_that_lacks_its_sources(shop, downloads):
    project = downloads.source("fast-hadamard-transform", "1.1.0")
    env = {"FAST_HADAMARD_TRANSFORM_FORCE_BUILD": "TRUE"}
    run = shop.kernelgate("run", project, "--target=sm90", env=env)
    assert "not among the project's files" in run.only("sm90", "build", "build-error").message


def test_vllm_wheel(shop, downloads):
    run = shop.kernelgate("run", "--wheel", downloads.wheel("vllm", "0.33.0"), "--no-deps")
    assert (run.code, [run.row(check) for check in CHECKS[1:]]) == (0, [["pass"] * 3] * 3)
    ops = {op.name for op in run.report.inventories[0].ops if op.kind == "op"}
    assert len(ops) >= 188
    assert {"_C::rms_norm", "_moe_C::topk_softmax"} <= ops
