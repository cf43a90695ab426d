"""`[build.prebuilt]` adds files from a released wheel to what the build has made."""

import zipfile

import pytest

from kernelgate.config.matrix import load_matrix
from kernelgate.errors import InputError
from workshop import edit, wheel_of

BUILD = """
import sys, subprocess, zipfile
subprocess.run("nvcc -arch=sm_90 -shared -Xcompiler -fPIC -cudart shared own.cu -o own.so", shell=True, check=True)
with zipfile.ZipFile(sys.argv[1] + "/tiny-2-py3-none-any.whl", "w") as wheel:
    wheel.write("own.so", "tiny/own.so")
    wheel.writestr("tiny-2.dist-info/METADATA", "Name: tiny\\nVersion: 2\\n")
"""
MATRIX = """
[build]
command = "python build.py {out}"
prebuilt = { "tiny==1.0" = ["tiny/*.so"] }
"""


@pytest.mark.compiles
def test_a_released_library_is_checked_and_named_and_replaces_nothing_that_was_built(shop):
    library = shop.nvcc("__global__ void released() {}")
    wheel = shop.wheel({"tiny/own.so": library, "tiny/other.so": library})
    shop.write("p/own.cu", "__global__ void built() {}")
    shop.write("p/build.py", BUILD)
    matrix = shop.write("p/kernelgate.toml", MATRIX)

    def run():
        index = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheel.parent}
        return shop.kernelgate("run", matrix, "--target=sm90", "--check=images", env=index)

    done = run()
    done.assert_clean()
    assert {each.path: [k.name for k in each.kernels] for each in done.report.libraries} == {
        "tiny/other.so": ["_Z8releasedv"],
        "tiny/own.so": ["_Z5builtv"],
    }
    assert done.report.cell("sm90", "build").summary.endswith("; from tiny==1.0: other.so")
    (note,) = done.report.cell("sm90", "build").findings
    assert (note.code, note.items) == ("prebuilt", ("tiny/other.so",))
    assert "tiny/other.so" not in zipfile.ZipFile(wheel_of(done, "sm90")).namelist()

    edit(matrix, '"tiny==1.0" = ["tiny/*.so"]', f'"{wheel}" = ["tiny/absent.so"]')
    done = run()
    assert (done.code, "has no file tiny/absent.so" in done.stdout) == (3, True), done.stdout


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('"tiny>=1" = ["a"]', "or one release"),
        ('"--pre" = ["a"]', "or one release"),
        ('"absent.whl" = ["a"]', "does not exist"),
        ('"tiny==1" = []', "should list the files"),
    ],
)
def test_a_wrong_entry_is_refused(shop, entry, said):
    with pytest.raises(InputError, match=said):
        load_matrix(shop.write("m.toml", f"[build.prebuilt]\n{entry}"))
