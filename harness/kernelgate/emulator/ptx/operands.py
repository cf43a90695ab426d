"""Parses operands, and resolves their names through nested scopes."""

import re
from dataclasses import dataclass, field, replace

from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.model import Address, Immediate, Named, Operand, Operands, Register
from kernelgate.emulator.ptx.numbers import read_immediate, read_integer
from kernelgate.emulator.ptx.syntax import NAME, split_list

_NAMED = re.compile(rf"([-!]?)\s*({NAME})(?:\.(\w+))?\s*([-+].*|\[[0-9]+\])?", re.S)


@dataclass
class BraceScope:
    """The scope of one pair of braces.

    Names declared in any scope but the outermost get the scope's number as a suffix.
    """

    outer: "BraceScope | None" = None
    suffix: str = ""
    # `registers` has the width of each single register. `ranges` has the width and the length of
    # each numbered range, such as `%r<9>`.
    registers: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The variables and labels that the scope declares.
    names: set[str] = field(default_factory=set)
    _known: dict[str, Operand] = field(default_factory=dict)

    def look_up(self, name: str) -> Register | Named:
        stem = name.rstrip("0123456789")
        scope: BraceScope | None = self
        while scope:
            bits, length = scope.ranges.get(stem, (0, 0))
            if bits and 0 < len(name) - len(stem) < 10 and int(name[len(stem) :]) < length:
                return Register(name + scope.suffix, bits)
            if name in scope.registers:
                return Register(name + scope.suffix, scope.registers[name])
            if name in scope.names:
                return Named(name + scope.suffix)
            scope = scope.outer
        return Named(name)

    def operand(self, text: str) -> Operand:
        if text not in self._known:
            self._known[text] = self._read(text)
        return self._known[text]

    def _list(self, text: str) -> tuple[Operand, ...]:
        return tuple(map(self.operand, split_list(text)))

    def _read(self, text: str) -> Operand:
        ends = text[:1] + text[-1:]
        if ends == "[]":
            return self._address(text)
        if ends == "{}" or (ends == "()" and re.match(rf"\(\s*(\)|{NAME})", text)):
            return Operands(text[0], self._list(text[1:-1]))
        if re.fullmatch(rf"({NAME}|\{{[^|]*\}})\s*\|\s*{NAME}", text):
            return Operands("|", self._list(text.replace("|", ",")))
        found = _NAMED.fullmatch(text)
        if not found or found[2] == "WARP_SZ":
            return read_immediate(text)
        named = self.look_up(found[2])
        if isinstance(named, Register) and not found[4]:
            return replace(named, negated=bool(found[1]), selector=found[3] or "")
        if isinstance(named, Register) or found[1] or (found[4] or "").startswith("["):
            raise BadPtxError("this is no operand", text)
        name = f"{named.name}.{found[3]}" if found[3] else named.name
        return Named(name, read_integer(found[4] or "0"))

    def _address(self, text: str) -> Address:
        first, *rest = split_list(text[1:-1]) or [""]
        others = tuple(map(self.operand, rest))
        found = re.fullmatch(rf"({NAME})\s*([-+].*)?", first, re.S)
        if found:
            return Address(self.look_up(found[1]), read_integer(found[2] or "0"), others)
        number: Immediate = read_immediate(first)
        return Address(None, number.value, others)
