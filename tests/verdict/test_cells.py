"""Green means checked, and red means the project's fault: one test for each row of the truth table."""

import json
import shlex
import shutil
import sys
from xml.etree import ElementTree

import pytest

from kernelgate.commands.report import merge
from troubles import PYTEST, WAYS, Suite, allow, outcomes, standing
from workshop import ROOT

pytestmark = pytest.mark.compiles
RACE, UNRUN = allow("data-race", "races_0"), allow("not-emulated", "lacked_0")
RIGHT = "def test_right(): assert gpu.run_doubles(1) == 42\n"
READS_UNRUN = "def test_reads(): assert gpu.run_lacked_0(1) == 21\n"


@pytest.fixture
def suite(shop):
    return Suite(shop)


# What is accepted hides only itself.


@pytest.mark.parametrize("way", WAYS)
def test_an_allowed_fault_does_not_hide_a_failed_assertion_in_its_test(suite, way):
    healthy = suite.test("def test_it(): assert gpu.run_races_0(1) == 42", way=way, allow=RACE)
    assert (healthy.code, outcomes(healthy)) == (0, {"test_it": "passed"})
    wrong = suite.test("def test_it(): assert gpu.run_races_0(1) == 7", way=way, allow=RACE)
    assert wrong.code == 1
    assert wrong.only("sm90", "launch", "command-failed").tests == ("test_it.py::test_it",)


@pytest.mark.parametrize("ending", ["assert False", "os.abort()", "os._exit(0)", "sys.exit(1)"])
def test_a_fault_of_the_baseline_does_not_hide_how_its_test_ends(suite, ending):
    before = suite.test("def test_it(): gpu.run_races_0(1)")
    assert (before.code, standing(before)) == (1, ["data-race"])
    assert suite.test("def test_it(): gpu.run_races_0(1)", baseline=before).code == 0
    run = suite.test(f"def test_it(): gpu.run_races_0(1); {ending}", baseline=before)
    assert (run.code, standing(run)) == (1, ["command-failed"])
    assert "launch has a new failure" in run.stderr


@pytest.mark.parametrize("ending", ["sys.exit(1)", "os.abort()", "raise ValueError"])
def test_an_allowed_fault_does_not_hide_how_a_script_ends(suite, ending):
    source = f"gpu.run_races_0(1); {ending}"
    assert standing(suite.script(source)) == ["data-race"]
    run = suite.script(source, RACE)
    assert (run.code, standing(run)) == (1, ["command-failed"])


def test_a_failure_of_the_baseline_does_not_hide_another_kind(suite):
    before = suite.script("gpu.run_doubles(1); sys.exit(1)")
    assert suite.script("gpu.run_doubles(1); sys.exit(1)", baseline=before).code == 0
    assert suite.script("gpu.run_doubles(1); os.abort()", baseline=before).code == 1
    before = suite.test("def test_it(): assert gpu.run_doubles(1) == 7")
    assert suite.test("def test_it(): assert gpu.run_doubles(1) == 8", baseline=before).code == 0
    assert suite.test("def test_it(): gpu.run_doubles(1); os.abort()", baseline=before).code == 1


def test_a_fault_of_the_baseline_does_not_hide_one_at_another_line_of_its_kernel(shop):
    def run(body, *baseline):
        kernel = f"__global__ void kernel(int* in, int* out) {{\n{body}\n}}\n"
        main = "int main() { int *a, *b; cudaMalloc(&a, 8); cudaMalloc(&b, 8); kernel<<<1, 64>>>(a, b); }"
        source = f'#line 1 "{shop.write("kernel.cu", kernel)}"\n{kernel}{main}'
        program = shop.write("program", "")
        program.write_bytes(shop.program(source, ["compute_90"], "-lineinfo").read_bytes())
        program.chmod(0o755)
        return shop.kernelgate("exec", "--target=sm90", *baseline, "--", program)

    before = run("out[0] = threadIdx.x;")
    assert standing(before) == ["data-race"]
    assert run("\n\nout[0] = 2 * threadIdx.x;", "--baseline", before.out).code == 0
    assert run("out[0] = threadIdx.x;\nin[0] = threadIdx.x;", "--baseline", before.out).code == 1


def test_a_baseline_knows_a_fault_whose_library_lies_in_another_machines_cache(suite, tmp_path_factory):  # fmt: skip
    def run(name, baseline=None):
        library = shutil.copy(suite.library, tmp_path_factory.mktemp("cache") / name)
        return suite.script(f"ctypes.CDLL('{library}').run_races_0(1)", baseline=baseline)

    before = run("jit.so")
    assert [before.code, run("jit.so", before).code, run("other.so", before).code] == [1, 0, 1]


def test_the_error_that_an_allowed_refusal_raises_is_that_refusal(suite):
    source = """
        def test_it():
            if gpu.run_crowded_0(1) < 0: raise RuntimeError(%r)
    """
    refusal = allow("launch-limit", "crowded_0")
    run = suite.test(source % "CUDA error: invalid argument", allow=refusal)
    assert (run.code, "XFAIL" in run.stdout) == (0, True)
    assert suite.test(source % "something else", allow=refusal).code == 1


def test_pytest_goes_on_after_what_is_accepted_so_that_a_wrapper_does_too(suite):
    suite.write("def test_a(): gpu.run_races_0(1)\ndef test_b(): assert False\n" + RIGHT)
    accepted, command = RACE + allow("command-failed", "test_b"), shlex.join([*PYTEST, "-x"])
    run = suite.execute(["sh", "-c", f"{command} && echo went on"], accepted)
    assert (run.code, "went on" in run.stdout) == (0, True)
    assert outcomes(run) == {"test_a": "passed", "test_b": "failed", "test_right": "passed"}
    assert suite.execute(["sh", "-c", f"{command}; exit 1"], accepted).code == 1
    assert suite.execute(["sh", "-c", f"{command} || true"], RACE).code == 1


def test_the_tests_after_an_accepted_crash_are_not_judged(suite):
    source = "def test_a(): gpu.run_doubles(1); os.abort()\n" + RIGHT
    run = suite.test(source, allow=allow("command-failed", "test_a"))
    assert (run.code, outcomes(run)) == (3, {"test_a": "failed", "test_right": "not judged"})
    run = suite.test(source, "-p", "xdist", "-n", "1")
    assert (run.code, outcomes(run)) == (1, {"test_a": "failed", "test_right": "passed"})


# What was not run is no pass.


@pytest.mark.parametrize("way", WAYS)
def test_an_unrun_kernel_is_exit_3_until_it_is_accepted(suite, way):
    source = RIGHT + READS_UNRUN
    run = suite.test(source, way=way)
    assert (run.code, outcomes(run)) == (3, {"test_right": "passed", "test_reads": "not judged"})
    finding = run.only("sm90", "launch", "not-emulated", "warning")
    assert (finding.subject, finding.tests) == ("lacked_0", ("test_it.py::test_reads",))
    for accepted in ({"allow": UNRUN}, {"baseline": run}, {"emulate": False}):
        assert suite.test(source, way=way, **accepted).code == 0, accepted


@pytest.mark.parametrize(
    ("allowance", "code"),
    [
        (allow("not-judged", "test_reads"), 0),
        (allow("not-judged", "test_it.py::test_reads[1]"), 3),
        (allow("not-emulated", "test_it.py"), 0),
        (allow("not-emulated", "lacked_1"), 3),
        (allow("not-judged", "test_right"), 3),
        (allow("not-emulated"), 3),
    ],
)
def test_an_allowance_must_name_the_kernel_or_each_of_its_tests(suite, allowance, code):
    source = RIGHT + "@pytest.mark.parametrize('n', [1, 2])\ndef test_reads(n): gpu.run_lacked_0(1)"
    assert suite.test(source, allow=allowance).code == code


def test_an_accepted_kernel_accepts_no_other_and_no_crash(suite):
    assert suite.test("def test_it(): gpu.run_lacked_0(0)", allow=UNRUN).code == 0
    both = suite.test("def test_it(): gpu.run_lacked_0(1); gpu.run_lacked_1(0)", allow=UNRUN)
    assert (both.code, both.only("sm90", "launch", "not-emulated", "warning").subject) == (3, "lacked_1")  # fmt: skip
    assert suite.test("def test_it(): gpu.run_lacked_0(1); os.abort()", allow=UNRUN).code == 3
    assert suite.test("def test_it(): gpu.run_lacked_0(0); assert False", allow=UNRUN).code == 1


def test_an_accepted_test_takes_its_unmodelled_call_with_it(suite):
    source = RIGHT + "def test_texture(): assert not gpu.make_a_texture()\n"
    assert standing(suite.test(source)) == ["unmodelled-api"]
    accepted = allow("not-judged", "test_texture")
    assert suite.test(source, allow=accepted).code == 0
    assert suite.test(source + "gpu.make_a_texture()", allow=accepted).code == 3
    assert suite.test(source, allow=allow("unmodelled-api")).code == 3


def test_a_launch_over_the_budget_is_exit_3(shop):
    source = """__global__ void counts(unsigned* n) { for (unsigned i = 0; i < 1 << 22; i++) atomicAdd(n, i); }
        int main() { unsigned* n; cudaMalloc(&n, 4); cudaMemset(n, 0, 4); counts<<<1, 1>>>(n); }"""
    program = shop.program(source, ["compute_90"])
    shop.execute("sm90", program).assert_clean()
    run = shop.execute("sm90", program, env={"KERNELGATE_BUDGET": 0.0001})
    assert (run.code, standing(run)) == (3, ["not-emulated"])


@pytest.mark.parametrize("way", WAYS)
def test_a_launch_at_import_does_not_stand_for_skipped_tests(suite, way):
    source = "gpu.run_doubles(1)\n@pytest.mark.skip\n" + RIGHT
    run = suite.test(source, way=way)
    assert (run.code, standing(run)) == (3, ["nothing-launched"])
    assert suite.test(source + "def test_on_the_host(): pass", way=way).code == 3


def test_a_file_that_is_skipped_whole_is_no_failure_and_no_pass(suite):
    run = suite.test("gpu.run_doubles(1)\npytest.importorskip('kg_absent')\n" + RIGHT)
    assert (run.code, outcomes(run)) == (3, {"test_it.py": "skipped"})


@pytest.mark.parametrize(("gib", "code", "outcome"), [(0.5, 0, "passed"), (8, 3, "not judged"), (4096, 1, "failed")])  # fmt: skip
def test_memory_that_the_real_gpu_lacks_too_is_the_projects_fault(suite, gib, code, outcome):
    check = f"assert not gpu.allocate(ctypes.c_size_t({int(gib * 2**30)}))"
    suite.env["KERNELGATE_VIRTUAL_GIB"] = 1
    run = suite.test(f"{RIGHT}def test_large(): {check}")
    assert (run.code, outcomes(run)["test_large"]) == (code, outcome)
    assert suite.script(f"gpu.run_doubles(1); {check}").code == code


# Against a baseline.

TEN = "@pytest.mark.parametrize('n', range(%d))\ndef test_it(n):\n    %s\n    assert gpu.run_doubles(1) == 42\n"


def test_a_baseline_accepts_its_unrun_kernel_only_in_tests_that_it_did_not_pass(suite):
    before = suite.test(TEN % (10, "pass") + READS_UNRUN)
    run = suite.test(TEN % (10, "n and gpu.run_lacked_0(1)") + READS_UNRUN, baseline=before)
    assert (run.code, standing(run)) == (3, ["not-judged"])
    assert "judged tests: from 10 to 1; 9 lost" in run.stderr
    assert suite.test(TEN % (10, "pass") + READS_UNRUN, baseline=before).code == 0


def test_what_is_lost_since_the_baseline_is_never_no_change(suite):
    before = suite.test(TEN % (10, "pass"))
    assert "no change" in suite.test(TEN % (10, "pass"), baseline=before).stderr
    cases = [
        ({}, TEN % (10, "n and pytest.skip('not here')"), 3, "judged tests: from 10 to 1"),
        ({}, TEN % (1, "pass"), 0, "judged tests: from 10 to 1"),
        ({}, TEN % (10, "assert n"), 1, "status: launch from pass to fail"),
        ({}, TEN % (10, "gpu.run_lacked_0(0)"), 3, "evidence: launch from emulated to virtual"),
        ({"emulate": False}, TEN % (10, "pass"), 0, "evidence: launch from emulated to virtual"),
    ]
    for options, source, code, said in cases:
        run = suite.test(source, baseline=before, **options)
        assert (run.code, said in run.stderr, "no change" in run.stderr) == (code, True, False)


def test_a_scenario_may_pass_with_an_unrun_kernel_unless_its_kernels_ran_in_the_baseline(suite):
    def scenario(kernel, *options):
        suite.write(f"def load(): pass\ndef infer(_): gpu.run_{kernel}(0)", "engine.py")
        matrix = '[[scenario]]\nname = "plain"\nload = "engine:load"\ninfer = "engine:infer"'
        files = {"tiny/_C.so": suite.library}
        return suite.shop.check_wheel(files, "scenarios", *options, matrix=matrix, env=suite.env)

    runs = [before := scenario("doubles"), scenario("lacked_0")]
    runs.append(scenario("lacked_0", "--baseline", before.out))
    assert [(run.code, run.report.cell("sm90", "scenarios").evidence) for run in runs] == [
        (0, "emulated"),
        (0, "virtual"),
        (3, "virtual"),
    ]


def test_a_baseline_of_the_last_release_accepts_what_it_names(suite):
    """That release wrote it, for this very source."""
    source = RIGHT + READS_UNRUN + "def test_wrong(): assert gpu.run_doubles(1) == 7\n"
    stored = ["--baseline", ROOT / "tests/stored/bc7754f/launch.json"]

    def code(text):
        command = [*PYTEST, suite.write(text).name]
        return suite.shop.kernelgate("exec", "--target=sm90", *stored, "--", *command, env=suite.env).code  # fmt: skip

    assert [code(source), code(source.replace("42", "41")), code(source.replace("_0", "_1"))] == [0, 1, 3]  # fmt: skip


# What is not the project's fault.

SELF_CHECKING = """#include <cstdlib>
__global__ void doubles(int* x) { *x *= %d; }
int main(int, char** words) {
  int *x, value = 21;
  if (words[1]) cudaMallocManaged(&x, 4); else cudaMalloc(&x, 4);
  cudaMemcpy(x, &value, 4, cudaMemcpyDefault);
  doubles<<<1, 1>>>(x);
  cudaDeviceSynchronize();
  if (words[1]) value = *x; else cudaMemcpy(&value, x, 4, cudaMemcpyDefault);
  if (value != 42 && words[1]) abort();
  return value != 42;
}"""


@pytest.mark.parametrize("managed", [(), ("managed",)])
def test_a_program_that_checks_an_unrun_kernels_results_is_not_judged(shop, managed):
    def code(factor, image):
        return shop.execute("sm90", shop.program(SELF_CHECKING % factor, [image]), *managed).code

    assert [code(2, "compute_90"), code(3, "compute_90"), code(2, "sm_90")] == [0, 1, 3]


@pytest.mark.parametrize(
    ("check", "code"),
    [("sys.exit(1)", 3), ("raise RuntimeError('differs')", 3), ("misspelt", 1)],
)
def test_a_script_that_fails_on_unknown_values_is_not_judged(suite, check, code):
    assert suite.script(f"if gpu.run_lacked_0(1) != 42: {check}").code == code


def test_a_test_whose_child_process_read_unknown_values_is_not_judged(suite):
    suite.write("sys.exit(gpu.run_lacked_0(1) != 42)", "child.py")
    run = suite.test(
        "def test_it(): subprocess.run([sys.executable, 'child.py'], check=True)\n" + RIGHT
    )
    assert (run.code, outcomes(run)) == (3, {"test_it": "not judged", "test_right": "passed"})


def test_what_a_fixture_or_an_import_could_not_do_fails_no_test(suite):
    source = """
        @pytest.fixture(scope="module")
        def texture(): assert not gpu.make_a_texture()
        def test_a(texture): pass
        def test_b(texture): pass
    """
    run = suite.test(source)
    assert (run.code, set(outcomes(run).values())) == (3, {"not judged"})
    assert suite.test("assert gpu.run_lacked_0(1) == 42").code == 3
    assert suite.test("assert gpu.run_doubles(1) == 7").code == 1


def test_a_pytest_that_a_test_expects_to_fail_is_no_failure(suite):
    suite.write("def test_inner(): assert gpu.run_doubles(1) == 7", "inner.py")
    run = suite.test(f"def test_it(): assert subprocess.run({[*PYTEST, 'inner.py']}).returncode")
    assert (run.code, outcomes(run)) == (0, {"test_it": "passed"})


@pytest.mark.parametrize(("folder", "is_theirs"), [("build", True), ("packages/dsl", False)])
def test_only_the_owner_of_a_static_runtime_is_told_to_relink_it(shop, folder, is_theirs):
    source = '__global__ void k(int* p) { *p = 1; } extern "C" void go() { k<<<1, 1>>>(0); }'
    library = shop.write(f"{folder}/lib.so", "")
    library.write_bytes(shop.nvcc(source, ["sm_90"], "-cudart=static").read_bytes())
    shop.write("packages/dsl-1.0.dist-info/METADATA", "")
    run = shop.python("sm90", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).go()", library)
    assert ("-cudart" in run.only("sm90", "launch", "unmodelled-api", "warning").hint) == is_theirs


# Every format counts the tests.


def test_every_format_counts_the_tests_and_names_a_findings_test(suite, tmp_path):
    source = RIGHT + READS_UNRUN + "def test_races(): gpu.run_races_0(1)\n"
    run = suite.test(
        source + "def test_skips(): pytest.skip('<why>')\n" + RIGHT.replace("ht(", "ht2(")
    )
    cell = json.loads((run.out / "report.json").read_text())["cells"][0]
    assert cell["test_counts"] == {"passed": 2, "failed": 1, "skipped": 1, "not_judged": 1}
    reads = cell["tests"][1]
    assert [reads[key] for key in ("cause", "launches", "launches_run", "unrun")] == ["unrun-kernel", 1, 0, ["lacked_0"]]  # fmt: skip
    texts = [(run.out / name).read_text() for name in ("report.md", "report.html", "junit.xml")]
    for text in (run.stderr, *texts):
        assert "5 tests: 2 passed, 1 failed, 1 skipped, 1 not judged" in text
        assert "Test: test_it.py::test_races" in text
        assert "<why>" not in text
    cases = ElementTree.parse(run.out / "junit.xml").iter("testcase")
    assert {case.get("name").rpartition("::")[2]: case[0].tag for case in cases} == {
        "launch": "failure",
        "test_right": "system-out",
        "test_right2": "system-out",
        "test_reads": "error",
        "test_races": "failure",
        "test_skips": "skipped",
    }
    assert merge([run.out], tmp_path / "merged").cells == run.report.cells


def test_the_pytest_option_finds_the_projects_allowances_from_a_folder_below(suite):
    suite.shop.write("kernelgate.toml", RACE)
    suite.shop.write("tests/pytest.ini", "[pytest]")
    suite.write("def test_it(): gpu.run_races_0(1)", "tests/test_it.py")
    program = [sys.executable, "-m", "pytest", "-p", "kernelgate.pytest_plugin", "tests"]
    run = suite.shop.plain("--kernelgate-target=sm90", env=suite.env, program=program)
    assert (run.code, "1 passed" in run.stdout, "allowed: accepted" in run.stdout) == (
        0,
        True,
        True,
    )
    suite.shop.write("tests/.git", "")
    assert suite.shop.plain("--kernelgate-target=sm90", env=suite.env, program=program).code == 1
