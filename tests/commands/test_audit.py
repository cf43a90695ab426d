"""What `audit` accepts, which torch it uses, and what it leaves untouched."""

import os
import struct
import zipfile

import pytest

import kernelgate
from workshop import MACHINE, ROOT, TORCH

SM90 = "--target=sm90"
USES_TORCH = "namespace at { int gone(); } int f() { return at::gone(); }"


@pytest.mark.compiles
def test_wheel_folder_and_library_agree(shop):
    library = shop.nvcc()
    wheel = shop.wheel({"tiny/_C.so": library}, tag=f"py3-none-manylinux_2_34_{MACHINE}")
    zipfile.ZipFile(wheel).extractall(site := shop.new_folder("site é"))
    shop.write(site / "tiny-1.0.dist-info/RECORD", "tiny/_C.so,,\n")
    runs = [shop.kernelgate("audit", path, SM90) for path in (wheel, site, site / "tiny", library)]
    assert {run.report.cell("sm90", "images").summary for run in runs} == {"1 kernel: 1 native"}
    assert [run.report.origin.subject for run in runs] == ["tiny 1.0"] * 3 + ["lib.so"]


@pytest.mark.compiles
def test_runs_nothing_and_writes_only_its_output_with_no_torch_or_toolkit(shop):
    marker = shop.folder / "ran"
    hook = f'#include <cstdio>\n__attribute__((constructor)) void f() {{ fopen("{marker}", "w"); }}'
    files = {
        "tiny/_C.so": shop.cxx(hook, torch=True),
        "tiny/k.so": shop.nvcc(),
        "tiny/__init__.py": f"open('{marker}', 'w')",
    }
    wheel, (python, _) = shop.wheel(files), shop.environment_without("torch", "nvidia", "cuda")
    home, cache = shop.new_folder("home"), shop.new_folder("cache")
    env = {
        "PYTHONPATH": ROOT / "harness",
        "PATH": "",
        "HOME": home,
        "TMPDIR": home,
        "KERNELGATE_CACHE": cache,
    }
    before = set(shop.folder.iterdir())
    run = shop.kernelgate("audit", wheel, SM90, env=env, program=[python, "-m", "kernelgate"])
    assert (
        "no torch is installed"
        in run.only("sm90", "symbols", "torch-not-checked", "warning").message
    )
    assert (run.code, run.row("images")) == (0, ["pass"])
    assert set(shop.folder.iterdir()) - before == {run.out}
    assert [file for folder in (home, cache) for file in folder.rglob("*") if file.is_file()] == []


@pytest.mark.compiles
def test_installed_torch_is_used_only_if_the_wheel_accepts_it(shop):
    files = {"tiny/_C.so": shop.cxx(USES_TORCH, torch=True)}
    fits = shop.kernelgate("audit", shop.wheel(files, ["torch>=2"]), SM90)
    assert fits.only("sm90", "symbols", "undefined-symbol").subject == "at::gone()"
    pinned = shop.wheel(files, ["torch==2.1.0"])
    misfit = shop.kernelgate("audit", pinned, SM90)
    assert (
        "asks for torch==2.1.0"
        in misfit.only("sm90", "symbols", "torch-not-checked", "warning").message
    )
    assert misfit.code == 0
    assert shop.kernelgate("audit", pinned, SM90, "--torch", TORCH.folder).code == 1


@pytest.mark.compiles
def test_torch_as_a_wheel(shop):
    """A small part of the real torch, packed as it ships."""
    parts = {f"torch/{name}": TORCH.folder / name for name in ("version.py", "lib/libc10.so")}
    torch = shop.wheel(parts)
    links = [f"-L{TORCH.folder}/lib", "-lc10"]
    real = 'extern "C" void _ZN3c108demangleB5cxx11EPKc(); auto p = _ZN3c108demangleB5cxx11EPKc;'
    shop.kernelgate("audit", shop.cxx(real, *links), SM90, "--torch", torch).assert_clean()
    assert (
        shop.kernelgate("audit", shop.cxx(real + USES_TORCH, *links), SM90, "--torch", torch).code
        == 1
    )


@pytest.mark.compiles
def test_a_dropped_function_is_found_with_no_fitting_torch(shop):
    library = shop.cxx(
        USES_TORCH + "namespace at { class Tensor; } void gemm(at::Tensor&); auto p = gemm;",
        torch=True,
    )
    run = shop.kernelgate("audit", shop.wheel({"tiny/_C.so": library}, ["torch==2.1.0"]), SM90)
    assert [f.subject for f in run.findings("sm90", "symbols", "error")] == ["gemm(at::Tensor&)"]


@pytest.mark.compiles
def test_another_cpus_wheel_is_read_without_this_machines_libraries(shop):
    library = shop.nvcc()
    data = bytearray(library.read_bytes())
    struct.pack_into("<H", data, 18, 183 if data[18] == 62 else 62)
    library.write_bytes(data)
    run = shop.kernelgate("audit", shop.wheel({"tiny/_C.so": library}), SM90)
    run.assert_clean()
    assert run.row("images") == ["pass"]


@pytest.mark.compiles
def test_allowance_from_a_matrix_file_and_a_stale_one(shop):
    allow = '[[allow]]\ncode = "no-image"\nsubject = "{}"\nreason = "Hopper only"\n'
    matrix = shop.write("m.toml", allow.format("*kernel(*") + allow.format("*flash*"))
    run = shop.kernelgate("audit", shop.nvcc(), "--matrix", matrix)
    run.assert_clean()
    assert "no new failure" in run.stdout
    assert [(f.code, f.subject) for f in run.report.findings] == [("stale-allowance", "*flash*")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.whl"], "does not exist"),
        (["notes.txt"], "neither a wheel nor a library"),
        (["empty"], "has no extension"),
        (["notes.txt", "--glibc=new"], "Write it as 2.28"),
        (["notes.txt", "--driver=12.4"], "Write it as 535"),
        (["notes.txt", "--torch=empty"], "is not torch"),
        (["notes.txt", "--baseline=notes.txt"], "not valid JSON"),
        (["pipe"], "does not exist"),
    ],
)
def test_bad_input(shop, arguments, words):
    shop.write("notes.txt", "hello")
    (shop.folder / "empty").mkdir()
    os.mkfifo(shop.folder / "pipe")
    shop.kernelgate("audit", *arguments).assert_refused(2, words)


@pytest.mark.compiles
def test_damage_is_refused_at_every_layer(shop):
    library = shop.nvcc()
    whole = library.read_bytes()
    wheel = shop.wheel({"tiny/_C.so": library})
    wheel.write_bytes(wheel.read_bytes()[:-100])
    shop.kernelgate("audit", wheel).assert_refused(2, wheel.name, "corrupt or truncated")
    for damaged in (
        whole[: len(whole) // 2],
        whole.replace(b"\x50\xed\x55\xba", b"XXXX"),
        b"\0" + whole[1:],
        b"",
    ):
        library.write_bytes(damaged)
        run = shop.kernelgate("audit", shop.wheel({"tiny/_C.so": library, "tiny/ok.py": ""}))
        run.assert_refused(2, "tiny/_C.so in", "corrupt or truncated")


@pytest.mark.compiles
def test_one_name_or_path_stands_for_a_list_of_one(shop):
    wheel = shop.wheel({"tiny/_C.so": shop.nvcc()})
    assert kernelgate.audit(wheel, targets="sm90", out=shop.folder / "a").targets == ("sm90",)
    report = kernelgate.run(
        shop.folder, targets="sm90", checks="images", wheels=wheel, out=shop.folder / "b"
    )
    assert [(c.target, c.check) for c in report.cells if c.status == "pass"] == [("sm90", "images")]
