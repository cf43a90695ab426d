"""What PTX is made of. Names that PTX scopes are unique within a routine here."""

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
    # `!p` of a predicate, or `-r` in a video instruction.
    negated: bool = False
    # The part that a video instruction takes: "b0" of `r.b0`.
    selector: str = ""


@dataclass(frozen=True, slots=True)
class Immediate:
    """A float is held as its bits, and `float_bits` is then 32 or 64."""

    value: int
    float_bits: int = 0


@dataclass(frozen=True, slots=True)
class Named:
    """A variable, a routine, a label or a special register. `_` is the sink."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    base: Register | Named | None
    offset: int
    # What follows the address in the brackets, such as a tensor's coordinates.
    rest: tuple["Operand", ...] = ()


@dataclass(frozen=True, slots=True)
class Operands:
    """`{a, b}`, `(a, b)` or `a|b`. `mark` is the first character, or the bar."""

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
    # Its own line, and then each call that it was inlined at. Empty without -lineinfo.
    lines: tuple[SourceLine, ...] = ()
    # Code that the compiler made up or merged is at line 0. A fault there has the last lines given.
    blamed_lines: tuple[SourceLine, ...] = ()

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True, slots=True)
class Label:
    name: str


class Pointer(NamedTuple):
    """In an initialiser: the 8 bytes at `offset` hold the address of `name`, plus `addend`."""

    offset: int
    name: str
    addend: int


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    # It is defined elsewhere, or is the dynamic part of shared memory.
    external: bool = False
    # The bytes after these are zero.
    initial: bytes = b""
    pointers: tuple[Pointer, ...] = ()


@dataclass(frozen=True)
class Routine:
    """A kernel, or a function that device code calls."""

    name: str
    is_kernel: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    body: tuple[Instruction | Label, ...]
    # Those that it declares itself, with its results and parameters.
    variables: dict[str, Variable]
    # The labels of each `.branchtargets` list.
    branch_targets: dict[str, tuple[str, ...]]

    @property
    def instructions(self) -> Iterator[Instruction]:
        return (each for each in self.body if isinstance(each, Instruction))
