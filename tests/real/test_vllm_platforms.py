"""vLLM 0.10.0, which asks each platform about a kv-cache dtype, with an out-of-tree platform."""

import os
import zipfile

import pytest

import vllm_inputs
from kernelgate.nox import requirements
from workshop import ROOT

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("vllm")]
VERSION = "0.10.0"
PLUGIN = ROOT / "matrices" / "vllm-platform"


def check(shop, downloads, name="", old="", new=""):
    """Checks the released wheel, with one of its files edited if `name` is given."""
    # A later transformers has a model type that this vLLM registers too.
    wanted = "torch==2.7.1", "transformers<4.54", *requirements()
    python, wheel = downloads.python("torch-2.7.1", *wanted), downloads.wheel("vllm", VERSION)
    if name:
        released, wheel = wheel, shop.folder / wheel.name
        with zipfile.ZipFile(released) as given, zipfile.ZipFile(wheel, "w") as edited:
            assert given.read(name).count(old.encode()) == 1
            for member in given.namelist():
                data = given.read(member)
                edited.writestr(
                    member, data.replace(old.encode(), new.encode()) if member == name else data
                )
    env = {
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": ROOT / "harness",
    }
    options = "--wheel", wheel, "--check=platforms"
    run = shop.kernelgate("run", PLUGIN, *options, env=env, program=[python, "-m", "kernelgate"])
    print(f"\n{sum(cell.seconds for cell in run.report.cells):.0f} s")
    return run


def test_the_release_asks_the_platform(shop, downloads):
    run = check(shop, downloads)
    assert (run.code, run.findings("sm90", "platforms")) == (0, []), run.stdout
    assert {v.name: v.summary for v in run.report.cell("sm90", "platforms").variants} == {
        "example: fp8": "says no, and is refused",
        "example: fp8_inc": "says yes, and runs",
    }


def test_a_core_with_its_own_list_of_platforms_refuses_the_claim(shop, downloads):
    asking = "current_platform.is_kv_cache_dtype_supported(\n                self.kv_cache_dtype)"
    listing = "current_platform.is_cuda() or current_platform.is_rocm()"
    run = check(shop, downloads, "vllm/engine/arg_utils.py", asking, listing)
    finding = run.only("sm90", "platforms", "claim-refused")
    assert (finding.subject, "--kv-cache-dtype" in finding.message) == ("example: fp8_inc", True)


def test_a_base_class_that_says_yes(shop, downloads):
    end = 'supported by the current platform.\n        """\n        return '
    start = f"kv_cache_dtype is {end}"
    run = check(shop, downloads, "vllm/platforms/interface.py", f"{start}False", f"{start}True")
    assert run.only("sm90", "platforms", "default-claims-support").items == ("fp8", "fp8_inc")


def test_the_newer_core_no_longer_asks(shop, downloads):
    old, new = (downloads.wheel("vllm", each) for each in (VERSION, vllm_inputs.VERSION))
    run = shop.kernelgate("audit", new, "--target=sm90", "--plugin", PLUGIN, "--baseline", old)
    findings = {each.subject: each for each in run.findings("sm90", "platforms")}
    assert "no longer asks" in findings["ExamplePlatform.is_kv_cache_dtype_supported"].message
