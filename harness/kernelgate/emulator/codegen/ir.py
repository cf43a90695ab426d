"""Writes LLVM IR as text, from arithmetic on Python objects.

A value is a scalar, or a vector with one element for each lane. The two mix freely, so an
instruction's meaning is written once, and is computed once for a warp whose lanes all agree.
llvmlite's own builder has no such mixing, and takes several times as long.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterator, Sequence

WARP = 32
ALL_LANES = 2**WARP - 1
_FLOATS = {"f16": "half", "f32": "float", "f64": "double"}
_LIKELY = ', !prof !{!"branch_weights", i32 2000, i32 1}'


@functools.cache
def llvm_type(kind: str, lanes: int = 1) -> str:
    """Returns the LLVM type of a kind, which is "ptr", or a letter and a width as in PTX.

    A predicate has the kind "u1".
    """
    element = _FLOATS.get(kind) or (kind if kind in ("ptr", "void") else f"i{kind[1:]}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _literal(kind: str, number: float) -> str:
    if kind[0] == "f":
        if kind == "f32":
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()
    return integer_literal(int(number), int(kind[1:]))


def integer_literal(number: int, bits: int) -> str:
    """Returns the low bits of a number as LLVM spells them, which is with a sign."""
    half = 1 << bits - 1
    return str((number + half) % (2 * half) - half)


class Value:
    """An LLVM value, whose kind selects the operation: `>>` and `<` differ for "s32" and "u32"."""

    __slots__ = ("ir", "kind", "lanes", "number", "text")

    def __init__(
        self, ir: Emitter, text: str, kind: str, lanes: int = 1, number: float | None = None
    ) -> None:
        """Wraps an LLVM operand. `number` is the value of every lane, if that is a constant."""
        self.ir = ir
        self.text = text
        self.kind = kind
        self.lanes = lanes
        self.number = number

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("A value is not known until the kernel runs.")

    @property
    def type(self) -> str:
        return llvm_type(self.kind, self.lanes)

    @property
    def bits(self) -> int:
        return int(self.kind[1:])

    @property
    def is_signed(self) -> bool:
        return self.kind[0] == "s"

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.ir.constant(self.kind, other)

    def splat(self, lanes: int = WARP) -> Value:
        """Broadcasts a scalar to every lane. A vector is returned unchanged."""
        if self.lanes >= lanes:
            return self
        if self.number is not None:
            return Value(self.ir, f"splat ({self})", self.kind, lanes, self.number)
        vector = llvm_type(self.kind, lanes)
        first = self.ir.emit(self.kind, lanes, f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"<{lanes} x i32> zeroinitializer"
        return self.ir.emit(self.kind, lanes, f"shufflevector {first}, {vector} poison, {zeros}")

    def view(self, kind: str) -> Value:
        """Reinterprets the value's bits as another kind."""
        if llvm_type(kind) == llvm_type(self.kind):
            return Value(self.ir, self.text, kind, self.lanes, self.number)
        if self.number is not None and self.lanes == 1 and kind in ("f32", "f64"):
            packed = (int(self.number) % 2**self.bits).to_bytes(self.bits // 8, "little")
            (number,) = struct.unpack("f" if kind == "f32" else "d", packed)
            if number == number:
                return self.ir.constant(kind, number)
        return self.cast("bitcast", kind)

    @property
    def unsigned(self) -> Value:
        return self.view(f"u{self.bits}")

    @property
    def signed(self) -> Value:
        return self.view(f"s{self.bits}")

    def cast(self, how: str, kind: str) -> Value:
        return self.ir.emit(kind, self.lanes, f"{how} {self} to {llvm_type(kind, self.lanes)}")

    def to(self, kind: str) -> Value:
        """Converts the value as C does. A float must be within the range of an integer target."""
        bits = int(kind[1:])
        if self.kind[0] == "f" and kind[0] != "f":
            made = self.cast(f"fpto{kind[0]}i", kind)
            return self.ir.emit(kind, self.lanes, f"freeze {made}")
        if self.kind[0] != "f" and kind[0] == "f":
            return self.cast(f"{self.kind[0]}itofp", kind)
        if bits == self.bits:
            return self.view(kind)
        if kind[0] == "f":
            return self.cast("fpext" if bits > self.bits else "fptrunc", kind)
        return self.cast(
            "trunc" if bits < self.bits else "sext" if self.is_signed else "zext", kind
        )

    def _binary(self, how: str, other: Value | float, kind: str = "") -> Value:
        other = self.like(other)
        lanes = max(self.lanes, other.lanes)
        text = f"{how} {self.splat(lanes)}, {other.splat(lanes).text}"
        return self.ir.emit(kind or self.kind, lanes, text)

    def _by_kind(self, floats: str, signed: str, unsigned: str) -> str:
        return floats if self.kind[0] == "f" else signed if self.is_signed else unsigned

    def __add__(self, other: Value | float) -> Value:
        if self.kind == "ptr":
            offset = other if isinstance(other, Value) else self.ir.constant("s64", other)
            return self.ir.emit("ptr", 1, f"getelementptr i8, {self}, {offset.to('s64')}")
        return self._binary(self._by_kind("fadd", "add", "add"), other)

    def __sub__(self, other: Value | float) -> Value:
        return self._binary(self._by_kind("fsub", "sub", "sub"), other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | float) -> Value:
        return self._binary(self._by_kind("fmul", "mul", "mul"), other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._binary(self._by_kind("fdiv", "sdiv", "udiv"), other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return (
            self.ir.emit(self.kind, self.lanes, f"fneg {self}") if self.kind[0] == "f" else 0 - self
        )

    def __abs__(self) -> Value:
        if self.kind[0] == "f":
            return self.intrinsic("fabs")
        return self.intrinsic("abs", flag=True)

    def __and__(self, other: Value | int) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self._binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        """Shifts left. For both `<<` and `>>`, the amount must be less than the width."""
        return self._binary("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self._binary("ashr" if self.is_signed else "lshr", other)

    def compare(self, how: str, other: Value | float) -> Value:
        """Compares floats. `how` is a condition of LLVM's `fcmp`, such as "une"."""
        return self._binary(f"fcmp {how}", other, "u1")

    def _ordered(self, how: str, other: Value | float) -> Value:
        sign = "" if how in ("eq", "ne") else self.kind[0]
        return self._binary(self._by_kind(f"fcmp o{how}", *[f"icmp {sign}{how}"] * 2), other, "u1")

    def equals(self, other: Value | float) -> Value:
        return self._ordered("eq", other)

    def differs(self, other: Value | float) -> Value:
        return self._ordered("ne", other)

    def __lt__(self, other: Value | float) -> Value:
        return self._ordered("lt", other)

    def __le__(self, other: Value | float) -> Value:
        return self._ordered("le", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._ordered("gt", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._ordered("ge", other)

    @property
    def is_nan(self) -> Value:
        return self.compare("uno", 0)

    def min(self, other: Value | float) -> Value:
        """Returns the smaller value. For floats, the result is `other` if either is a NaN."""
        if self.kind[0] == "f":
            return (self < other).pick(self, other)
        return self.intrinsic(f"{self.kind[0]}min", other)

    def max(self, other: Value | float) -> Value:
        if self.kind[0] == "f":
            return (self > other).pick(self, other)
        return self.intrinsic(f"{self.kind[0]}max", other)

    def pick(self, yes: Value | float, no: Value | float) -> Value:
        """Selects `yes` where this predicate is true, and `no` elsewhere.

        At least one of `yes` and `no` must be a Value.
        """
        model = yes if isinstance(yes, Value) else no
        assert isinstance(model, Value)
        yes = model.like(yes)
        no = model.like(no)
        lanes = max(self.lanes, yes.lanes, no.lanes)
        return self.ir.emit(
            model.kind, lanes, f"select {self}, {yes.splat(lanes)}, {no.splat(lanes)}"
        )

    def intrinsic(self, name: str, *others: Value | float, flag: bool = False) -> Value:
        """Calls an LLVM intrinsic on this value and `others`.

        `flag` appends the `i1 false` that makes intrinsics such as `cttz` defined for every input.
        """
        given = [self, *map(self.like, others)]
        lanes = max(each.lanes for each in given)
        suffix = ("" if lanes == 1 else f"v{lanes}") + ("f" if self.kind[0] == "f" else "i")
        arguments = [each.splat(lanes) for each in given]
        arguments += [self.ir.constant("u1", 0)] if flag else []
        return self.ir.call(f"llvm.{name}.{suffix}{self.bits}", self.kind, *arguments, lanes=lanes)

    def lane(self, index: Value | int) -> Value:
        if self.lanes == 1:
            return self
        at = index if isinstance(index, Value) else self.ir.constant("u32", index)
        return self.ir.emit(self.kind, 1, f"extractelement {self}, {at}")

    def permuted(self, sources: Sequence[int]) -> Value:
        if self.lanes == 1:
            return self
        order = self.ir.vector("u32", sources)
        return self.ir.emit(
            self.kind, len(sources), f"shufflevector {self}, {self.type} poison, {order}"
        )

    def as_mask(self) -> Value:
        """Converts a predicate to a mask with one bit for each lane."""
        if self.lanes == 1:
            return self.signed.to("u32")
        return self.ir.emit("u32", 1, f"bitcast {self} to i32")

    def as_lanes(self) -> Value:
        """Converts a mask to a predicate with one element for each lane."""
        return self.ir.emit("u1", WARP, f"bitcast {self} to <{WARP} x i1>")

    def load(self, kind: str, lanes: int = 1, volatile: bool = False) -> Value:
        how = "load volatile" if volatile else "load"
        return self.ir.emit(kind, lanes, f"{how} {llvm_type(kind, lanes)}, {self}, align 1")

    def store(self, value: Value) -> None:
        self.ir.line(f"store {value}, {self}, align 1")


class Slot:
    """A variable of the generated function. LLVM keeps it in registers where it can."""

    def __init__(self, ir: Emitter, kind: str, lanes: int = 1) -> None:
        self._ir = ir
        self._kind = kind
        self.lanes = lanes
        self._name = ir.fresh("%s")
        ir.slots.append(f"{self._name} = alloca {llvm_type(kind, lanes)}")

    def get(self) -> Value:
        text = f"load {llvm_type(self._kind, self.lanes)}, ptr {self._name}"
        return self._ir.emit(self._kind, self.lanes, text)

    def set(self, value: Value | int) -> None:
        if not isinstance(value, Value):
            value = self._ir.constant(self._kind, value)
        self._ir.line(f"store {value.splat(self.lanes)}, ptr {self._name}")


class Emitter:
    """Accumulates the IR text of one function.

    `declared` collects the declarations of the function's callees, for the module.
    """

    def __init__(self, declared: dict[str, str]) -> None:
        self.slots: list[str] = []
        self._lines: list[str] = []
        self.line = self._lines.append
        self._declared = declared
        self._count = 0

    def finish(self, header: str) -> str:
        return "\n".join([f"{header} {{", *self.slots, *self._lines, "}"])

    def fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, kind: str, lanes: int, text: str) -> Value:
        name = self.fresh("%v")
        self.line(f"{name} = {text}")
        return Value(self, name, kind, lanes)

    def constant(self, kind: str, number: float) -> Value:
        return Value(self, _literal(kind, number), kind, 1, number)

    def vector(self, kind: str, numbers: Sequence[int]) -> Value:
        element = llvm_type(kind)
        text = ", ".join(f"{element} {_literal(kind, number)}" for number in numbers)
        return Value(self, f"<{text}>", kind, len(numbers))

    def call(self, name: str, kind: str, *arguments: Value | int, lanes: int = 1) -> Value:
        """Emits a call and declares the callee. A Python integer is passed as 32 bits."""
        given = [a if isinstance(a, Value) else self.constant("u32", a) for a in arguments]
        result = llvm_type(kind, lanes)
        if name not in self._declared:
            types = ", ".join(each.type for each in given)
            self._declared[name] = f"declare {result} @{name}({types}) nounwind nonlazybind"
        text = f"call {result} @{name}({', '.join(map(str, given))})"
        if kind != "void":
            return self.emit(kind, lanes, text)
        self.line(text)
        return Value(self, "", kind)

    def place(self, label: str) -> None:
        self.line(f"{label}:")

    def jump(self, label: str) -> None:
        self.line(f"br label %{label}")

    def branch(self, condition: Value, yes: str, no: str, likely: bool = False) -> None:
        self.line(f"br {condition}, label %{yes}, label %{no}{_LIKELY if likely else ''}")

    @contextlib.contextmanager
    def unless(self, condition: Value, rarely: bool = True) -> Iterator[None]:
        inside = self.fresh("l")
        after = self.fresh("l")
        self.branch(condition, after, inside, likely=rarely)
        self.place(inside)
        yield
        self.jump(after)
        self.place(after)

    @contextlib.contextmanager
    def each_lane(self, mask: Value) -> Iterator[Value]:
        """Emits a loop over the set bits of a nonzero mask, lowest first, and yields the lane."""
        left = Slot(self, "u32")
        again = self.fresh("l")
        after = self.fresh("l")
        left.set(mask)
        self.jump(again)
        self.place(again)
        now = left.get()
        yield now.intrinsic("cttz", flag=True)
        rest = now & (now - 1)
        left.set(rest)
        self.branch(rest.differs(0), again, after)
        self.place(after)
