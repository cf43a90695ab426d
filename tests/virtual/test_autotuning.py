"""Each configuration of an autotuned kernel runs once, and is compared with the others."""

import re
import sys
from pathlib import Path

import pytest

from workshop import pytest_outcomes

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("autotuning")]

SUITE = Path(__file__).with_name("autotuned.py")
SCRIPT = """
    import sys, torch, triton, triton.language as tl

    by = [2, 2, int(sys.argv[1])]
    configs = [triton.Config({"BLOCK": 32 << at, "BY": each}) for at, each in enumerate(by)]

    @triton.autotune(configs, [], cache_results=True)
    @triton.jit
    def scale(out, x, BLOCK: tl.constexpr, BY: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at) * BY)

    def call(x):
        out = torch.empty_like(x)
        scale[lambda meta: (128 // meta["BLOCK"],)](out, x)
        return out

    def compiled(x):
        return call(x).sin().sum()

    x = torch.arange(128.0, device="cuda")
    if "compiled" in sys.argv:
        print(round(torch.compile(compiled, fullgraph=True)(x).item() - (x * 2).sin().sum().item()))
    else:
        print(call(x)[1].item(), call(x)[2].item())
"""


@pytest.fixture(scope="module")
def env(module_shop):
    names = "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
    return {name: module_shop.new_folder("cache") for name in names}


@pytest.fixture(scope="module")
def suite(module_shop, env):
    file = module_shop.write("test_autotuned.py", SUITE.read_text())
    return module_shop.execute("sm90", sys.executable, "-m", "pytest", "-v", file, env=env)


def test_exactly_the_tests_with_a_wrong_configuration_fail(suite):
    outcomes = pytest_outcomes(suite.stdout)
    assert len({name.partition("[")[0] for name in outcomes}) == SUITE.read_text().count("def test")
    expected = {name: "FAILED" if re.search(r"[-\[]1]", name) else "PASSED" for name in outcomes}
    assert outcomes == expected, suite.stdout


def test_each_fault_is_named_by_the_check_that_it_belongs_to(suite):
    found = {(each.code, each.subject) for each in suite.findings("sm90", "launch")}
    compared = "scale", "spoil", "softmax", "product", "through_descriptors", "through_a_table"
    # What an unwritten value spoils may differ too, and failed assertions have a finding of their own.
    found -= {("configs-disagree", "adds_to_nothing")}
    assert {each for each in found if not each[0].endswith("-failed")} == {
        *(("configs-disagree", kernel) for kernel in compared),
        ("illegal-address", "overruns"),
        ("uninitialised-read", "adds_to_nothing"),
        ("shared-memory", "too_large"),
    }


def test_each_configuration_is_tried_once_and_no_choice_is_stored(shop, env):
    healthy = shop.python("sm90", SCRIPT, 2, env=env)
    healthy.assert_clean()
    assert healthy.stdout == "2.0 4.0\n"
    assert [each["grid"][0] for each in healthy.launches] == [4, 2, 1, 4, 4, 4]
    assert not list(env["TRITON_CACHE_DIR"].rglob("*.autotune.json"))


def test_the_finding_names_both_configurations_and_the_worst_element(shop, env):
    run = shop.python("sm90", SCRIPT, 3, env=env)
    finding = run.only("sm90", "launch", "configs-disagree")
    assert (run.code, finding.file, finding.line) == (1, "script.py", 14)
    assert finding.message.startswith(
        "scale gives one result with (BLOCK=32, BY=2) and another with (BLOCK=128, BY=3): "
        "127 of 128 elements of `out` (float32[128]) differ, most at [127], which is 254 or 381."
    )


def test_a_kernel_that_was_not_run_is_not_compared(shop, env):
    run = shop.kernelgate(
        *("exec", "--target=sm90", "--no-emulate", "--", sys.executable),
        *(shop.write("script.py", re.sub(r"(?m)^    ", "", SCRIPT)), 3),
        env=env,
    )
    assert [each["ran"] for each in run.launches] == [False] * 5
    assert not run.findings("sm90", "launch", "error")


@pytest.mark.slow
def test_torch_compile_compares_a_kernel_of_the_projects_and_stores_no_choice(shop, env):
    healthy = shop.python("sm90", SCRIPT, 2, "compiled", env=env)
    healthy.assert_clean()
    assert healthy.stdout == "0\n"
    assert len(healthy.launches) == 5
    for _ in "cold", "warm":
        faulty = shop.python("sm90", SCRIPT, 3, "compiled", env=env)
        assert "BY=3" in faulty.only("sm90", "launch", "configs-disagree").message
    assert not list(env["TORCHINDUCTOR_CACHE_DIR"].rglob("*.best_config"))
