"""Why a launch was not run, and what to do about that."""

from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from kernelgate.cuda.targets import Image
from kernelgate.virtual.guest.protocol.messages import LaunchStatus
from kernelgate.virtual.host.modules import Function, Module
from kernelgate.virtual.host.settings import BUDGET_VARIABLE, TEST_SECONDS_VARIABLE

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
    LaunchStatus.TEST_TOO_LARGE: Reason(
        "its test is too large", f"Give the test less data, or raise {TEST_SECONDS_VARIABLE}."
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
    LaunchStatus.LEFT_OUT: Reason(
        "it repeats a launch on values that no kernel computed", cause=Cause.EARLIER_KERNEL
    ),
    LaunchStatus.AFTER_FAULT: Reason("an earlier kernel has faulted", cause=Cause.PROJECT),
}


def no_ptx(function: Function, advice: str) -> Reason:
    return Reason(f"there is no PTX of its {function.image} image", advice)


def other_arch(image: Image | None, other: Image, advice: str) -> Reason:
    return Reason(f"there is no PTX of its {image} image, and {other} is another program", advice)


def how_to_get_ptx(module: Module) -> str:
    """Returns the advice for a module that lacks PTX, by where its code came from."""
    library = module.library_elf
    if module.is_bare or not library or not library.find(".nv_fatbin"):
        return (
            "The program loaded code that was compiled earlier. Delete that file, or the program's "
            "cache of it, and compile it again under `kernelgate exec`, or with -lineinfo."
        )
    if {"site-packages", "dist-packages"} & set(Path(module.library).parts):
        return (
            "Its package was installed with none. If you have the sources, `kernelgate run` in "
            "their folder builds them and keeps the PTX. Otherwise run it on a real GPU."
        )
    return "Build it afresh with NVCC_APPEND_FLAGS=-lineinfo set, which leaves the PTX in it."
