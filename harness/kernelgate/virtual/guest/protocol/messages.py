"""Every message that a command's processes send to the device server, and every reply.

This is their one definition. The host and the guest import it, and `scripts/messages_header.py`
writes `native/link/messages.h` from it. `DeviceServer` handles a message in its method `on_KIND`.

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
    # A launch was accepted, and is about to run. The answer is a CpuFallback.
    LAUNCHED = 1
    # Device memory is being copied to the host. The argument says whether its values are unknown.
    READ = 2
    # A graph has reached a step that Python recorded. The argument is the step's number.
    REPLAY = 3
    # A launch that has a cover needs it.
    NOT_RUN = 4
    # The answer is whether host code may have gone on from unknown values.
    HAS_READ_UNCOMPUTED = 5
    # C wants the name of the tensor whose storage starts at the argument.
    NAME_TENSOR = 6


class CpuFallback(IntEnum):
    """Whether the CPU can compute the op that a launch belongs to."""

    NONE = 0
    READY = 1
    # It is going to, since an earlier kernel of this call was not run.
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
    # It faulted, which its inputs may have caused.
    ON_UNCOMPUTED_VALUES = 8
    AFTER_UNRUN = 9
    # A GPU would not have run it either.
    AFTER_FAULT = 10
    # It stopped at a descriptor or a tensor map.
    LACKING = 11
    # It has passed the smaller budget of a launch that reads unknown values.
    LARGE_AND_UNCOMPUTED = 12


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
    """Where a call came from. All but the test is empty outside Python."""

    test: str = ""
    op: str = ""
    # Tells two calls of one op apart.
    call: str = ""
    # "setup" during an import, and in a function that was given no tensor.
    kind: str = ""
    file: str = ""
    line: str = ""

    def __str__(self) -> str:
        parts = [self.op and f"in {self.op}", self.file and f"at {self.file}:{self.line}"]
        return ", ".join(filter(None, parts))


class Thrown(NamedTuple):
    """An exception in Python. All is empty where there was none."""

    # Its class, and the first line of its message.
    text: str = ""
    is_assertion: bool = False
    # Wrong values could have caused one of its class.
    may_be_by_values: bool = False
    is_out_of_memory: bool = False
    # It is what torch or Triton raise for a CUDA error, or for a kernel that does not fit.
    is_cuda_error: bool = False
    # The `file:line` whose call raised it, if it is a RuntimeError from native code.
    native_call: str = ""
    # What the CPU lacks, if that is its cause.
    cpu_lacks: str = ""
    # The test that met it first. pytest raises a fixture's exception in each test that uses it.
    first_test: str = ""


class Extent(NamedTuple):
    x: int
    y: int
    z: int


class Span(NamedTuple):
    start: Size
    size: Size


class Culprit(NamedTuple):
    """An Actor of `emulator.h`."""

    instruction: int
    block: Extent
    thread: Extent


class Accessor(NamedTuple):
    """A launch, with its first such instruction, or else the `call` that is no kernel."""

    decision_id: int
    code: int
    instruction: int
    call: str
    writes: bool
    # Streams are numbered as they are first used.
    stream: int
    site: Site


class KernelState(NamedTuple):
    """A kernel, and what host code has set on it. What was never set is -1."""

    id: int
    dynamic_shared: int
    cluster: Extent
    large_clusters: int


class Shape(NamedTuple):
    """What a launch asks for. A cluster size that is not given is all zeros."""

    grid: Extent
    block: Extent
    dynamic_shared: Size
    cluster: Extent
    cooperative: bool
    # The CUDA major of the runtime that it came through, or zero for the driver's own API.
    runtime: int
    preferred_cluster: Extent = Extent(0, 0, 0)


class FunctionAttributes(NamedTuple):
    """Each is named as in `CUfunction_attribute`."""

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
    """The reply about device code. `decision_id` names it in a LaunchEvent, and may be zero."""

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
    blocks: int


class ClustersReply(NamedTuple):
    decision: Decision
    active: int
    largest: int


class LaunchReply(NamedTuple):
    """`trap_error` is the error that the kernel ends with, if all it does is trap."""

    decision: Decision
    trap_error: int
    # For GetVariant. The cluster is all zeros where neither the launch nor the kernel names one.
    code: int = 0
    cluster: Extent = Extent(0, 0, 0)


class VariantReply(NamedTuple):
    """`library` is empty where there is nothing to run. `coverage` is a file of flags."""

    error: int
    status: int
    library: str
    coverage: str
    # Each one's offset, its size, and whether the kernel may write through it.
    parameters: str
    knows_parameters: bool
    # A warp's instructions for each launch, and the time for all of a process. Zero is no limit.
    budget: int
    seconds: int
    # Whether it was compiled with any of the sanitizer's checks. A seed of -1 is none.
    is_checked: bool
    seed: int


class VariableReply(NamedTuple):
    """`initial` is hexadecimal. Each of `pointers` is a name, an offset and an addend."""

    error: int
    size: Size = Size(0)
    initial: str = ""
    pointers: str = ""


class ReviewReply(NamedTuple):
    """What pytest is to show in place of a phase's own outcome. At most one of these is given."""

    error: int
    # Why the test is not judged.
    doubt: str = ""
    # Why its failure is accepted.
    known: str = ""
    # Its findings, which fail it.
    faults: tuple[str, ...] = ()


class FaultsReply(NamedTuple):
    """Each is a finding's code, and then what tells it from others with that code."""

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
    """The reply is hexadecimal."""

    number: int


@_sent(FROM_C, Number)
class DeviceMemory(NamedTuple):
    pass


@_sent(FROM_C, Number)
class DeviceAttribute(NamedTuple):
    attribute: int


@_sent(FROM_C, Text)
class DeviceProperties(NamedTuple):
    """The reply is a `cudaDeviceProp`, in hexadecimal."""

    cuda_major: int
    number: int


@_sent(FROM_C, Text)
class DriverErrorName(NamedTuple):
    code: int


# Questions about device code.


@_sent(FROM_C, ModuleReply)
class LoadModule(NamedTuple):
    """The image follows the line, as `payload_size` bytes."""

    payload_size: Size
    library: str
    triton_cache: str = ""


@_sent(FROM_C, Number)
class FindKernel(NamedTuple):
    """The reply has an id also for a kernel that the target gets nothing of."""

    module: int
    name: str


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
    # The CPU stands in for it, if it was not run.
    has_fallback: bool = False
    # It was on record already, as a graph was captured.
    is_replay: bool = False


@_sent(FROM_C)
class Faulted(NamedTuple):
    """Most fields are those of a Fault of `emulator.h`. `error` is zero if the kernel went on."""

    decision_id: int
    code: int
    kind: int
    error: int
    actor: Culprit
    other: Culprit
    parameter: int
    is_shared: bool
    accessed: Span
    storage: Span
    # What Python calls that storage, if it knows.
    tensor: str
    description: str
    site: Site


@_sent(FROM_C)
class Raced(NamedTuple):
    """Two streams have touched this byte of a storage, with no event between them."""

    first: Accessor
    second: Accessor
    offset: int
    tensor: str


@_sent(FROM_C)
class Noticed(NamedTuple):
    """Host code has been given the error of a kernel's fault."""


@_sent(FROM_C)
class Refused(NamedTuple):
    """A call broke one of the rules that C holds itself. `code` is the finding's."""

    call: str
    library: str
    error: int
    code: str
    reason: str
    site: Site


@_sent(FROM_C)
class Saw(NamedTuple):
    """A real GPU answered a launch, or else an opt-in. `shared` is static plus dynamic."""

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
    """`entry` is the function of `library` that was called from outside it."""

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
    """An allocation did not fit. `needed` is with the device's others, or zero for the host's."""

    needed: Size
    test: str


@_sent(FROM_C)
@_sent(FROM_GUEST)
class ReadUncomputed(NamedTuple):
    """Host code has read values that no kernel computed."""

    test: str


@_sent(FROM_C)
class Untraced(NamedTuple):
    """CUPTI is absent, or serves another profiler."""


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
    """An autotuned kernel's configurations gave different results. `reason` follows its name."""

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
    """An op whose kernels did not run, and for which the CPU could not stand in after all."""

    what: str


@_sent(FROM_GUEST)
class CpuLacks(NamedTuple):
    """An op of aten's has raised an error with this text, because the CPU lacks it."""

    text: str


@_sent(FROM_GUEST)
class CpuFailed(NamedTuple):
    """An op's CPU implementation refused arguments that its CUDA one took."""

    op: str
    error: str


@_sent(FROM_GUEST)
class Raised(NamedTuple):
    """Nothing caught this exception."""

    error: Thrown
    test: str


# Tests.


@_sent(FROM_GUEST)
class PytestStarted(NamedTuple):
    """A pytest that a test has started is nested, and that test answers for its failures."""

    is_nested: bool


@_sent(FROM_GUEST)
class Collected(NamedTuple):
    tests: tuple[str, ...]


@_sent(FROM_GUEST)
class CaseStarted(NamedTuple):
    test: str


@_sent(FROM_GUEST, ReviewReply)
class Review(NamedTuple):
    """The facts of one phase of a test: `collect`, `setup`, `call` or `teardown`."""

    test: str
    phase: str
    # `passed`, `failed`, `skipped` or `xfailed`, as pytest has it.
    outcome: str
    # Why it was skipped, or failed with no exception.
    reason: str
    milliseconds: int
    error: Thrown
    # In the test, its fixtures or its module: host code has read unknown values, a comparison of
    # such values was left out, or the CPU stood in for a kernel.
    read_uncomputed: bool
    compared_uncomputed: bool
    stood_in: bool
    # A comparison failed by no more than the rounding of an aten op.
    differs_by_rounding: bool


@_sent(FROM_GUEST)
class PytestEnded(NamedTuple):
    status: int


@_sent(FROM_GUEST, FaultsReply)
class FaultsOf(NamedTuple):
    test: str
