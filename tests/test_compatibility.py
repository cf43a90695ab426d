"""What worked at a released commit still works. Its files in `stored/` are never written anew."""

import importlib
import json
import os
import subprocess
import sys

import pytest

import interface
import kernelgate
from kernelgate import results
from kernelgate.commands.report import merge
from kernelgate.config.matrix import load_matrix
from kernelgate.report.storage import to_json
from kernelgate.support.files import write_script
from kernelgate.verdict.baseline import compare
from workshop import KERNEL, ROOT, TORCH, contains, edit

STORED = ROOT / "tests/stored/558bb6e"
RELEASED = json.loads((STORED / "interface.json").read_text())
PARTS = [STORED / f"{name}.json" for name in ("sm90", "sm121")]
LINES = [line.split(" ", 1) for line in (STORED / "commands.txt").read_text().splitlines()[1:]]


def lost(old, new, where=""):
    """What `old` has and `new` lacks. Only parameters that go by position have an order."""
    if isinstance(old, dict):
        return [x for key in old for x in lost(old[key], (new or {}).get(key), f"{where}/{key}")]
    if isinstance(old, list) and not where.endswith("positional"):
        return [f"{where}/{each}" for each in old if each not in (new or ())]
    return [] if old == (new[: len(old)] if isinstance(new, list) else new) else [where]


def test_every_public_name_keyword_flag_and_session_is_still_there():
    for name in RELEASED["names"]:
        module, _, attribute = name.rpartition(".")
        assert getattr(importlib.import_module(module), attribute)
    assert set(RELEASED["classes"]) <= set(results.__all__)
    for name in ("__main__", "install", "pytest_plugin", "probes.replay"):
        assert importlib.util.find_spec(f"kernelgate.{name}")
    now = interface.describe(ROOT)
    assert lost(RELEASED, now) == []
    for name, function in now["functions"].items():
        required = {key for key, default in function["keywords"].items() if default == "required"}
        assert required <= set(RELEASED["functions"].get(name, function)["keywords"]), name


def test_a_loss_would_be_seen():
    now = json.loads(json.dumps(RELEASED).replace('"--fast"', '"--quick"').replace('"path"', '"p"'))
    assert {"/flags/run/--fast", "/functions/kernelgate.run/positional"} <= set(lost(RELEASED, now))


@pytest.mark.parametrize("name", ["sm90", "sm121", "audit", "baseline"])
def test_a_stored_report_opens_whole(name):
    stored = STORED / f"{name}.json"
    again = json.loads(to_json(kernelgate.read_report(stored)))
    assert contains(again, json.loads(stored.read_text()))


def test_stored_parts_merge_as_they_did_and_equal_their_baseline(tmp_path):
    parts = [tmp_path / each.stem for each in PARTS]
    for stored, part in zip(PARTS, parts, strict=True):
        part.mkdir()
        (part / "report.json").write_bytes(stored.read_bytes())
    merged, then = merge(parts, tmp_path / "merged"), kernelgate.read_report(STORED / "merged.json")
    assert contains(json.loads(to_json(merged)), json.loads((STORED / "merged.json").read_text()))
    assert compare(merged, then, "then").comparison.changes == ()


def test_stored_matrix_files_open_whole(shop):
    shop.project(ROOT / "kernels", "kernels")
    for name in ("default", "nightly", "init"):
        shop.write(f"matrices/{name}.toml", (STORED / f"{name}.toml").read_text())
    default, nightly, made = (
        load_matrix(shop.folder / f"matrices/{name}.toml")
        for name in ("default", "nightly", "init")
    )
    assert [list(map(str, each.targets)) for each in (default, nightly, made)] == [["sm90", "sm100", "sm121"]] * 3  # fmt: skip
    assert all(
        [default.launch, default.scenarios, default.platforms, default.accuracy, default.allow]
    )
    assert nightly.allow == default.allow
    assert [(each.name, each.limit) for each in nightly.accuracy.variants] == [
        ("dense", 8),
        ("moe", 4),
    ]


@pytest.mark.compiles
def test_stored_reports_serve_as_baselines(shop):
    project, against = shop.project(), f"--baseline={STORED / 'merged.json'}"
    shop.kernelgate("run", project, "--target=90,121", "--check=ops", against).assert_clean()
    edit(project / "setup.py", '"9.0" in archs', '"9.0a" in archs')
    run = shop.kernelgate("run", project, "--target=90", "--check=build", against)
    assert run.only("sm90", "build", "source-dropped").subject == "csrc/gemm.cu"

    def audit(*images):
        wheel = shop.wheel({"tiny/_C.so": shop.nvcc(images=images)})
        return shop.kernelgate("audit", wheel, f"--baseline={STORED / 'audit.json'}")

    audit("sm_90", "sm_100", "sm_120").assert_clean()
    assert audit("sm_90", "sm_100").row("images") == ["pass", "pass", "fail"]


def test_the_stored_command_lines_use_every_flag():
    for command, flags in RELEASED["flags"].items():
        words = {w for _, line in LINES if line.split()[1] == command for w in line.split()}
        assert {command, *flags} - words == set()


@pytest.mark.compiles
@pytest.mark.slow
def test_every_command_line_gives_its_exit_code(shop):
    """`python -m kernelgate.probes.replay` needs a model: checks/accuracy runs it."""
    shop.project(name="my-project")
    library = shop.nvcc(images=("sm_90", "sm_100", "sm_120"))
    wheel = shop.wheel({"tiny/_C.so": library})
    for name in (f"dist/{wheel.name}", "hopper.whl", "blackwell.whl", "old.whl", "new.whl"):
        shop.write(name, "").write_bytes(wheel.read_bytes())
    shop.write("site-packages/engine/_C.so", "").write_bytes(library.read_bytes())
    main = "int main() { int* p; cudaMalloc(&p, 4); kernel<<<1, 1>>>(p); }"
    (shop.folder / "program").symlink_to(shop.program(KERNEL + main, ["compute_90a"]))
    shop.write("test_program.py", "import os\ndef test_it(): assert not os.system('./program')")
    shop.write("more.toml", 'targets = "sm90"\n[[environment]]\nname = "here"\n'
               '[[scenario]]\nname = "plain"\nload = "os:getcwd"\ninfer = "os:stat"')  # fmt: skip
    for name, module in (("kernelgate", "-m kernelgate"), ("pytest", "-m pytest"), ("python", "")):
        write_script(shop.write(f"bin/{name}", ""), f'exec "{sys.executable}" {module} "$@"')
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST", "GITHUB"))} | {
        "PATH": f"{shop.folder}/bin:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "harness"),
        "TORCH": str(TORCH.folder),
        "CUDA_VISIBLE_DEVICES": "",
    }
    for code, line in LINES:
        done = subprocess.run(
            line, shell=True, cwd=shop.folder, env=env, capture_output=True, text=True
        )
        assert (done.returncode, "Traceback" in done.stderr) == (int(code), False), (line, done)
