"""The video instructions, which CUB and the `__v` intrinsics use for small integers."""

import re
from collections.abc import Callable
from dataclasses import replace

from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.comparisons import ORDERED
from kernelgate.emulator.codegen.isa.conversions import clamp
from kernelgate.emulator.codegen.isa.registry import translates
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.ptx.model import Operand, Register

# Each operation works on integers that are wide enough not to overflow.
_OPERATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "absdiff": lambda a, b: abs(a - b),
    "min": Value.min,
    "max": Value.max,
    "avrg": lambda a, b: a + b + (a + b >= 0).to(a.kind) >> 1,
}
_SCALAR = ("add", "sub", "absdiff", "min", "max", "shl", "shr", "set")


def _selected(insn: InsnContext, at: int, pattern: str) -> tuple[Operand, str]:
    operand = insn.operand(at)
    if not isinstance(operand, Register) or not operand.selector:
        return operand, ""
    if not re.fullmatch(pattern, operand.selector):
        raise insn.damaged()
    return replace(operand, selector=""), operand.selector


def _signs(insn: InsnContext) -> list[str]:
    """Returns the signedness, "u" or "s", of the result and of the two inputs."""
    signs = [insn.need("u32", "s32")[0] for _ in range(2 if "set" in insn.opcode else 3)]
    return ["u", *signs][-3:]


def _operation(insn: InsnContext, name: str) -> Callable[[Value, Value], Value]:
    if name == "set":
        compare = ORDERED[insn.need(*ORDERED)]
        return lambda a, b: compare(a, b).to(a.kind)
    if name in ("shl", "shr"):
        wraps = insn.need("clamp", "wrap") == "wrap"
        shift = Value.__lshift__ if name == "shl" else Value.__rshift__
        # The hardware's intermediate result has 34 bits.
        return lambda a, b: shift(a, b & 31 if wraps else b.min(32)) << 30 >> 30
    return _OPERATIONS[name]


def _part(selector: str) -> tuple[int, int]:
    """Returns the width and the index that a selector such as "h1" stands for."""
    return (8 if selector[0] == "b" else 16, int(selector[1])) if selector else (32, 0)


@translates(*(f"v{name}" for name in _SCALAR))
def scalar(insn: InsnContext) -> None:
    """Translates a scalar video instruction.

    The variants on which an SM90 and the ISA disagree are not supported.
    """
    signs = _signs(insn)
    inputs = []
    for at in (1, 2):
        operand, chosen = _selected(insn, at, "b[0-3]|h[01]")
        bits, index = _part(chosen)
        inputs.append(unpack(insn.get(operand, "b32"), f"{signs[at]}{bits}")[index].to("s64"))
    result = _operation(insn, insn.opcode[1:])(*inputs)
    if signs[0] == "s" and insn.take("sat"):
        result = clamp(result, "s32")
    if _selected(insn, 0, ".*")[1]:
        raise insn.lacking()
    insn.set(result.to("u32") + insn.get(3, "u32") if insn.take("add") else result.to("u32"))


@translates(*(f"v{name}{count}" for name in (*_OPERATIONS, "set") for count in (2, 4)))
def packed(insn: InsnContext) -> None:
    count = int(insn.opcode[-1])
    signs = _signs(insn)
    bits = 32 // count
    letter = "h" if count == 2 else "b"
    target, mask = _selected(insn, 0, f"{letter}[0-{count - 1}]+")
    sources = [_selected(insn, at, f"{letter}[0-{2 * count - 1}]{{{count}}}") for at in (1, 2)]
    pool = [part for operand, _ in sources for part in unpack(insn.get(operand, "b32"), f"u{bits}")]
    inputs = []
    for at, (_, selector) in enumerate(sources):
        order = map(int, selector[:0:-1]) if selector else range(at * count, (at + 1) * count)
        inputs.append([pool[index].view(f"{signs[at + 1]}{bits}").to("s32") for index in order])
    results = list(map(_operation(insn, insn.opcode[1:-1]), *inputs))
    if insn.take("sat"):
        results = [clamp(each, f"{signs[0]}{bits}").to("s32") for each in results]
    chosen = set(map(int, mask[1:])) or set(range(count))
    total = insn.get(3, "s32")
    if insn.take("add"):
        return insn.set(sum((results[at] for at in sorted(chosen)), total), target)
    old = unpack(total, f"u{bits}")
    parts = [results[at].to(f"u{bits}") if at in chosen else old[at] for at in range(count)]
    return insn.set(pack(parts), target)
