"""Edits of `projects/selected`, and a comparison of a whole run with `--affected` and shards."""

import shutil
from typing import NamedTuple

from workshop import edit

TESTS = {
    *("increment", "double", "tuned[1]", "tuned[2]", "square[1]", "square[2]", "mode"),
    *("replay[1]", "replay[2]"),
}
TUNED, SQUARE, REPLAY = ({f"{name}[1]", f"{name}[2]"} for name in ("tuned", "square", "replay"))
ARITHMETIC, GRAPHS, HEADER = "csrc/arithmetic.cu", "csrc/graphs.cu", "csrc/shared.cuh"
PACKAGE = "selected/__init__.py"


class Edit(NamedTuple):
    file: str
    old: str
    new: str
    # The tests that must run, and no others. `only_on` is the one target that they run on, if any.
    runs: set
    only_on: str = ""


# Each of these edits that changes any behaviour breaks the tests that it runs.
NARROW = {
    "a comment that adds lines": Edit(ARITHMETIC, "// Adds one", "/* More\n\n*/\n// Adds 1", set()),
    "a comment in a header": Edit(HEADER, "// Only", "\n// Just", set()),
    "a comment in Python": Edit(PACKAGE, "def increment():\n", "def increment():\n    # One.\n", set()),
    "a kernel that no test launches": Edit(GRAPHS, "= 7;", "= 8;\n", set()),
    "a function that no test calls": Edit(PACKAGE, "return 1\n", "return 2\n", set()),
    "one arch's branch": Edit(ARITHMETIC, "-= -1;", "-= -2;\n\n", {"increment"}, "sm121"),
    "the other branch": Edit(ARITHMETIC, "+= 1;", "+= 2;", {"increment"}, "sm90"),
    "a device function in a header": Edit(HEADER, "x * x;", "x * x + 1;", SQUARE),
    "one instance of a template": Edit(ARITHMETIC, "*= factor;", "*= factor == 5 ? 6 : factor;", TUNED),
    "a kernel in a graph": Edit(GRAPHS, "= -x[threadIdx.x];", "= x[threadIdx.x + 4096];", REPLAY),
    "a Python function": Edit(PACKAGE, '"scale", SMALL', '"scale", 5', {"double"}),
    "a function whose result is kept": Edit(PACKAGE, '())["factor"]', '())["factor"] - 3', TUNED),
    "a data file of the wheel": Edit("selected/tuned.json", "5", "2", TUNED),
    "a data file of a test": Edit("tests/expected.txt", "6", "7", {"double"}),
    "a session's fixture": Edit("tests/conftest.py", 'after("square")', 'after("increment")', SQUARE),
    "a test file's constant": Edit("tests/test_graphs.py", "START = 3", "START = 4", REPLAY),
    "a new test": Edit("tests/test_arithmetic.py", "def test_mode", "def test_new():\n    assert 0\n\n\ndef test_mode", {"new"}),
}  # fmt: skip
WIDE = {
    "host code": Edit(ARITHMETIC, "x[at] = 3;", "x[at] = 4;", TESTS),
    "a constant in a header": Edit(HEADER, "kThreads = 4", "kThreads = 2048", TESTS),
    "a flag": Edit("setup.py", "-DBIAS=0", "-DBIAS=1", TESTS),
    "a constant of the package": Edit(PACKAGE, "SMALL = 2", "SMALL = 5", TESTS),
    "a cached function": Edit(PACKAGE, "return 3", "return 4", TESTS),
    "a fixture for all tests": Edit("tests/conftest.py", "import selected\n", "import selected\n\n\n@pytest.fixture(autouse=True)\ndef broken():\n    assert 0\n", TESTS),
}  # fmt: skip
EDITS = NARROW | WIDE


def short(test):
    return test.name.rpartition("::test_")[2]


def ran(run, target):
    return {short(test) for test in run.report.cell(target, "launch").tests if not test.carried}


def verdict(run, target):
    cell = run.report.cell(target, "launch")
    findings = {(f.code, f.subject, f.severity) for f in cell.findings if f.severity != "note"}
    return cell.status, {short(test): test.outcome for test in cell.tests}, findings


class Trial:
    """The project with its baseline. `options` choose the targets and the kind of build."""

    def __init__(self, shop, *options):
        self._shop, self._options, self.project = shop, options, shop.project("selected")
        self.baseline = self.run()
        self.baseline.assert_clean()

    def run(self, *options, env=None):
        words = "run", self.project, "--check=launch", *self._options, *options
        return self._shop.kernelgate(*words, env=env)

    def since(self, *options, env=None):
        return self.run(f"--baseline={self.baseline.out}", *options, env=env)

    def make(self, names):
        """Makes these edits in a fresh copy, which lies where the last one did."""
        shutil.rmtree(self.project)
        self._shop.project("selected")
        for each in map(EDITS.get, names):
            edit(self.project / each.file, each.old, each.new)

    def assert_runs_just_the_affected(self, names):
        self.make(names)
        run = self.since("--affected")
        for target in run.report.targets:
            edits = (EDITS[name] for name in names if EDITS[name].only_on in ("", target))
            assert ran(run, target) == set().union(*(each.runs for each in edits)), names
        return run

    def assert_all_agree(self, names, shards, *of_shards):
        affected, whole = self.assert_runs_just_the_affected(names), self.since()
        parts = [self.since(f"--shard={k + 1}/{shards}", *of_shards) for k in range(shards)]
        joined = self._shop.kernelgate("report", *(part.out for part in parts))
        assert affected.code == whole.code == joined.code, names
        for target in whole.report.targets:
            assert verdict(affected, target) == verdict(whole, target), names
            assert verdict(joined, target) == verdict(whole, target), names
        return whole
