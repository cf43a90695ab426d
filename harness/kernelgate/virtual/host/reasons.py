"""Why a launch was not run, and what to do about that."""

from enum import Enum, auto
from typing import NamedTuple

from kernelgate.cuda.targets import Image
from kernelgate.emulator.ptx.module import UnlinkedError
from kernelgate.virtual.guest.protocol.messages import LaunchStatus
from kernelgate.virtual.host.modules import Function
from kernelgate.virtual.host.settings import BUDGET_VARIABLE

_GET_PTX = "Build it with `kernelgate run`, which keeps the PTX, or with -lineinfo or +PTX."
_CAUSE = "See the finding on that kernel."


class Cause(Enum):
    """The class of a `Reason`. The verdict reads this, and never a reason's words."""

    # The user has turned emulation off.
    TURNED_OFF = auto()
    # A GPU would not have run the launch either, and a finding says why.
    PROJECT = auto()
    # kernelgate could not run this kernel: the PTX is missing, the emulator lacks an instruction,
    # or the budget, the time or the memory ran out.
    LIMIT = auto()
    # An earlier kernel was not run, so this one had no real inputs.
    EARLIER_KERNEL = auto()


class Reason(NamedTuple):
    # The words that complete "The kernel was not run: ...".
    why: str
    hint: str = ""
    cause: Cause = Cause.LIMIT


REASONS: dict[LaunchStatus | str, Reason] = {
    "off": Reason("emulation is off", cause=Cause.TURNED_OFF),
    "refused": Reason("the launch was refused", cause=Cause.PROJECT),
    LaunchStatus.NOT_LOADED: Reason(
        "its compiled code did not load", "Put KERNELGATE_CACHE where programs may be run."
    ),
    LaunchStatus.NO_ARGUMENTS: Reason("the launch lacks arguments", "Pass one for each parameter."),
    LaunchStatus.OVER_BUDGET: Reason(
        "the launch is over the budget", f"Launch it on less data, or raise {BUDGET_VARIABLE}."
    ),
    LaunchStatus.OUT_OF_TIME: Reason(
        "emulation has used its share of the timeout", "Raise the timeout, or use less data."
    ),
    LaunchStatus.NO_MEMORY: Reason(
        "this machine ran out of memory for it", "Launch fewer threads."
    ),
    LaunchStatus.ON_UNCOMPUTED_VALUES: Reason(
        "it stopped on values from an earlier kernel that was not run", _CAUSE, Cause.EARLIER_KERNEL
    ),
    LaunchStatus.LARGE_AND_UNCOMPUTED: Reason(
        "it is large, and works on values from an earlier kernel that was not run",
        _CAUSE,
        Cause.EARLIER_KERNEL,
    ),
    LaunchStatus.AFTER_UNRUN: Reason(
        "an earlier kernel of the same op was not run", _CAUSE, Cause.EARLIER_KERNEL
    ),
    LaunchStatus.LACKING: Reason(
        "the emulator lacks what one of its tensor maps or matrix descriptors asks for",
        "Run it on a real GPU.",
    ),
    LaunchStatus.AFTER_FAULT: Reason("an earlier kernel has faulted", cause=Cause.PROJECT),
}


def no_ptx(function: Function) -> Reason:
    return Reason(f"there is no PTX of its {function.image} image", _GET_PTX)


def not_emulated(error: Exception) -> Reason:
    if isinstance(error, UnlinkedError):
        return Reason(str(error), "Compile that file with -lineinfo, which keeps its PTX.")
    return Reason(str(error), "Run it on a real GPU.")


def other_arch(image: Image | None, other: Image) -> Reason:
    why = f"there is no PTX of its {image} image, and {other} is another program"
    return Reason(why, _GET_PTX)
