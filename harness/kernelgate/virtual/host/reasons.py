"""Why a launch was not run, and what to do about that."""

from typing import NamedTuple

from kernelgate.cuda.targets import Image
from kernelgate.virtual.guest.messages import Fate
from kernelgate.virtual.host.modules import Function
from kernelgate.virtual.host.settings import BUDGET_VARIABLE

_GET_PTX = "Build it with `kernelgate run`, which keeps the PTX, or with -lineinfo or +PTX."
_CAUSE = "See the note on that kernel."


class Reason(NamedTuple):
    # It completes "The kernel was not run: ...".
    why: str
    hint: str = ""


REASONS: dict[Fate | str, Reason] = {
    "off": Reason("emulation is off"),
    "refused": Reason("the launch was refused"),
    Fate.NOT_LOADED: Reason(
        "its compiled code did not load", "Put KERNELGATE_CACHE where programs may be run."
    ),
    Fate.NO_ARGUMENTS: Reason("the launch lacks arguments", "Pass one for each parameter."),
    Fate.OVER_BUDGET: Reason(
        "the launch is over the budget", f"Launch it on less data, or raise {BUDGET_VARIABLE}."
    ),
    Fate.OUT_OF_TIME: Reason(
        "emulation has used its share of the timeout", "Raise the timeout, or use less data."
    ),
    Fate.NO_MEMORY: Reason("this machine ran out of memory for it", "Launch fewer threads."),
    Fate.ON_UNKNOWN_VALUES: Reason(
        "it stopped on values from an earlier kernel that was not run", _CAUSE
    ),
    Fate.LARGE_AND_UNKNOWN: Reason(
        "it is large, and works on values from an earlier kernel that was not run", _CAUSE
    ),
    Fate.AFTER_UNRUN: Reason("an earlier kernel of the same op was not run", _CAUSE),
    Fate.LACKING: Reason(
        "the emulator lacks what one of its tensor maps or matrix descriptors asks for",
        "Run it on a real GPU.",
    ),
    Fate.AFTER_FAULT: Reason("an earlier kernel has faulted"),
}


def no_ptx(function: Function) -> Reason:
    return Reason(f"there is no PTX of its {function.image} image", _GET_PTX)


def other_arch(image: Image | None, other: Image) -> Reason:
    why = f"there is no PTX of its {image} image, and {other} is another program"
    return Reason(why, _GET_PTX)
