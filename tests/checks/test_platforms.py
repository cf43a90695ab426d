import pytest

CORE = """
class Platform:
    def supports(self, dtype): return {default}
class Cpu(Platform):
    def supports(self, dtype): return dtype == "fp8"
def smoke(platform, dtype):
    if not {allowed}:
        raise ValueError(f"{{dtype}} is not supported")
"""
PLUGINS = """
import os
from tiny import Platform
class Npu(Platform):
    def supports(self, dtype): return dtype == "fp8_inc"
    def warm_up(self): ...
def npu(): return "plugins.Npu"
def absent(): return None
def crashes(): os.abort()
def vendor(): import kg_vendor_sdk
"""
MATRIX = """
[platforms]
base = "tiny:Platform"
group = "tiny.platforms"
hook = "supports"
values = ["fp8", "fp8_inc"]
exercise = "tiny:smoke"
plugins = "plugin"
"""


def check(shop, *options, default=False, allowed="platform.supports(dtype)", plugins=("npu",)):
    entries = "".join(f'{name} = "plugins:{name}"\n' for name in plugins)
    shop.write("plugin/plugins.py", PLUGINS)
    shop.write(
        "plugin/pyproject.toml",
        f'[project]\nname = "plugins"\nversion = "1"\ndependencies = ["tiny"]\n[project.entry-points."tiny.platforms"]\n{entries}',
    )
    files = {
        "tiny/_C.so": shop.cxx(""),
        "tiny/__init__.py": CORE.format(default=default, allowed=allowed),
        "tiny-1.0.dist-info/entry_points.txt": "[tiny.platforms]\ncpu = tiny:Cpu",
    }
    return shop.check_wheel(files, "platforms", *options, matrix=MATRIX, env={"PIP_NO_INDEX": 1})


@pytest.mark.compiles
def test_a_core_that_asks_its_platforms_passes(shop):
    run = check(shop)
    run.assert_clean()
    assert (
        "| npu | says no, and is refused | says yes, and runs |"
        in (run.out / "report.md").read_text()
    )
    assert sorted(file.name for file in (shop.folder / "plugin").iterdir()) == [
        "plugins.py",
        "pyproject.toml",
    ]


@pytest.mark.compiles
def test_a_core_with_a_list_of_its_own_locks_the_plugin_out(shop):
    older = {"tiny/__init__.py": "class Platform:\n    def warm_up(self): ..."}
    baseline = shop.wheel(older | {"tiny/_C.so": shop.cxx("")})
    run = check(shop, f"--baseline={baseline}", allowed='dtype in ["fp8"]')
    refused, ignored, dropped = run.findings("sm90", "platforms")
    assert (dropped.subject, "no longer asks" in dropped.message) == ("Npu.warm_up", True)
    assert (refused.code, refused.severity, refused.subject) == (
        "claim-refused",
        "error",
        "npu: fp8_inc",
    )
    assert "ValueError: fp8_inc is not supported" in refused.message
    assert (ignored.code, ignored.severity, ignored.subject) == (
        "claim-ignored",
        "warning",
        "npu: fp8",
    )


@pytest.mark.compiles
def test_the_base_must_answer_no(shop):
    assert check(shop, default=True).only("sm90", "platforms", "default-claims-support").items == (
        "fp8",
        "fp8_inc",
    )


@pytest.mark.compiles
def test_one_broken_plugin_hides_no_other(shop):
    run = check(shop, plugins=("absent", "crashes", "npu", "vendor"))
    statuses = {v.name: v.status for v in run.report.cell("sm90", "platforms").variants}
    assert statuses == {"absent": "skipped", "crashes": "fail", "vendor": "error"} | {
        f"{name}: {value}": "pass" for name in ("cpu", "npu") for value in ("fp8", "fp8_inc")
    }


@pytest.mark.parametrize("absent", ["hook", "values", "base"])
def test_an_incomplete_table_is_refused(shop, absent):
    (shop.folder / "plugin").mkdir()
    text = "\n".join(line for line in MATRIX.splitlines() if not line.startswith(absent))
    shop.kernelgate("run", shop.write("m.toml", text)).assert_refused(2, f"platforms.{absent}")
