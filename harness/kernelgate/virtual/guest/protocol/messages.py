"""Every message that a command's processes send to the device server, and every reply.

This file is their one definition. The host and the guest import it, and
`scripts/messages_header.py` writes `native/link/messages.h` from it. The device server handles a
message in its method `on_KIND`.

The annotations are read at run time, so they are not postponed.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from .wire import Size

T = TypeVar("T")


class HookEvent(IntEnum):
    """Why C calls into the Python of its own process."""

    # C wants the Site of the running call, as it does for LAUNCHED too.
    LOCATE = 0
    # A launch was accepted, and is about to run. The argument is its decision's id, and the answer
    # is a CpuFallback.
    LAUNCHED = 1
    # Host code reads device memory. If the argument is set, the answer is whether torch reads it
    # only to print a tensor.
    READ = 2
    # A graph has reached a step that Python recorded. The argument is the step's number.
    REPLAY = 3
    # A launch was not run, so its op needs the CPU fallback.
    NOT_RUN = 4
    # C wants the name of the tensor whose storage starts at the argument.
    NAME_TENSOR = 5
    # C asks whether torch's current stream is being captured.
    IS_CAPTURING = 6
    # C asks whose pool the address in the argument lies in. The answer is a PoolOwner.
    POOL_OWNER = 7
    # C asks whether torch.compile replays a graph with the storage at the argument as an input.
    IS_STATIC_INPUT = 8
    # The host has accessed the pinned memory of a copy, which may have left its tensor since.
    PINNED_ACCESS = 9
    # A capture may have begun or ended.
    CAPTURES_CHANGED = 10


class CpuFallback(IntEnum):
    """Whether the CPU can compute the op that a launch belongs to."""

    NONE = 0
    READY = 1
    # The CPU is going to compute the op, since an earlier kernel of this call was not run.
    NEEDED = 2


class LaunchStatus(IntEnum):
    """Whether an accepted launch ran, or else why not."""

    RAN = 0
    # The device server has found no PTX, or could not compile it, and knows why.
    NO_CODE = 1
    OTHER_ARCH = 2
    NOT_LOADED = 3
    NO_ARGUMENTS = 4
    OVER_BUDGET = 5
    OUT_OF_TIME = 6
    NO_MEMORY = 7
    # The kernel faulted, which its uncomputed inputs may have caused.
    ON_UNCOMPUTED_VALUES = 8
    AFTER_UNRUN = 9
    # An earlier kernel has faulted, so a GPU would not have run this launch either.
    AFTER_FAULT = 10
    # The kernel stopped at a matrix descriptor or a tensor map that the emulator does not support.
    LACKING = 11
    # The launch reads uncomputed values, and has exceeded the smaller budget of such launches.
    LARGE_AND_UNCOMPUTED = 12
    # The running test has spent its time.
    TEST_TOO_LARGE = 13
    # The same launch has run on uncomputed values, and this one would prove no more.
    LEFT_OUT = 14


class GapKind(IntEnum):
    """What the virtual GPU could not do."""

    # A call, or a use of one, that is not modelled.
    API = 0
    # A kernel or variable whose device code never reached the virtual runtime.
    UNREGISTERED = 1
    # A library has its own copy of the CUDA runtime.
    STATIC_RUNTIME = 2
    # This machine lacks something, such as room in the cache.
    MACHINE = 3
    # kernelgate's own code has failed.
    INTERNAL = 4


class Missing(IntEnum):
    """What would have ordered the two sides of a race."""

    NOTHING = 0
    EVENT = 1
    # Both accesses belong to one launch of a graph.
    EDGE = 2
    # torch has given the memory to another tensor between the accesses.
    RECORD_STREAM = 3
    # The second access comes before a programmatic dependent's `griddepcontrol.wait`. The first is
    # by the kernel just before, or else by an earlier one.
    WAIT = 4
    WAIT_IN_CHAIN = 5
    # The dependent has waited, but for a kernel that never waits itself.
    PRIMARYS_WAIT = 6


class Misuse(IntEnum):
    """What host code has done wrong. `host/misuses` words each kind."""

    DEVICE_POINTER = 0
    PINNED_MEMORY = 1
    ESCAPE_WITH_CONFLICT = 2
    ESCAPE_TO_DEFAULT_STREAM = 3
    ESCAPE_WITH_GRAPHS_TENSOR = 4
    DANGLING = 5
    FOREIGN_STREAM = 6
    FOREIGN_MODULE = 7
    FOREIGN_EVENT = 8
    FOREIGN_EVENTS = 9
    FOREIGN_ARGUMENT = 10


# The messages that each side sends, each with the type of its reply.
FROM_C: dict[Any, Any] = {}
FROM_GUEST: dict[Any, Any] = {}


def _sent(sender: dict[Any, Any], reply: Any = None) -> Callable[[type[T]], type[T]]:
    def register(message: type[T]) -> type[T]:
        sender[message] = reply
        return message

    return register


# Parts of messages.


class Site(NamedTuple):
    """Where a call came from. Outside Python, every field but `test` is empty."""

    test: str = ""
    op: str = ""
    # A serial number that tells two calls of one op apart.
    call: str = ""
    # The kind is "setup" during an import and in a function that was given no tensor, else empty.
    kind: str = ""
    file: str = ""
    line: str = ""

    def __str__(self) -> str:
        parts = [self.op and f"in {self.op}", self.file and f"at {self.file}:{self.line}"]
        return ", ".join(filter(None, parts))


class Thrown(NamedTuple):
    """A Python exception. Every field is empty or false if there was no exception."""

    # The exception's class, and the first line of its message.
    text: str = ""
    is_assertion: bool = False
    # Whether no value, however wrong, can cause an exception of this class.
    is_mistake_in_source: bool = False
    is_out_of_memory: bool = False
    # Whether torch or Triton raises this exception for a CUDA error or a kernel that does not fit.
    is_cuda_error: bool = False
    # The `file:line` whose call raised the exception, if that is a RuntimeError from native code.
    native_call: str = ""
    # What the CPU lacks, if that caused the exception.
    cpu_lacks: str = ""
    # The first test that met the exception. pytest raises a fixture's exception again in each test
    # that uses the fixture.
    first_test: str = ""


class Extent(NamedTuple):
    x: int
    y: int
    z: int


class Span(NamedTuple):
    start: Size
    size: Size


class Culprit(NamedTuple):
    """The instruction, block and thread of a fault, as in `Actor` of `emulator.h`."""

    instruction: int
    block: Extent
    thread: Extent


class Accessor(NamedTuple):
    """One side of a race between streams: a kernel launch, or a `call` that is not a kernel.

    In a launch, `instruction` is the first one that made this kind of access to the storage.
    """

    decision_id: int
    variant_id: int
    instruction: int
    call: str
    writes: bool
    # Streams are numbered as they are first used.
    stream: int
    site: Site


class Party(NamedTuple):
    """One side of a misuse. `name` is a kernel's symbol or a call, and empty for the host."""

    name: str
    writes: bool
    device: int
    # The native stack, innermost first. Each frame is a hexadecimal address in a file, a space and
    # that file's path, and ends with a unit separator.
    frames: str
    site: Site


class KernelState(NamedTuple):
    """A kernel, and the attributes that host code has set on it. An unset attribute is -1."""

    id: int
    dynamic_shared: int
    cluster: Extent
    large_clusters: int
    carveout: int = -1
    # These two are CUDA's enumerators, whose default is zero.
    cache_config: int = 0
    cluster_policy: int = 0


class Shape(NamedTuple):
    """What a launch asks for. A cluster size that is not given is all zeros."""

    grid: Extent
    block: Extent
    dynamic_shared: Size
    cluster: Extent
    cooperative: bool
    # The major version of the CUDA runtime that made the launch, or zero for the driver API.
    runtime: int
    preferred_cluster: Extent = Extent(0, 0, 0)


class FunctionAttributes(NamedTuple):
    """A kernel's attributes, each named as in `CUfunction_attribute`."""

    max_threads_per_block: int = 0
    shared_size_bytes: int = 0
    const_size_bytes: int = 0
    local_size_bytes: int = 0
    num_regs: int = 0
    ptx_version: int = 0
    binary_version: int = 0
    cache_mode_ca: int = 0
    max_dynamic_shared_size_bytes: int = 0
    preferred_shared_memory_carveout: int = 0
    cluster_size_must_be_set: int = 0
    required_cluster_width: int = 0
    required_cluster_height: int = 0
    required_cluster_depth: int = 0
    non_portable_cluster_size_allowed: int = 0
    cluster_scheduling_policy_preference: int = 0


# Replies. Each starts with a CUDA error code, so an ErrorCode can stand in for any.


class ErrorCode(NamedTuple):
    error: int = 0


class Number(NamedTuple):
    error: int
    value: int


class Text(NamedTuple):
    error: int
    value: str


class Decision(NamedTuple):
    """The reply about device code. A LaunchEvent cites it by `decision_id`, which may be zero."""

    error: int
    decision_id: int


class ModuleReply(NamedTuple):
    decision: Decision
    module: int


class AttributesReply(NamedTuple):
    decision: Decision
    attributes: FunctionAttributes


class OccupancyReply(NamedTuple):
    decision: Decision
    # The blocks and the bytes of shared memory that a multiprocessor has at the kernel's preferred
    # carveout, and the blocks at the largest carveout.
    blocks: int
    shared_on_sm: int
    most_blocks: int


class ClustersReply(NamedTuple):
    decision: Decision
    active: int
    largest: int
    # The error of a question about a shape that cannot be launched. Asking is no finding.
    shape_error: int = 0


class LaunchReply(NamedTuple):
    """The reply to TryLaunch. If the kernel only traps, `trap_error` is its CUDA error."""

    decision: Decision
    trap_error: int
    # The kernel variant's id, for GetVariant.
    variant_id: int = 0
    # The cluster size, which is all zeros if neither the launch nor the kernel gives one.
    cluster: Extent = Extent(0, 0, 0)
    # The most blocks of the launch that the target holds at once.
    resident_blocks: int = 0


class VariantReply(NamedTuple):
    """Describes a kernel variant and how to run it.

    `library` is empty if there is nothing to run. `coverage` names the file of coverage flags.
    """

    error: int
    status: int
    library: str
    coverage: str
    # Each parameter's offset, its size, and whether the kernel may write through it.
    parameters: str
    knows_parameters: bool
    # The limit on warp instructions for each launch, and that on seconds for all the launches of a
    # process. Zero means no limit.
    budget: int
    seconds: int
    # Whether the variant was compiled with any of the sanitizer's checks.
    is_checked: bool
    # The seed of the thread schedule, or -1 if none was set.
    seed: int


class VariableReply(NamedTuple):
    """Describes a device variable.

    `initial` is its initial value in hexadecimal. `pointers` has a name, an offset and an addend
    for each pointer in that value. If there is no PTX of it, the error is "not supported", and
    `size` and `is_managed` are those that the cubin gives, if any.
    """

    error: int
    size: Size = Size(0)
    initial: str = ""
    pointers: str = ""
    is_managed: bool = False


class ParameterReply(NamedTuple):
    error: int
    offset: int = 0
    size: int = 0


class ReviewReply(NamedTuple):
    """What pytest is to show in place of a phase's own outcome.

    At most one of `doubt`, `known` and `faults` is given.
    """

    error: int
    # Why the test is not judged.
    doubt: str = ""
    # Why the test's failure is accepted.
    known: str = ""
    # The test's findings, which fail it.
    faults: tuple[str, ...] = ()


class FileReply(NamedTuple):
    """A Python file of the project's. All fields are empty for any other file."""

    error: int
    # The name under which the code outside the file's functions is noted.
    module: str = ""
    # The first lines of the functions that may keep a result, and of those that are cached.
    stateful: str = ""
    cached: str = ""
    # Each function's first line, its last line and its name, with spaces between them.
    functions: tuple[str, ...] = ()


class SelectReply(NamedTuple):
    error: int
    left_out: tuple[str, ...]


class FaultsReply(NamedTuple):
    """A test's faults, each as a finding's code and a digest of its kernel and source lines."""

    error: int
    faults: tuple[str, ...]


# Questions about the device. The reply to a question never changes, so C asks each once.


@_sent(FROM_C, ErrorCode)
class Hello(NamedTuple):
    """A process has looked for devices."""


@_sent(FROM_C, Text)
class DeviceName(NamedTuple):
    pass


@_sent(FROM_C, Text)
class DeviceUuid(NamedTuple):
    """Asks for a device's UUID. The reply is hexadecimal."""

    number: int


@_sent(FROM_C, Number)
class DeviceMemory(NamedTuple):
    pass


@_sent(FROM_C, Number)
class DeviceAttribute(NamedTuple):
    attribute: int


@_sent(FROM_C, Text)
class DeviceProperties(NamedTuple):
    """Asks for a device's `cudaDeviceProp`. The reply is the struct's bytes in hexadecimal."""

    cuda_major: int
    number: int


@_sent(FROM_C, Text)
class DriverErrorName(NamedTuple):
    code: int


# Questions about device code.


@_sent(FROM_C, ModuleReply)
class LoadModule(NamedTuple):
    """Loads device code. Its `payload_size` bytes follow the message's line."""

    payload_size: Size
    library: str
    triton_cache: str = ""


@_sent(FROM_C, Number)
class FindKernel(NamedTuple):
    """Asks for a kernel's id. The reply has one even if the target has no code for the kernel."""

    module: int
    name: str


@_sent(FROM_C, Text)
class ListKernels(NamedTuple):
    """Asks for the names of a module's kernels. The reply has a space between them."""

    module: int


@_sent(FROM_C, ParameterReply)
class GetParameter(NamedTuple):
    kernel_id: int
    number: Size


@_sent(FROM_C, Text)
class FindLinker(NamedTuple):
    """Asks for the path of an nvJitLink library. The reply is empty if there is none."""


@_sent(FROM_C, ErrorCode)
class MadeCubin(NamedTuple):
    """NVRTC or a link has made a cubin. The payload is the cubin, and then each of its inputs."""

    payload_size: Size
    # The size of each part of the payload, with a space between them.
    sizes: str


@_sent(FROM_C, AttributesReply)
class GetAttributes(NamedTuple):
    kernel: KernelState


@_sent(FROM_C, Decision)
class SetAttribute(NamedTuple):
    kernel: KernelState
    attribute: int
    value: int


@_sent(FROM_C, OccupancyReply)
class Occupancy(NamedTuple):
    kernel: KernelState
    threads: int
    dynamic_shared: Size


@_sent(FROM_C, ClustersReply)
class Clusters(NamedTuple):
    kernel: KernelState
    shape: Shape


@_sent(FROM_C, LaunchReply)
class TryLaunch(NamedTuple):
    kernel: KernelState
    shape: Shape


@_sent(FROM_C, VariantReply)
class GetVariant(NamedTuple):
    id: int


@_sent(FROM_C, VariableReply)
class GetVariable(NamedTuple):
    module: int
    name: str


# What happened in C.


@_sent(FROM_C)
class LaunchEvent(NamedTuple):
    """Host code made a launch, or a call that was refused."""

    decision_id: int
    site: Site
    status: int = 0
    # Whether the CPU fallback computes the op if this launch was not run.
    has_fallback: bool = False
    # Whether a graph replays the launch, which went on record when the graph was captured.
    is_replay: bool = False


@_sent(FROM_C)
class Faulted(NamedTuple):
    """A kernel has faulted. Most fields are those of `Fault` in `emulator.h`.

    `error` is zero if the kernel went on running.
    """

    decision_id: int
    variant_id: int
    kind: int
    error: int
    actor: Culprit
    other: Culprit
    parameter: int
    is_shared: bool
    accessed: Span
    storage: Span
    # Python's name for the tensor in `storage`, if it knows one.
    tensor: str
    description: str
    site: Site


@_sent(FROM_C)
class Raced(NamedTuple):
    """Two operations have accessed the byte at `offset` in a storage, in no certain order."""

    first: Accessor
    second: Accessor
    offset: int
    tensor: str
    # A member of Missing.
    missing: int
    # The CUDA call that made the second access.
    call: str


@_sent(FROM_C)
class NotLoaded(NamedTuple):
    """A kernel variant's shared library could not be used."""

    library: str
    cause: str


@_sent(FROM_C)
class Noticed(NamedTuple):
    """Host code has been given the error of a kernel's fault."""


@_sent(FROM_C)
class Refused(NamedTuple):
    """A call broke one of the rules that C checks by itself. `code` is the finding's code."""

    call: str
    library: str
    error: int
    code: str
    reason: str
    site: Site


@_sent(FROM_C)
class Misused(NamedTuple):
    """Host code has misused memory, a capture or a device. `kind` is a Misuse."""

    kind: int
    error: int
    own: Party
    other: Party
    # The words for the memory in question, if there are any.
    memory: str


@_sent(FROM_C)
class Saw(NamedTuple):
    """A real GPU answered a launch, or else an opt-in to more shared memory.

    `shared` is static plus dynamic shared memory.
    """

    launched: bool
    kernel: str
    library: str
    error: int
    grid: Extent
    block: Extent
    shared: Size
    site: Site


@_sent(FROM_C)
@_sent(FROM_GUEST)
class Unmodelled(NamedTuple):
    """The command used something that the virtual GPU does not model.

    `entry` is the function of `library` that was called from outside that library.
    """

    name: str
    library: str = ""
    entry: str = ""
    site: Site = Site()
    # A GapKind.
    kind: int = 0


@_sent(FROM_C)
@_sent(FROM_GUEST)
class InternalError(NamedTuple):
    """kernelgate's own code has failed. `traceback` is a JSON string, or empty from C."""

    what: str
    site: Site = Site()
    traceback: str = ""


@_sent(FROM_C)
class Exhausted(NamedTuple):
    """An allocation did not fit.

    `needed` is its size plus the device memory in use, or zero if the host's memory ran out.
    """

    needed: Size
    test: str


@_sent(FROM_C)
class ReadUncomputed(NamedTuple):
    """Host code has read values that no kernel computed."""

    test: str


@_sent(FROM_C)
class Untraced(NamedTuple):
    """A real GPU's launches cannot be traced: CUPTI is absent, or serves another profiler."""


# What happened in Python.


@_sent(FROM_GUEST)
class TorchStarted(NamedTuple):
    version: str
    images: str


@_sent(FROM_GUEST)
class Lacks(NamedTuple):
    """Triton found by itself that a kernel needs more of something than the device has."""

    kernel: str
    is_shared_memory: bool
    unit: str
    asked: int
    allowed: int
    site: Site


@_sent(FROM_GUEST)
class ConfigsDisagree(NamedTuple):
    """An autotuned kernel's configurations gave different results.

    `reason` completes a sentence that starts with the kernel's name.
    """

    kernel: str
    reason: str
    site: Site


@_sent(FROM_GUEST)
class ScenarioLoaded(NamedTuple):
    """A scenario has loaded, and is about to infer."""


@_sent(FROM_GUEST)
class Called(NamedTuple):
    op: str


@_sent(FROM_GUEST)
class CalledOnCpu(NamedTuple):
    op: str


@_sent(FROM_GUEST)
class Uncomputed(NamedTuple):
    """An op's kernels did not run, and its CPU fallback could not compute it after all."""

    what: str


@_sent(FROM_GUEST, Number)
class IsEmulated(NamedTuple):
    """Asks whether the session's evidence is `emulated`, by the launches so far."""


@_sent(FROM_GUEST)
class CpuLacks(NamedTuple):
    """An aten op has raised an error with this text, because the CPU lacks the op or dtype."""

    text: str


@_sent(FROM_GUEST)
class CpuFailed(NamedTuple):
    """An op's CPU implementation refused arguments that its CUDA one took."""

    op: str
    error: str
    # The traceback, as a JSON string.
    traceback: str


@_sent(FROM_GUEST)
class Raised(NamedTuple):
    """Nothing caught this Python exception."""

    error: Thrown
    test: str


# Tests.


@_sent(FROM_GUEST)
class PytestStarted(NamedTuple):
    """pytest has started. If a test started it, it is nested, and that test owns its failures."""

    is_nested: bool


class Use:
    """The names in the graph of `guest/uses.py`. One that ends in a colon is a prefix."""

    SHARED = "scope:shared"
    SCOPE = "scope:"
    TEST = "test:"
    FIXTURE = "fixture:"
    # The id of a launch's decision follows.
    LAUNCH = "launch:"
    OP = "op:"
    FILE = "file:"
    FOLDER = "folder:"
    LIBRARY = "library:"
    VARIABLE = "variable:"
    ALL_PYTHON = "scope:all Python"
    # What has run cannot be known, so the test always runs.
    UNKNOWN = "unknown:another process, or another trace function"


@_sent(FROM_GUEST, FileReply)
class DescribeFile(NamedTuple):
    path: str


@_sent(FROM_GUEST)
class Used(NamedTuple):
    scope: str
    uses: tuple[str, ...]


@_sent(FROM_GUEST, SelectReply)
class Select(NamedTuple):
    """pytest asks which of the tests that it has collected are not to run."""

    # Python's version, `sys.path`, and the file of pytest's settings.
    python: str
    path: str
    settings: str
    tests: tuple[str, ...]


@_sent(FROM_GUEST)
class Collected(NamedTuple):
    tests: tuple[str, ...]


@_sent(FROM_GUEST)
class CaseStarted(NamedTuple):
    test: str


@_sent(FROM_GUEST)
class Compiling(NamedTuple):
    """Triton starts to compile this kernel, or has finished if the name is empty."""

    kernel: str


@_sent(FROM_GUEST, ReviewReply)
class Review(NamedTuple):
    """The facts of one phase of a test: `collect`, `setup`, `call` or `teardown`."""

    test: str
    phase: str
    # The outcome as pytest has it: `passed`, `failed`, `skipped` or `xfailed`.
    outcome: str
    # Why the test was skipped, or why it failed with no exception.
    reason: str
    milliseconds: int = 0
    error: Thrown = Thrown()
    # What happened in the test, its fixtures or its module: host code read uncomputed values, a
    # comparison of uncomputed values was skipped, or the CPU stood in for a kernel.
    read_uncomputed: bool = False
    compared_uncomputed: bool = False
    stood_in: bool = False
    # A comparison failed by no more than the rounding of an aten op.
    differs_by_rounding: bool = False
    # The test, or a fixture that it uses, was stopped because it had spent its time.
    is_too_large: bool = False


@_sent(FROM_GUEST, Number)
class PytestEnded(NamedTuple):
    """pytest is about to exit with this status. The reply is the status to exit with."""

    status: int


@_sent(FROM_GUEST, FaultsReply)
class FaultsOf(NamedTuple):
    test: str
