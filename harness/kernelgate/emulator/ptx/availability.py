"""The instructions that only some targets have. ptxas refuses them for the others."""

from collections.abc import Callable

from kernelgate.cuda.targets import Image
from kernelgate.emulator.ptx.model import Instruction


def _specific(*families: int) -> Callable[[Image], bool]:
    return lambda image: bool(image.suffix) and image.arch // 10 in families


def _since(arch: int) -> Callable[[Image], bool]:
    return lambda image: image.arch >= arch


_NARROW = "kind::f8f6f4 kind::mxf8f6f4 kind::mxf4 kind::mxf4nvf4"
# An opcode, the modifiers of which it must have one, who has it, and those targets in words.
_RULES: list[tuple[str, str, Callable[[Image], bool], str]] = [
    ("wgmma", "", _specific(9), "sm_90a"),
    ("tcgen05", "", _specific(10, 11), "sm_100a or sm_100f, or another of those families"),
    ("cp", "cta_group::1 cta_group::2", _specific(10, 11), "sm_100a or sm_100f"),
    ("mma", _NARROW, _specific(12), "sm_120a, sm_121a or sm_120f"),
    ("mma", "e4m3 e5m2", _since(89), "sm_89 or newer"),
    ("mma", "bf16 tf32 m16n8k16 m16n8k32", _since(80), "sm_80 or newer"),
    *(
        (name, "b8 b8x16", _specific(10, 11, 12), "sm_100a or a newer `a` or `f` target")
        for name in ("ldmatrix", "stmatrix")
    ),
    ("setmaxnreg", "", _specific(9, 10, 11, 12), "sm_90a or a newer `a` or `f` target"),
    ("tensormap", "replace", _specific(9, 10, 11, 12), "sm_90a or a newer `a` or `f` target"),
    ("clusterlaunchcontrol", "", _since(100), "sm_100 or newer"),
    ("cp", "bulk", _since(90), "sm_90 or newer"),
    ("barrier", "cluster", _since(90), "sm_90 or newer"),
    ("mbarrier", "try_wait expect_tx complete_tx", _since(90), "sm_90 or newer"),
    *((name, "", _since(90), "sm_90 or newer") for name in ("mapa", "elect", "stmatrix")),
    *((name, "", _since(80), "sm_80 or newer") for name in ("cp", "mbarrier")),
]
_OPCODES = {opcode for opcode, *_ in _RULES}


def needed_by(instruction: Instruction, image: Image) -> str:
    """The targets that have it, if this one does not."""
    for opcode, modifiers, has, targets in _RULES if instruction.opcode in _OPCODES else ():
        fits = not modifiers or not set(modifiers.split()).isdisjoint(instruction.modifiers)
        if opcode == instruction.opcode and fits and not has(image):
            return targets
    return ""
