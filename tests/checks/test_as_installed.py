"""A wheel is judged as pip would install it on another machine."""

import zipfile

import pytest

pytestmark = pytest.mark.compiles

HELPER = "int helper() { return 1; }"
CALLER = "int helper(); int call() { return helper(); }"
LOAD = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/_C.so')\n"


@pytest.fixture
def helper(shop):
    return shop.cxx(HELPER, name="libhelper.so")


def caller(shop, helper, *flags):
    return shop.cxx(CALLER, f"-L{helper.parent}", "-lhelper", *flags)


@pytest.mark.parametrize("way", ["RUNPATH", "RPATH", "NEEDED"])
def test_a_helper_that_was_left_in_the_build_tree(shop, helper, way):
    tags = f"-Wl,--{'dis' if way == 'RPATH' else 'en'}able-new-dtags,-rpath,{helper.parent}"
    library = shop.cxx(CALLER, helper) if way == "NEEDED" else caller(shop, helper, tags)
    run = shop.check_wheel({"tiny/_C.so": library}, "symbols,import")
    message = run.only("sm90", "symbols", "missing-library").message
    assert f"only by the absolute path {helper.parent}" in message
    assert run.row("import") == ["fail"]
    assert shop.kernelgate("audit", shop.wheel({"tiny/_C.so": library}), "--target=90").code == 1


@pytest.mark.parametrize(("origin", "status"), [("", "fail"), (":$ORIGIN/lib", "pass")])
def test_a_packaged_helper_must_be_found_in_the_wheel(shop, helper, origin, status):
    library = caller(shop, helper, f"-Wl,-rpath,{helper.parent}{origin}")
    files = {"tiny/_C.so": library, "tiny/lib/libhelper.so": helper, "tiny/__init__.py": LOAD}
    assert shop.check_wheel(files, "import").row("import") == [status]


def test_data_files_and_commands_are_where_pip_puts_them(shop, helper):
    reads = """
import subprocess, sys, sysconfig
for prefix in (sys.prefix, sysconfig.get_path("data")):
    assert open(f"{prefix}/share/tiny/table.txt").read() == "table"
assert os.path.exists(sysconfig.get_path("purelib") + "/torch")
assert [subprocess.check_output(name) for name in ("tiny-a", "tiny-b")] == [b"a\\n", b"b\\n"]
"""
    spawns = """
import multiprocessing
def main():
    child = multiprocessing.get_context("spawn").Process(target=print, args=["b"])
    child.start(), child.join()
    return child.exitcode
"""
    files = {
        "tiny/_C.so": caller(shop, helper, "-Wl,-rpath,$ORIGIN/../../.."),
        "tiny/__init__.py": LOAD + reads,
        "tiny_cli.py": spawns,
        "tiny-1.0.data/data/lib/libhelper.so": helper,
        "tiny-1.0.data/data/share/tiny/table.txt": "table",
        "tiny-1.0.data/scripts/tiny-a": "#!python\nprint('a')",
        "tiny-1.0.dist-info/entry_points.txt": "[console_scripts]\ntiny-b = tiny_cli:main",
    }
    shop.check_wheel(files, "symbols,import").assert_clean()
    del files["tiny-1.0.data/data/share/tiny/table.txt"]
    assert (
        "table.txt"
        in shop.check_wheel(files, "import").only("sm90", "import", "import-error").message
    )


def test_pth_files_count_and_a_local_requirement_may_change(shop):
    needed = shop.folder / "needed-1-py3-none-any.whl"

    def run(source):
        with zipfile.ZipFile(needed, "w") as wheel:
            wheel.writestr("needed.pth", "needed/packages\n")
            wheel.writestr("needed/packages/behind_pth.py", source)
            wheel.writestr(
                "needed-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: needed\nVersion: 1\n"
            )
            wheel.writestr(
                "needed-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
            )
            wheel.writestr("needed-1.dist-info/RECORD", "")
        files = {
            "tiny/_C.so": shop.cxx(HELPER),
            "tiny/__init__.py": "import behind_pth, own_behind_pth",
            "tiny.pth": "tiny/vendored\n",
            "tiny/vendored/own_behind_pth.py": "",
        }
        return shop.check_wheel(files, "import", requires=[f"needed @ {needed.as_uri()}"])

    run("").assert_clean()
    assert (
        "changed"
        in run("raise ValueError('changed')").only("sm90", "import", "import-error").message
    )
