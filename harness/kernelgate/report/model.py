"""The classes of a report, which define its format. `storage.py` reads and writes the JSON."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from kernelgate.report.evidence import Evidence

Severity = Literal["error", "warning", "note"]
Status = Literal["pass", "fail", "blocked", "skipped", "error"]

# A kernel's state on a target. `ptx` is compiled at load time, `hollow` has a body that does
# nothing, and `unknown` cannot be read.
State = Literal["native", "ptx", "hollow", "unknown", "absent"]
Changed = Literal[
    "kernels",
    "ops",
    "op schemas",
    "GPU impls",
    "sources",
    "libraries",
    "floor",
    "size",
    "status",
    "evidence",
    "judged tests",
]
Result = Literal["passed", "failed", "skipped", "not judged"]
# Why a test failed. `finding` means a CUDA error that one of the test's findings caused.
FailureCause = Literal["assertion", "exception", "crash", "finding"]
# Why a test was not judged. docs/verdict.md explains each cause.
DoubtCause = Literal[
    "unrun-kernel",
    "cpu-stood-in",
    "cpu-lacks",
    "rounding",
    "memory",
    "too-large",
    "unmodelled-api",
    "missing-requirement",
    "could-not-check",
    "not-reached",
]

SCHEMA = 1
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
STATES: tuple[State, ...] = get_args(State)
# A kernel's standings, best first: its states, and "too new" for PTX that the driver cannot
# compile.
STANDINGS = (*STATES[:2], "too new", *STATES[2:])


@dataclass(frozen=True)
class QuotedLine:
    """One line of source."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    subject: str = ""
    library: str = ""
    hint: str = ""
    file: str = ""
    line: int = 0
    # Everything that a grouped finding covers: kernels, symbols or lost ops.
    items: tuple[str, ...] = ()
    # Whether the check could not be completed, which makes its cell `error`.
    unchecked: bool = False
    # Whether the verdict or a comparison of targets made this finding. Such findings are made anew
    # whenever parts of a report are merged.
    from_review: bool = False
    # Why the verdict lowered this finding to a note. `original_severity` and `was_unchecked` keep
    # what the finding was before.
    known: str = ""
    original_severity: Severity | None = None
    was_unchecked: bool = False
    # The path of a saved call that shows the fault, relative to the report.
    reproducer: str = ""
    # For a fault in a kernel, the source line of the fault and that of any other access involved.
    excerpts: tuple[QuotedLine, ...] = ()
    # The tests in which the finding arose. `outside_tests` says whether it also arose while no test
    # was running.
    tests: tuple[str, ...] = ()
    outside_tests: bool = False
    # Whether another finding may have caused this one, which is then a note while that one stands.
    may_follow: bool = False
    # The traceback of an exception in kernelgate's own code.
    traceback: str = ""
    # For a finding of `vary`, the op or the function that was varied.
    varied: str = ""


@dataclass(frozen=True)
class TestResult:
    """One test of a command that runs pytest, or a file that pytest could not collect."""

    # pytest must not take this class for a test.
    __test__ = False

    name: str
    # The result of the test's own code, whatever the test's findings are.
    own: Result
    cause: FailureCause | DoubtCause | None = None
    # The test's error, or why the test was skipped or not judged.
    message: str = ""
    seconds: float = 0.0
    launches: int = 0
    launches_run: int = 0
    # The kernels that the test launched and that were not run.
    unrun: tuple[str, ...] = ()
    # `same` if the baseline has this test with the same `own` and `cause`, and `passed` if the test
    # passed there.
    in_baseline: Literal["same", "passed"] | None = None
    # The verdict sets `outcome`, the result once the test's findings are counted, and `known`, the
    # reason why that result is accepted.
    outcome: Result = "not judged"
    known: str = ""
    # Whether the test was not run, and this result is the baseline's.
    carried: bool = False
    # The numbers of the test's sets in its cell's `dependencies`. Empty if they are not known.
    depends_on: tuple[int, ...] = ()


@dataclass(frozen=True)
class Dependencies:
    """What a cell's tests depend on, such as kernels and functions. `--affected` reads this."""

    # The digest of each thing, by its kind and name.
    digests: dict[str, str]
    # Each set lists positions in `digests`, with spaces between them.
    sets: tuple[str, ...]


@dataclass(frozen=True)
class Shard:
    """Which part of the tests a cell has, and what is needed to join it with the other parts."""

    number: int
    count: int
    # A digest of which test went to which shard, and the baseline's tests that went to none.
    split: str = ""
    gone: tuple[str, ...] = ()
    # The launches of the project's kernels, with those of carried tests.
    launches: int = 0
    launches_in_tests: int = 0


@dataclass(frozen=True)
class TestCounts:
    """How many of a cell's tests have each `outcome`."""

    __test__ = False

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    not_judged: int = 0


def status_of(findings: Iterable[Finding]) -> Status:
    """Returns the status that `findings` give. `verdict.cells.decide` settles them first."""
    found = tuple(findings)
    if any(finding.severity == "error" for finding in found):
        return "fail"
    return "error" if any(finding.unchecked for finding in found) else "pass"


@dataclass(frozen=True)
class Departure:
    """How far an op lay from its reference: where it first passed the limit, or came nearest."""

    op: str
    layer: str
    phase: str
    # The kind of difference: `error`, `gain`, `mismatch` or `not finite`.
    kind: str
    value: float
    noise: float
    limit: float
    departs: bool = False
    # Whether the model layer that calls the op was compared, because the op has no reference.
    whole_layer: bool = False


@dataclass(frozen=True)
class Score:
    """One lm-eval metric of generated answers."""

    task: str
    metric: str
    value: float
    questions: int
    # A 1 or a 0 for each question. Empty for a metric that is not right or wrong.
    right: str = ""
    # A hash of the questions and their prompts. Only scores with the same hash are compared.
    sample: str = ""
    model: str = ""
    # `low` and `high` bound the 95% confidence interval.
    low: float | None = None
    high: float | None = None
    expected: float | None = None
    # The smallest drop in the score that would have failed a gate, or None if no drop would.
    smallest_drop: float | None = None


@dataclass(frozen=True)
class Variant:
    """One setting of a cell, such as a dtype, with its own outcome."""

    name: str
    status: Status
    summary: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    # The command that runs only this variant.
    command: str = ""
    # How often the model called each op. 0 means that the op was seen, but not counted.
    calls: dict[str, int] = field(default_factory=dict)
    ops: tuple[Departure, ...] = ()
    scores: tuple[Score, ...] = ()


@dataclass(frozen=True)
class SourceCoverage:
    """The lines of one file that have device code on this target."""

    file: str
    ran: tuple[int, ...] = ()
    missed: tuple[int, ...] = ()


@dataclass(frozen=True)
class Coverage:
    """What the emulator ran. `files` is empty without -lineinfo."""

    # How many launches of each kernel ran, by the kernel's demangled name.
    kernels: dict[str, int] = field(default_factory=dict)
    files: tuple[SourceCoverage, ...] = ()
    # The families of tensor-core and asynchronous instructions in those kernels, each with whether
    # the emulator's version has been compared with a real GPU.
    instructions: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Cell:
    environment: str = "default"
    target: str
    check: str
    status: Status
    # The kind of evidence behind the status, or None if nothing ran.
    evidence: Evidence | None = None
    seconds: float = 0.0
    summary: str = ""
    findings: tuple[Finding, ...] = ()
    variants: tuple[Variant, ...] = ()
    # The path of the cell's log, relative to the report.
    log: str = ""
    # The command that reproduces this cell.
    command: str = ""
    # The arguments that followed `--`. They may have left out some of the command's tests.
    arguments: tuple[str, ...] = ()
    coverage: Coverage | None = None
    tests: tuple[TestResult, ...] = ()
    # The number of tests with each outcome, or None if the cell ran no tests.
    test_counts: TestCounts | None = None
    # Whether the user has turned emulation off, and so accepts that values are not judged.
    emulation_off: bool = False
    shard: Shard | None = None
    dependencies: Dependencies | None = None


@dataclass(frozen=True)
class Op:
    """A dispatcher op (`ns::name`), or a function of an extension module (`pkg._C.name`)."""

    name: str
    kind: Literal["op", "function"] = "op"
    library: str = ""
    schema: str = ""
    takes_tensor: bool = False
    keys: tuple[str, ...] = ()
    # The place where the op's implementation, or else its schema, is registered.
    file: str = ""
    line: int = 0

    @property
    def impls(self) -> list[str]:
        """The dispatch keys that compute. Other keys wrap a computation, or only give its shape."""
        wrappers = ("Auto", "Meta", "Python", "Func", "ADInplace", "Tracer", "Fake")
        return [key for key in self.keys if not key.startswith(wrappers)]

    @property
    def runs_anywhere(self) -> bool:
        """Whether the op runs on any device, even with no tensor argument to take a device from."""
        keys = ("Composite", "BackendSelect", "Undefined")
        return self.kind == "function" or any(key.startswith(keys) for key in self.keys)

    @property
    def runs_on_gpu(self) -> bool:
        return self.runs_anywhere or (self.takes_tensor and any("CUDA" in k for k in self.impls))


@dataclass(frozen=True)
class Placement:
    """What a target gets of one kernel."""

    state: State
    image: str = ""
    # Registers and static shared memory (in bytes) are known only for cubins.
    registers: int | None = None
    shared_memory: int | None = None
    # The driver that the kernel's PTX needs, if --driver named an older one.
    needs_driver: str = ""

    @property
    def has_code(self) -> bool:
        return self.state in ("native", "ptx")

    @property
    def standing(self) -> str:
        return "too new" if self.needs_driver and self.has_code else self.state

    @property
    def runs(self) -> bool:
        """Whether the kernel runs on the target. The gate and all rendered output use this test."""
        return self.has_code and not self.needs_driver


@dataclass(frozen=True)
class Kernel:
    # The mangled name, without the hashes that change from build to build.
    name: str
    source: str
    on: dict[str, Placement]


@dataclass(frozen=True)
class Library:
    path: str
    targets: tuple[str, ...]
    # How many fatbin entries the library registers, by image name.
    images: dict[str, int] = field(default_factory=dict)
    size: int = 0
    # The library's kernels, or None if the `images` check did not read them.
    kernels: tuple[Kernel, ...] | None = None
    environment: str = "default"


@dataclass(frozen=True)
class Floor:
    """The oldest version of something that a wheel really accepts."""

    name: str
    needs: str
    claims: str = ""
    cause: str = ""


@dataclass(frozen=True)
class Reached:
    """What the launch check's command called and launched, of the wheel's ops and kernels."""

    ops: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()


@dataclass(frozen=True)
class PluginMethod:
    """A method of a plugin's class that derives from one of the core's."""

    # The name is `Class.method`.
    name: str
    plugin: str
    file: str
    line: int
    # The core's class whose method this one overrides. Empty if the core never uses the name.
    base: str = ""


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What one target's wheel holds. None means that it was not looked at."""

    environment: str = "default"
    target: str
    wheel: str = ""
    size: int = 0
    sources: tuple[str, ...] | None = None
    ops: tuple[Op, ...] | None = None
    # The ops whose schemas appear as text in the libraries. An audit can see no more of the ops.
    schemas: tuple[str, ...] | None = None
    floors: tuple[Floor, ...] | None = None
    reached: Reached | None = None
    plugin_methods: tuple[PluginMethod, ...] | None = None
    # Whether the wheel was built without device code. Its size and minimum versions then differ
    # from a full build's.
    fast: bool = False


@dataclass(frozen=True)
class Change:
    """How one kind of thing differs from the baseline on one target."""

    target: str
    what: Changed
    lost: tuple[str, ...] = ()
    gained: tuple[str, ...] = ()
    # The old and the new value of something that is not a list, or else why nothing was compared.
    detail: str = ""
    environment: str = "default"


@dataclass(frozen=True)
class EarlierStatus:
    """The status of one of the baseline's cells."""

    environment: str
    target: str
    check: str
    status: Status


@dataclass(frozen=True)
class Comparison:
    baseline: str
    changes: tuple[Change, ...] = ()
    # Fingerprints of the findings that the baseline had.
    known: tuple[str, ...] = ()
    # The targets that the baseline has nothing on.
    not_compared: tuple[str, ...] = ()
    # The baseline's cell statuses. A merge that changes a cell's status compares it with them
    # again.
    statuses: tuple[EarlierStatus, ...] = ()


@dataclass(frozen=True)
class Origin:
    """Where a report came from. Parts merge when their source hash agrees."""

    subject: str = ""
    source_hash: str = ""
    mode: Literal["full", "fast", "wheel", "audit", "exec", "unbuilt"] = "full"
    kernelgate: str = ""
    python: str = ""
    torch: str = ""
    toolchain: str = ""
    host: str = ""
    gpu: str = ""
    # The project's folder within its repository.
    folder: str = ""

    @property
    def has_wheels(self) -> bool:
        """Whether the report is of a package, and not of a command or a file that ran as it is."""
        return self.mode not in ("exec", "unbuilt")


@dataclass(frozen=True)
class Allowance:
    code: str
    reason: str
    subject: str = "*"
    library: str = "*"
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Policy:
    """What the matrix demands. It travels with each part, so that a merge can judge the whole."""

    targets: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    allow: tuple[Allowance, ...] = ()
    # Whether the matrix has a command for the launch check.
    launches: bool = False
    # The configured checks that run kernels, any of which may use an allowance for a kernel.
    kernel_checks: tuple[str, ...] = ()
    # The targets that must have evidence `gpu`.
    on_gpu: tuple[str, ...] = ()
    # The names of the matrix's environments, or empty if it lists none.
    environments: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    schema: int = SCHEMA
    origin: Origin = Origin()
    policy: Policy = Policy()
    cells: tuple[Cell, ...]
    # The findings that belong to no cell.
    findings: tuple[Finding, ...] = ()
    comparison: Comparison | None = None
    inventories: tuple[Inventory, ...] = ()
    libraries: tuple[Library, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cell.target for cell in self.cells))

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cell.check for cell in self.cells))

    @property
    def environments(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cell.environment for cell in self.cells))

    def cell(self, target: str, check: str, environment: str | None = None) -> Cell:
        """Returns a target's cell for a check, by default from the first environment with one."""
        cells = (c for c in reversed(self.cells) if environment in (None, c.environment))
        return {(cell.target, cell.check): cell for cell in cells}[target, check]

    def within(self, environment: str) -> "Report":
        """Returns the part of the report that belongs to one environment."""

        def own(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(each for each in items if each.environment == environment)

        was = self.comparison
        return replace(
            self,
            cells=own(self.cells),
            inventories=own(self.inventories),
            libraries=own(self.libraries),
            comparison=was and replace(was, changes=own(was.changes)),
        )

    def named(self, environment: str) -> "Report":
        """Returns the report with all its cells, inventories and libraries in `environment`."""

        def moved(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(replace(each, environment=environment) for each in items)

        return replace(
            self,
            cells=moved(self.cells),
            inventories=moved(self.inventories),
            libraries=moved(self.libraries),
        )

    @property
    def exit_code(self) -> int:
        statuses = {cell.status for cell in self.cells}
        return 1 if "fail" in statuses else 3 if statuses & {"error", "blocked"} else 0
