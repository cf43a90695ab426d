"""What worked at a released commit still works. Its files in `stored/` are never written anew."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest

import interface
import kernelgate
from kernelgate import cli, results
from kernelgate.commands.report import merge
from kernelgate.config.matrix import load_matrix
from kernelgate.report.storage import to_json
from kernelgate.support.files import write_script
from kernelgate.verdict.baseline import compare
from workshop import KERNEL, ROOT, TORCH, contains, edit, with_quick_start

STORED = ROOT / "tests/stored"
RELEASES = ("558bb6e", "bc7754f")
# The changelog has the step for these.
REMOVED = "kernelgate.checks.accuracy."
# The command lines of the manuals, each after the exit code that it gave at its release.
LINES = [
    line.split(" ", 1)
    for release in RELEASES
    for line in (STORED / release / "commands.txt").read_text().splitlines()[1:]
]
REPORTS = [file for file in sorted(STORED.glob("*/*.json")) if file.stem != "interface"]


def interface_of(release):
    stored = json.loads((STORED / release / "interface.json").read_text())
    stored["names"] = [name for name in stored["names"] if not name.startswith(REMOVED)]
    del stored["constants"]
    return stored


@pytest.fixture(scope="module")
def today():
    return interface.describe(ROOT)


def lost(old, new, where=""):
    """What `old` has and `new` lacks. Only parameters that go by position have an order."""
    if isinstance(old, dict):
        return [x for key in old for x in lost(old[key], (new or {}).get(key), f"{where}/{key}")]
    if isinstance(old, list) and not where.endswith("positional"):
        return [f"{where}/{each}" for each in old if each not in (new or ())]
    return [] if old == (new[: len(old)] if isinstance(new, list) else new) else [where]


@pytest.mark.xdist_group("interface")
@pytest.mark.parametrize("release", RELEASES)
def test_every_public_name_keyword_flag_and_session_is_still_there(today, release):
    released = interface_of(release)
    for name in released["names"]:
        module, _, attribute = name.rpartition(".")
        assert getattr(importlib.import_module(module), attribute)
    for name in ("__main__", "install", "pytest_plugin", "probes.replay"):
        assert importlib.util.find_spec(f"kernelgate.{name}")
    assert lost(released, today) == []
    for name, function in today["functions"].items():
        required = {key for key, default in function["keywords"].items() if default == "required"}
        assert required <= set(released["functions"].get(name, function)["keywords"]), name


def test_results_has_exactly_the_classes_that_a_report_holds():
    assert set(interface.held_by(kernelgate.Report, {})) == set(results.__all__)


def test_a_loss_would_be_seen():
    released = interface_of(RELEASES[-1])
    now = json.loads(json.dumps(released).replace('"--fast"', '"--quick"').replace('"path"', '"p"'))
    assert {"/flags/run/--fast", "/functions/kernelgate.run/positional"} <= set(lost(released, now))


@pytest.mark.parametrize("stored", REPORTS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_stored_report_opens_whole_and_gives_every_format(stored, tmp_path):
    report = kernelgate.read_report(stored)
    assert contains(json.loads(to_json(report)), json.loads(stored.read_text()))
    # The report of a single column lacks the other targets' cells, which fails.
    is_whole = set(report.policy.targets) <= {cell.target for cell in report.cells}
    expected = report.exit_code if is_whole else 1
    assert cli.main(["report", str(stored), f"--out={tmp_path}"]) == expected
    assert {"report.html", "report.md", "junit.xml"} <= {each.name for each in tmp_path.iterdir()}


def test_stored_findings_coverage_and_scores_are_read_as_they_were_written():
    fault = kernelgate.read_report(STORED / "bc7754f/fault.json")
    cell = fault.cell("sm100", "launch")
    (overrun,) = (each for each in cell.findings if each.code == "illegal-address")
    assert [each.text for each in overrun.excerpts] == ["x[threadIdx.x] = threadIdx.x;"]
    assert (fault.exit_code, cell.status) == (1, "fail")
    kernels = kernelgate.read_report(STORED / "bc7754f/kernels.json")
    assert kernels.cell("sm121", "launch").coverage.files
    assert kernels.cell("sm121", "accuracy").variants
    assert kernels.exit_code == 0


@pytest.mark.parametrize("release", RELEASES)
def test_stored_parts_merge_as_they_did_and_equal_their_baseline(tmp_path, release):
    parts = [tmp_path / name for name in ("sm90", "sm121")]
    for part in parts:
        part.mkdir()
        shutil.copy(STORED / release / f"{part.name}.json", part / "report.json")
    stored = STORED / release / "merged.json"
    merged = merge(parts, tmp_path / "merged")
    assert contains(json.loads(to_json(merged)), json.loads(stored.read_text()))
    assert compare(merged, kernelgate.read_report(stored), "then").comparison.changes == ()


@pytest.mark.parametrize("release", RELEASES)
def test_stored_matrix_files_open_whole(shop, release):
    shop.project(ROOT / "kernels", "kernels")
    for name in ("default", "nightly", "init"):
        shop.write(f"matrices/{name}.toml", (STORED / release / f"{name}.toml").read_text())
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


def test_a_stored_matrix_file_for_an_engine_opens_whole(shop):
    matrix = load_matrix(shop.write("kernelgate.toml", (STORED / "bc7754f/vllm.toml").read_text()))
    assert [each.name for each in matrix.scenarios] == ["default", "attention", "moe", "tensor parallel"]  # fmt: skip
    assert (matrix.launch.timeout, matrix.accuracy.backend) == (86400, "vllm")


@pytest.mark.compiles
def test_stored_reports_serve_as_baselines(shop):
    project = shop.project()
    baselines = [f"--baseline={STORED / release / 'merged.json'}" for release in RELEASES]
    for against in baselines:
        shop.kernelgate("run", project, "--target=90,121", "--check=ops", against).assert_clean()
    edit(project / "setup.py", '"9.0" in archs', '"9.0a" in archs')
    for against in baselines:
        run = shop.kernelgate("run", project, "--target=90", "--check=build", against)
        assert run.only("sm90", "build", "source-dropped").subject == "csrc/gemm.cu"


@pytest.mark.compiles
@pytest.mark.parametrize("release", RELEASES)
def test_stored_audits_serve_as_baselines(shop, release):
    def audit(*images):
        wheel = shop.wheel({"tiny/_C.so": shop.nvcc(images=images)})
        return shop.kernelgate("audit", wheel, f"--baseline={STORED / release / 'audit.json'}")

    audit("sm_90", "sm_100", "sm_120").assert_clean()
    assert audit("sm_90", "sm_100").row("images") == ["pass", "pass", "fail"]


def test_the_stored_command_lines_use_every_flag():
    for command, flags in interface_of(RELEASES[-1])["flags"].items():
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
            line,
            shell=True,
            cwd=shop.folder,
            env=with_quick_start(env),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (int(code), False), (line, done)
