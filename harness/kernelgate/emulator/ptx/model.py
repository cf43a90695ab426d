"""The data model of parsed PTX. Names from nested scopes are made unique within a routine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# The width in bits of each type that a register or a variable can have.
WIDTHS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "b128": 128,
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "f32": 32,
    "f64": 64,
}


class SourceLine(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    bits: int
    # Whether the operand is negated: `!p` for a predicate, or `-r` in a video instruction.
    negated: bool = False
    # The byte or half-word selector of a video instruction's operand: "b0" for `r.b0`.
    selector: str = ""


@dataclass(frozen=True, slots=True)
class Immediate:
    """A constant operand. A float is held as its bits, and `float_bits` is then 32 or 64."""

    value: int
    float_bits: int = 0


@dataclass(frozen=True, slots=True)
class Named:
    """The name of a variable, routine, label or special register. `_` is the sink symbol."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    base: Register | Named | None
    offset: int
    # The operands that follow the address in the brackets, such as a tensor's coordinates.
    rest: tuple["Operand", ...] = ()


@dataclass(frozen=True, slots=True)
class Operands:
    """A group of operands: `{a, b}`, `(a, b)` or `a|b`. `mark` is "{", "(" or "|"."""

    mark: str
    items: tuple["Operand", ...]


Operand = Register | Immediate | Named | Address | Operands
SINK = Named("_")


def leaves(operand: Operand | None) -> Iterator[Register | Immediate | Named]:
    if isinstance(operand, Operands):
        for item in operand.items:
            yield from leaves(item)
    elif isinstance(operand, Address):
        for part in (operand.base, *operand.rest):
            yield from leaves(part)
    elif operand is not None:
        yield operand


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Register | None = None
    # The instruction's own source line, then each call site that it was inlined at. The tuple is
    # empty without -lineinfo.
    lines: tuple[SourceLine, ...] = ()
    # The source lines of the latest `.loc` that named any. A fault is reported at these lines if
    # the compiler generated or merged the instruction, and so put it at line 0.
    blamed_lines: tuple[SourceLine, ...] = ()

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True, slots=True)
class Label:
    name: str


class Pointer(NamedTuple):
    """A relocation in an initialiser: the 8 bytes at `offset` hold `&name + addend`."""

    offset: int
    name: str
    addend: int


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    # Whether the variable is defined in another file, or is dynamic shared memory.
    external: bool = False
    # The leading bytes of the initial value. The remaining bytes are zero.
    initial: bytes = b""
    pointers: tuple[Pointer, ...] = ()
    is_managed: bool = False


@dataclass(frozen=True)
class Routine:
    """A kernel, or a function that device code calls."""

    name: str
    is_kernel: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    body: tuple[Instruction | Label, ...]
    # The variables that the routine declares, including its results and parameters.
    variables: dict[str, Variable]
    # The labels of each `.branchtargets` list.
    branch_targets: dict[str, tuple[str, ...]]

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (each for each in self.body if isinstance(each, Instruction))
