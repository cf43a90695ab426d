"""A command's venv has the wheel first, then the overlays, and then the parent environment."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from kernelgate.builder.pyenv.venvs import Venv, in_venv, pythonpath_of
from kernelgate.errors import CannotCheckError
from workshop import ROOT, TORCH

MAKE = """
import os, subprocess, sys
from pathlib import Path
from kernelgate.builder.pyenv.venvs import Venv, pythonpath_of
made = Venv(Path("made").absolute(), (Path("wheel").absolute(),), pythonpath_of(os.environ))
made.create()
sys.exit(subprocess.run(sys.argv[1:], env=made.activated(os.environ)).returncode)
"""


def activated(shop, *ahead, name="venv", **variables):
    env = os.environ | variables
    made = Venv(shop.folder / name, tuple(shop.folder / each for each in ahead), pythonpath_of(env))
    made.create()
    return made.activated(env)


def output(env, *command):
    return subprocess.check_output(command, env=env, text=True).strip()


def test_the_wheel_comes_before_an_overlay_and_both_before_pythonpath(shop):
    places = {"wheel": "a", "wheel/behind": "ab", "overlay": "abc", "sources": "abcd"}
    for place, modules in places.items():
        for module in modules:
            shop.write(f"{place}/{module}.py", f"place = {place!r}")
    shop.write("wheel/own.pth", "behind")
    env = activated(shop, "wheel", "overlay", PYTHONPATH=str(shop.folder / "sources"))
    code = "import a, b, c, d; print(a.place, b.place, c.place, d.place)"
    assert output(env, "python", "-c", code).split() == list(places)
    assert (
        output(env, "env", "PYTHONPATH=", "python", "-c", "import c; print(c.place)") == "overlay"
    )


@pytest.mark.parametrize("name", ["venv", "mon dépôt/venv", "long" * 40])
def test_a_script_of_the_parent_or_of_an_overlay_runs_with_the_wheel(shop, name):
    shop.write("wheel/tiny.py", "print('the wheel')")
    starts = {
        "plain": f"#!{sys.executable} -s",
        "quoted": f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''",
    }
    for script, start in starts.items():
        shop.write(f"overlay/bin/{script}", f"{start}\nimport tiny").chmod(0o755)
    env = activated(shop, "wheel", "overlay", name=name)
    assert [output(env, "sh", "-c", script) for script in starts] == ["the wheel"] * 2
    if name == "venv":
        assert "the wheel" in output(env, "pytest", "-p", "tiny", "-s", "--version", "--version")


def test_the_parents_pth_files_count_once_and_its_copy_of_the_package_loses(shop):
    venv.create(shop.folder / "parent", symlinks=True)
    site = f"parent/lib/python{sysconfig.get_python_version()}/site-packages"
    counts = "import sys; sys.reads = getattr(sys, 'reads', 0) + 1"
    shop.write(f"{site}/editable.pth", f"{shop.folder}/checkout\n{counts}")
    shop.write(f"{site}/installed.pth", sysconfig.get_path("purelib"))
    shop.write("checkout/editable.py", "")
    for place in (site, "wheel"):
        shop.write(f"{place}/tiny.py", f"place = {place!r}")
    python = shop.folder / "parent/bin/python"
    lines = f"#!{python}\nimport editable, sys, tiny\nprint(tiny.place, sys.reads)"
    shop.write("parent/bin/serve", lines).chmod(0o755)
    env = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    said = subprocess.check_output([python, "-c", MAKE, "serve"], cwd=shop.folder, env=env)
    assert said == b"wheel 1\n"


def test_the_prefix_has_the_parents_headers_and_data_behind_the_wheels(shop, monkeypatch):
    for name in ("include/mkl.h", "lib/libmkl.so", "share/tiny/a.txt", "share/tiny/b.txt"):
        shop.write(f"parent/{name}", "parent")
    monkeypatch.setattr(sys, "prefix", str(shop.folder / "parent"))
    made = Venv(shop.folder / "venv", (), ())
    made.create({made.folder / "share/tiny/a.txt": shop.write("a.txt", "wheel")})
    names = "include/mkl.h", "lib/libmkl.so", "share/tiny/b.txt", "share/tiny/a.txt"
    assert [(made.folder / name).read_text() for name in names] == ["parent"] * 3 + ["wheel"]
    assert (shop.folder / "parent/share/tiny/a.txt").read_text() == "parent"


def test_torch_is_in_site_packages_and_is_imported_from_its_own_folder(shop):
    code = """
import importlib.util, os, sysconfig
print(os.path.realpath(sysconfig.get_path("purelib") + "/torch"))
print(os.path.dirname(importlib.util.find_spec("torch").origin))
"""
    by_path, imported = map(Path, output(activated(shop), "python", "-c", code).splitlines())
    assert (by_path, imported) == (TORCH.folder.resolve(), TORCH.folder)


def test_a_command_that_names_the_parents_python_gets_the_venvs(shop):
    env, own = activated(shop), str(shop.folder / "venv/bin/python")
    ours = shop.write("ours", f"#!{sys.executable}\n")
    other = shop.write("other", "#!/elsewhere/bin/python3\n")
    assert in_venv([sys.executable, "a.py"], Path(sys.executable), env) == [own, "a.py"]
    assert in_venv(["./ours", "-x"], ours, env) == [own, str(ours), "-x"]
    assert in_venv(["./other", "-x"], other, env) == ["./other", "-x"]


def test_a_link_is_never_made_inside_a_package_of_the_parent(shop):
    made, package = Venv(shop.folder / "venv", (), ()), shop.new_folder("package")
    made.create()
    made.link({made.site_packages / "package": package})
    made.link({made.site_packages / "package/data.txt": shop.write("data.txt", "")})
    assert list(package.iterdir()) == []


def test_a_colon_in_the_caches_path_is_named(shop):
    with pytest.raises(CannotCheckError, match=r"colon.*KERNELGATE_CACHE"):
        activated(shop, name="a:b")


@pytest.mark.parametrize("installer", ["python -m pip", "uv pip"])
def test_an_installer_leaves_the_parents_packages_as_they_are(shop, installer):
    venv.create(shop.folder / "parent", symlinks=True)
    site = f"lib/python{sysconfig.get_python_version()}/site-packages"
    own = {name: shop.write(f"parent/{site}/nvidia/{name}", "own") for name in ("both", "old")}
    data = shop.write("parent/share/both", "own")
    (shop.folder / "wheel").mkdir()
    shop.write(f"parent/{site}/tools.pth", f"{sysconfig.get_path('purelib')}\n{ROOT / 'harness'}")
    files = {"nvidia/both": "new", "tiny-1.0.data/data/share/both": "new"}
    wheel = shop.wheel(files | {"tiny-1.0.dist-info/RECORD": ""})
    script = f"{installer} install --no-index {wheel} && cat made/{site}/nvidia/* made/share/both"
    command = [shop.folder / "parent/bin/python", "-c", MAKE, "sh", "-c", script]
    env = os.environ | {"UV_NO_CACHE": "1", "UV_LINK_MODE": "copy"}
    env["PATH"] = f"{sysconfig.get_path('scripts')}:{env['PATH']}"
    shown = subprocess.check_output(command, cwd=shop.folder, env=env, text=True)
    assert [each.read_text() for each in (*own.values(), data)] == ["own"] * 3
    assert shown.endswith("newownnew")
