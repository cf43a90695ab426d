"""PTX's literals and constant expressions."""

import ast
import operator
import re
import struct
from collections.abc import Callable

from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.model import Immediate

_WORD = 2**64
_LONGEST_EXPRESSION = 200
_INTEGER = re.compile(
    r"\b(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,19})U?\b"
)
_FLOAT_BITS = re.compile(r"([-+]?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    ast.Mod: lambda a, b: a % _WORD % (b % _WORD),
    ast.LShift: lambda a, b: a << b % 64,
    ast.RShift: lambda a, b: a >> b % 64,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


def read_immediate(text: str) -> Immediate:
    if found := _FLOAT_BITS.fullmatch(text):
        bits = 32 if found[2] else 64
        sign = 1 << bits - 1 if found[1] == "-" else 0
        return Immediate(int(found[2] or found[3], 16) ^ sign, bits)
    if len(text) <= _LONGEST_EXPRESSION and _DECIMAL.fullmatch(text):
        return Immediate(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
    return Immediate(read_integer(text))


def read_integer(text: str) -> int:
    if found := _INTEGER.fullmatch(text):
        return _literal(found[1])
    if len(text) > _LONGEST_EXPRESSION:
        raise BadPtxError("this is too long for a number", text)
    plain = _INTEGER.sub(lambda found: str(_literal(found[1])), text.replace("WARP_SZ", "32"))
    try:
        if re.fullmatch(r"[-+~*/%<>&|^()\s0-9]+", plain):
            return _evaluate(ast.parse(" ".join(plain.split()), mode="eval").body)
    except (SyntaxError, KeyError, ZeroDivisionError):
        pass
    raise BadPtxError("this is no number, and no declared name", text)


def _literal(text: str) -> int:
    return int(text, 8) if text[0] == "0" and text.isdigit() else int(text, 0)


def _evaluate(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(value)):
            result = value
        case ast.UnaryOp(op, operand):
            result = _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right):
            result = _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case _:
            raise SyntaxError
    return (result + _WORD // 2) % _WORD - _WORD // 2


def bits_of(number: Immediate, width: int, is_float: bool) -> int:
    """Returns the bits of a constant, converted for an operand or element of the given type."""
    if width not in (32, 64) or number.float_bits == width or not (is_float or number.float_bits):
        return number.value % (1 << width)
    value: float = number.value
    if number.float_bits:
        packed = number.value.to_bytes(number.float_bits // 8, "little")
        (value,) = struct.unpack("<f" if number.float_bits == 32 else "<d", packed)
    # The native format "f" turns a value that is too large into an infinity, whereas "<f" raises.
    return int.from_bytes(struct.pack("f" if width == 32 else "d", value), "little")
