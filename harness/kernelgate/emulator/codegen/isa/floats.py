"""Floating-point arithmetic that is exactly rounded."""

from collections.abc import Callable

from kernelgate.emulator.codegen.abi import Direction, Rounded
from kernelgate.emulator.codegen.elementwise import FLOATS, HALVES, flush_bits, map_floats
from kernelgate.emulator.codegen.formats import FORMATS, MODES, directed
from kernelgate.emulator.codegen.insn import InsnContext
from kernelgate.emulator.codegen.ir import Value
from kernelgate.emulator.codegen.isa.registry import translates

_NEAREST: dict[Rounded, Callable[..., Value]] = {
    Rounded.ADD: lambda a, b: a + b,
    Rounded.MUL: lambda a, b: a * b,
    Rounded.FMA: lambda a, b, c: a.intrinsic("fma", b, c),
    Rounded.DIV: lambda a, b: a / b,
    # Without the fence, LLVM removes the later test for a NaN as redundant.
    Rounded.SQRT: lambda a: a.intrinsic("sqrt").intrinsic("arithmetic.fence"),
}
# Each opcode's operation, and how many inputs it has.
_OPERATIONS = {
    **dict.fromkeys(("add", "sub"), (Rounded.ADD, 2)),
    **dict.fromkeys(("fma", "mad"), (Rounded.FMA, 3)),
    "mul": (Rounded.MUL, 2),
    "div": (Rounded.DIV, 2),
    "rcp": (Rounded.DIV, 1),
    "sqrt": (Rounded.SQRT, 1),
}


def _fused(a: Value, b: Value, c: Value, mode: str) -> Value:
    """Computes an f32 fma with directed rounding, inline.

    `expf` rounds an fma down, so this case is too common to leave to the runtime.
    """
    nearest = a.intrinsic("fma", b, c)
    product = a.to("f64") * b.to("f64")
    addend = c.to("f64")
    first = abs(product) > abs(addend)
    # Subtracting the result from the larger term is exact, so the sum has the error's sign.
    error = first.pick(product, addend) - nearest.to("f64") + first.pick(addend, product)
    if mode == "rm":
        # When rounding down, terms that cancel give -0.
        minus = ((product.unsigned | addend.unsigned).signed < 0) & nearest.equals(0)
        nearest = (minus & error.equals(0)).pick(-0.0, nearest)
    return directed(nearest, error, mode)


def rounded(insn: InsnContext, operation: Rounded, mode: str, *inputs: Value) -> Value:
    kind = inputs[0].kind
    if mode == "rn":
        return _NEAREST[operation](*inputs)
    if operation is Rounded.FMA and kind == "f32":
        return _fused(inputs[0], inputs[1], inputs[2], mode)
    start = insn.spill(*inputs)
    insn.ir.call(f"kg_round_{kind}", "void", start, operation, Direction[mode.upper()])
    return start.load(kind, max(each.lanes for each in inputs))


@translates(*_OPERATIONS)
def arithmetic(insn: InsnContext) -> None:
    type_ = insn.need(*FLOATS)
    mode = insn.take(*MODES) or "rn"
    operation, count = _OPERATIONS[insn.opcode]
    types = [type_] * count
    if type_ in HALVES and mode != "rn":
        raise insn.lacking()
    # An SM90 ignores `.ftz` on f64.
    if type_ == "f64":
        insn.take("ftz")
    flushes = type_.startswith("f32") and "ftz" in insn.instruction.modifiers
    # From SM100 on, all inputs but the last may be halves.
    if type_ == "f32" and (half := insn.take("f16", "bf16")):
        types[:-1] = [half] * (count - 1)

    def compute(*inputs: Value) -> Value:
        if insn.opcode == "sub" and mode == "rn":
            return inputs[0] - inputs[1]
        if insn.opcode in ("sub", "rcp"):
            inputs = (inputs[0], -inputs[1]) if count == 2 else (inputs[0].like(1), inputs[0])
        # f32 has over twice the digits of a half, so only an fma can suffer double rounding.
        twice = type_ in HALVES and operation is Rounded.FMA
        result = rounded(insn, operation, "odd" if twice else mode, *inputs)
        if not flushes or operation in (Rounded.ADD, Rounded.SQRT):
            return result
        doubled = [each if at == 1 else each * 2 for at, each in enumerate(inputs)]
        return flush_bits(
            result.unsigned, "f32", rounded(insn, operation, mode, *doubled).unsigned
        ).view("f32")

    map_floats(insn, type_, compute, types, mode)


def extreme_of(a: Value, b: Value, larger: bool, keep_nan: bool = False) -> Value:
    """Returns the minimum of two floats, or the maximum if `larger`. -0 is less than +0.

    A NaN operand is ignored, unless `keep_nan` is set.
    """
    x, y = (p.max(q) if larger else p.min(q) for p, q in ((a, b), (b, a)))
    # x and y differ only if the operands are two zeros, or if one is a NaN.
    both = (x.unsigned & y.unsigned if larger else x.unsigned | y.unsigned).view(a.kind)
    if keep_nan:
        return a.compare("uno", b).pick(a + b, both)
    return a.is_nan.pick(b, b.is_nan.pick(a, both))


@translates("min", "max")
def extreme(insn: InsnContext) -> None:
    type_ = insn.need(*FLOATS)
    keep_nan, xorsign, magnitudes = (bool(insn.take(each)) for each in ("NaN", "xorsign", "abs"))

    def compute(*inputs: Value) -> Value:
        result, *others = (abs(each) if magnitudes else each for each in inputs)
        for other in others:
            result = extreme_of(result, other, insn.opcode == "max", keep_nan)
        if xorsign:
            sign = (inputs[0].unsigned ^ inputs[1].unsigned).view(result.kind)
            result = result.intrinsic("copysign", sign)
        return result

    map_floats(insn, type_, compute, [type_] * max(insn.count - 1, 2))


@translates("abs", "neg")
def change_sign(insn: InsnContext) -> None:
    type_ = insn.need(*FLOATS)
    map_floats(insn, type_, lambda a: abs(a) if insn.opcode == "abs" else -a, [type_])


@translates("copysign")
def copy_sign(insn: InsnContext) -> None:
    sign, magnitude = insn.inputs(insn.need("f32", "f64"), 2)
    insn.set(magnitude.intrinsic("copysign", sign))


@translates("testp")
def classify(insn: InsnContext) -> None:
    type_ = insn.need("f32", "f64")
    a = insn.get(1, type_)
    size = abs(a)
    tiny = FORMATS[type_].smallest_normal
    finite = size < float("inf")
    tests = {
        "finite": finite,
        "infinite": size.equals(float("inf")),
        "number": ~a.is_nan,
        "notanumber": a.is_nan,
        # `testp.normal` counts zero as normal.
        "normal": finite & ((size >= tiny) | size.equals(0)),
        "subnormal": (size < tiny) & size.differs(0),
    }
    insn.set(tests[insn.need(*tests)])
