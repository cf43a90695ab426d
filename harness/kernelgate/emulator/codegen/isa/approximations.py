"""The `.approx` instructions. Results are within the ISA's error bounds, and equal on all CPUs."""

import math
from collections.abc import Callable, Sequence

from kernelgate.emulator.codegen.elementwise import FLOATS, map_floats
from kernelgate.emulator.codegen.formats import FORMATS
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.registry import translates

# Adding this constant to a small f32 rounds it to an integer, held in the low bits of the sum.
_ROUNDER = 1.5 * 2**23


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.intrinsic("fma", x, coefficient)
    return total


def _exp2(x: Value) -> Value:
    x = x.like(129).min(x.like(-151).max(x))
    shifted = x + _ROUNDER
    power = shifted.signed - shifted.like(_ROUNDER).signed
    result = _series(
        x - (shifted - _ROUNDER), [math.log(2) ** n / math.factorial(n) for n in range(8)]
    )
    # The scaling takes two steps, since neither end of the range is a normal power of two.
    for part in (power >> 1, power - (power >> 1)):
        result *= (part + 127 << 23).view("f32")
    return result


def _log2(x: Value) -> Value:
    tiny = x < FORMATS["f32"].smallest_normal
    word = tiny.pick(x * 2.0**24, x).signed
    exponent = word - x.like(math.sqrt(0.5)).signed >> 23
    near_one = (word - (exponent << 23)).view("f32")
    s = (near_one - 1) / (near_one + 1)
    whole = tiny.pick(exponent - 24, exponent).to("f32")
    result = s.intrinsic(
        "fma", _series(s * s, [2 / math.log(2) / n for n in range(1, 11, 2)]), whole
    )
    edge = x.equals(0).pick(-math.inf, (x < 0).pick(math.nan, x))
    return ((x > 0) & (x < math.inf)).pick(result, edge)


def _turns(x: Value) -> Value:
    """Converts an angle in radians to a fraction of a whole turn, from -1/2 to 1/2."""
    turns = x.to("f64") * (0.5 / math.pi)
    return (turns - turns.intrinsic("roundeven")).to("f32")


def _sine_of_turns(turns: Value) -> Value:
    """Returns the sine of an angle from -1/4 to 1/4 of a turn, by its Taylor series."""
    terms = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7)]
    return turns * _series(turns * turns, terms)


def _sin(x: Value) -> Value:
    turns = _turns(x)
    size = abs(turns)
    result = _sine_of_turns((0.5 - size).min(size)).intrinsic("copysign", turns)
    return x.equals(0).pick(x, result)


def _cos(x: Value) -> Value:
    return x.like(1).min(x.like(-1).max(_sine_of_turns(0.25 - abs(_turns(x)))))


def _tanh(x: Value) -> Value:
    size = abs(x)
    small = size * _series(size * size, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    large = 1 - 2 / (_exp2(size * (2 / math.log(2))) + 1)
    return (size < 0.25).pick(small, large).intrinsic("copysign", x)


def _divide_quickly(a: Value, b: Value) -> Value:
    """Divides as `div.approx` does.

    The reciprocal of a divisor over 2**126 is subnormal, and counts as zero.
    """
    return a / (abs(b) > 2.0**126).pick(b * math.inf, b)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "ex2": _exp2,
    "lg2": _log2,
    "sin": _sin,
    "cos": _cos,
    "tanh": _tanh,
    "rcp": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "div": _divide_quickly,
}


@translates(*(f"{name}.approx" for name in _FUNCTIONS), "div.full")
def approximate(insn: InsnContext) -> None:
    type_ = insn.need(*FLOATS)
    function = _FUNCTIONS[insn.opcode]
    if insn.need("approx", "full") == "full":
        function = Value.__truediv__
    if type_ == "f64" and insn.opcode not in ("rcp", "rsqrt"):
        raise insn.lacking()
    if type_ == "f64" and "ftz" in insn.instruction.modifiers:
        function = _by_upper_halves(function)
    map_floats(insn, type_, function, [type_] * (2 if insn.opcode == "div" else 1))


def _by_upper_halves(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def compute(x: Value) -> Value:
        result = function((x.unsigned & -(2**32)).view("f64"))
        return (result.is_nan.pick(2**63 - 1, result.unsigned + 2**31) & -(2**32)).view("f64")

    return compute
