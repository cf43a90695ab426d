"""Describes a C struct once, for its C declaration, its offsets and its LLVM constants."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple, overload

from kernelgate.emulator.codegen.ir import integer_literal


class Scalar(NamedTuple):
    """A C type that is no aggregate. In `declaration`, "{}" stands for the field's name."""

    declaration: str
    llvm: str
    size: int


BOOL = Scalar("bool {}", "i8", 1)
U8 = Scalar("uint8_t {}", "i8", 1)
U32 = Scalar("uint32_t {}", "i32", 4)
S32 = Scalar("int32_t {}", "i32", 4)
U64 = Scalar("uint64_t {}", "i64", 8)
S64 = Scalar("int64_t {}", "i64", 8)


def pointer(target: str) -> Scalar:
    return Scalar(f"{target} *{{}}", "ptr", 8)


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class Field:
    """A field of a Struct, which is an array if it has a `shape`.

    A field that `overlays` the one before it forms a union with that field.
    """

    offset: int

    def __init__(
        self,
        element: Scalar | type[Struct],
        *shape: int,
        alignment: int = 0,
        overlays: bool = False,
        default: int | None = None,
    ) -> None:
        self.element, self.shape = element, shape
        self.overlays, self.default = overlays, default
        if isinstance(element, Scalar):
            self.element_size = self.natural_alignment = element.size
        else:
            self.element_size, self.natural_alignment = element.SIZE, element.ALIGNMENT
        self.size = self.element_size * math.prod(shape)
        self.alignment = alignment or self.natural_alignment

    @overload
    def __get__(self, instance: None, owner: type[Struct]) -> Field: ...
    @overload
    def __get__(self, instance: Struct, owner: type[Struct]) -> int: ...
    def __get__(self, instance: Struct | None, owner: type[Struct]) -> Any:
        """Returns the field. An instance's own value of the same name takes precedence."""
        return self


class Struct:
    """A C struct. A subclass lists the fields, and an instance is a constant of the struct.

    An instance takes its values by name alone. A pointer's value is an LLVM constant.
    """

    FIELDS: ClassVar[dict[str, Field]]
    SIZE: ClassVar[int]
    ALIGNMENT: ClassVar[int]
    _DEFAULTS: ClassVar[dict[str, int]]

    def __init_subclass__(cls) -> None:
        """Lays the fields out as a C compiler does."""
        cls.FIELDS = {name: each for name, each in vars(cls).items() if isinstance(each, Field)}
        start = end = 0
        for field in cls.FIELDS.values():
            if not field.overlays:
                start = round_up(end, field.alignment)
            field.offset = start
            end = max(end, start + field.size)
        cls.ALIGNMENT = max(field.alignment for field in cls.FIELDS.values())
        cls.SIZE = round_up(end, cls.ALIGNMENT)
        cls._DEFAULTS = {
            name: field.default for name, field in cls.FIELDS.items() if field.default is not None
        }

    def __init__(self, **values: int | str) -> None:
        given = self._DEFAULTS | values
        if given.keys() != self.FIELDS.keys():
            wrong = ", ".join(sorted(given.keys() ^ self.FIELDS.keys()))
            raise TypeError(
                f"These fields of {type(self).__name__} are missing or unknown: {wrong}."
            )
        vars(self).update(given)

    def as_llvm(self) -> tuple[str, str]:
        """Returns the LLVM type and the LLVM value of the constant."""
        types = []
        values = []
        for name, field in self.FIELDS.items():
            scalar = field.element
            value = getattr(self, name)
            if not isinstance(scalar, Scalar) or field.shape:
                raise TypeError(f"A constant cannot hold {name}, which is no scalar.")
            if scalar.llvm != "ptr":
                value = integer_literal(value, 8 * scalar.size)
            types.append(scalar.llvm)
            values.append(f"{scalar.llvm} {value}")
        return "{" + ", ".join(types) + "}", "{" + ", ".join(values) + "}"
