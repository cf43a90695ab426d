"""--verbose says why, and --dump-kernels shows what the emulator was given and what it made."""

import logging
import os
import re
import subprocess
import sys

import pytest

import generated
from caches import never_compiled
from kernelgate.support import cache, diagnostics
from kernelgate.support.files import cache_dir, digest
from workshop import ROOT

PROGRAM = """
namespace ops {
template <int N> __global__ void fill(int* x) { x[threadIdx.x] = N; }
}
int main() {
  int* x;
  cudaMalloc(&x, 32 * sizeof(int));
  ops::fill<1><<<1, 32>>>(x);
  ops::fill<2><<<1, 32>>>(x);
  return cudaDeviceSynchronize();
}
"""


def test_a_name_is_one_plain_line_and_nothing_is_said_unasked(capsys):
    log = logging.getLogger("kernelgate.virtual.host.sources")
    for verbose in (False, True, False):
        with diagnostics.enabled(verbose, None):
            log.warning("%s", "k<[bold]>\n::error::x ##[group] \x1b[31m")
    said = capsys.readouterr()
    assert said.out == ""
    assert re.fullmatch(r"kernelgate \[[\d.]+ s\] (.*)\n", said.err)[1] == (
        "k<[bold]> ::error::x ## [group]  [31m"
    )


def test_the_log_says_why_a_folder_is_made(shop, monkeypatch, caplog):
    monkeypatch.setenv("KERNELGATE_CACHE", str(shop.folder))
    caplog.set_level(logging.DEBUG, "kernelgate")

    def get(**inputs):
        caplog.clear()
        folder = cache_dir("stubs") / digest(inputs)
        cache.kept_folder(folder, lambda into: (into / "a").write_text("whole"), "it", inputs)
        return folder, caplog.messages[0]

    assert get(flags=1, source=1)[1] == "it is made, since no earlier one is recorded"
    assert get(flags=1, source=2)[1] == "it is made, since source changed"
    folder, said = get(flags=1, source=2)
    assert said == "it is taken from the cache"
    (folder / "a").write_text("holes")
    assert get(flags=1, source=2)[1] == "it is made, since its file a is damaged"


def test_the_log_names_a_changed_variable_and_never_its_value(shop, caplog):
    caplog.set_level(logging.DEBUG, "kernelgate")
    note = shop.folder / "note"
    cache.remember(note, cache.surroundings({"SAME": "1", "TOKEN": "old secret"}), True)
    assert not cache.recall(note, cache.surroundings({"SAME": "1", "TOKEN": "new secret"}), "it")
    assert caplog.messages == ["it is not reused: the variable TOKEN changed"]
    assert b"secret" not in note.read_bytes()


@pytest.mark.compiles
def test_a_build_says_what_changed_and_what_was_compiled(shop):
    project = generated.make(shop)
    assert "kernelgate [" not in generated.run(shop, project).stderr
    shop.write("p/own.h", f"#define OWN 1\n#define CALLS 0 * {never_compiled()}")
    said = generated.run(shop, project, "--verbose").stderr
    assert "the build for sm90 is not reused: own.h changed" in said
    assert re.search(r"sm90: main\.cu was compiled in [\d.]+ s: own\.h changed", said), said
    assert "sm90: generated/a.cu is taken from the cache" in said


@pytest.mark.compiles
def test_kernels_are_explained_and_dumped_also_from_the_cache(shop):
    program = shop.program(PROGRAM, ["compute_80"])
    assert "kernelgate [" not in shop.execute("sm90", program).stderr
    options = "--target=sm90", "--verbose", "--dump-kernels=my dump"
    run = shop.kernelgate("exec", *options, "--", program)
    run.assert_clean()
    assert re.search(r"ops::fill<1>.*sm90 gets the compute_80 image.*no cubin runs", run.stderr)
    assert re.search("The PTX for the compute_80 image in .* is that image itself", run.stderr)
    assert len(re.findall(r"the kernel \w+fill.* is taken from the cache", run.stderr)) == 2
    dump = shop.folder / "my dump"
    ptx = [file.read_text() for file in dump.glob("ops_fill.compute_80.*.ptx")]
    llvm = [file.read_text() for file in dump.glob("ops_fill.compute_80.*.32x1x1.ll")]
    assert [".entry _ZN3ops4fill" in text for text in ptx] == [True, True]
    assert ["@kernelgate_program" in text for text in set(llvm)] == [True, True]


@pytest.mark.compiles
def test_pytest_has_both_options(shop):
    program = shop.program(PROGRAM, ["compute_80"])
    shop.write("test_it.py", f"import os\ndef test_it():\n    assert not os.system('{program}')")
    options = "--kernelgate-target=sm90", "--kernelgate-verbose", "--kernelgate-dump-kernels=dump"
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "kernelgate.pytest_plugin", *options],
        cwd=shop.folder,
        env=env | {"PYTHONPATH": str(ROOT / "harness"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("gets the compute_80 image")) == (0, 2), done.stdout
    assert sorted(file.suffix for file in shop.folder.glob("dump/*")) == [".ll"] * 2 + [".ptx"] * 2


def test_a_dump_folder_that_cannot_be_made_is_refused(shop):
    shop.write("taken", "")
    run = shop.kernelgate("exec", "--target=sm90", "--dump-kernels=taken", "--", "true")
    run.assert_refused(2, "taken", "Name another folder")
