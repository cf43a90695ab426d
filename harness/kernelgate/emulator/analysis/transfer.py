"""Transfer functions: how a result varies across lanes, given how the operands vary."""

import operator
from collections.abc import Callable

from kernelgate.emulator.analysis import affine as math
from kernelgate.emulator.analysis.affine import Affine
from kernelgate.emulator.analysis.opcodes import inputs_of, traits_of
from kernelgate.emulator.analysis.traits import Operation, Uniformity
from kernelgate.emulator.ptx.model import Immediate, Instruction, Named, Operand, Register

Known = Callable[[Register | Named], Affine | None]
_INTEGERS = {f"{kind}{bits}": bits for kind in "bus" for bits in (16, 32, 64)}
_PLAIN = {"lo", "wide", "to", "global", "shared", "shared::cta", "local", "const", "param"}
_BITWISE = {Operation.AND: operator.and_, Operation.OR: operator.or_, Operation.XOR: operator.xor}
# The host base address of shared or local memory, which is aligned to at least 128 bytes.
_WINDOW = math.uniform(64, -128)


def has_uniform_results(instruction: Instruction, known: Known) -> bool:
    """Returns whether the instruction's results are warp-uniform."""
    uniformity = traits_of(instruction).uniformity
    if uniformity is Uniformity.BY_MEMBERS:
        return all(math.is_uniform(_operand(each, 32, known)) for each in instruction.operands[-1:])
    if uniformity is Uniformity.BY_INPUTS:
        return all(math.is_uniform(known(each)) for each in inputs_of(instruction))
    return uniformity is Uniformity.ALWAYS


def integer_result(instruction: Instruction, known: Known) -> Affine | None:
    """Returns the affine value of an integer instruction's result, or None if it is not affine.

    Lane 0 of an affine result depends only on lane 0 of the inputs.
    """
    operation = traits_of(instruction).operation
    types = [each for each in instruction.modifiers if each not in _PLAIN]
    result = next(iter(instruction.operands), None)
    given = instruction.operands[1:]
    if not (types and isinstance(result, Register) and all(t in _INTEGERS for t in types)):
        return None
    bits = _INTEGERS[types[-1]]
    is_signed = types[-1][0] == "s"
    wide = bits * 2 if "wide" in instruction.modifiers else _INTEGERS[types[0]]
    if result.bits != wide or not given:
        return None
    a = _operand(given[0], bits, known)
    b = None
    amount = bits
    if len(given) > 1:
        b = _operand(given[1], bits, known)
        amount = _amount(given[1])
    match operation, len(given):
        case Operation.MOVE, 1:
            return a
        case Operation.CONVERT, 1:
            return math.resize(a, wide, is_signed)
        case Operation.CONVERT_ADDRESS, 1:
            in_window = {"shared", "shared::cta", "local"} & set(instruction.modifiers)
            return math.add(a, _WINDOW) if in_window and bits == 64 else a
        case Operation.ADD, 2:
            return math.add(a, b)
        case Operation.SUBTRACT, 2:
            return math.add(a, math.negate(b))
        case Operation.NEGATE, 1:
            return math.negate(a)
        case Operation.NOT, 1:
            return math.add(math.negate(a), math.constant(bits, -1))
        case (Operation.MULTIPLY, 2) | (Operation.MULTIPLY_ADD, 3):
            product = math.multiply(*(math.resize(each, wide, is_signed) for each in (a, b)))
            if operation is Operation.MULTIPLY:
                return product
            return math.add(product, _operand(given[2], wide, known))
        case Operation.SHIFT_LEFT, 2 if amount < bits:
            return math.multiply(a, math.constant(bits, 1 << amount))
        case Operation.SHIFT_RIGHT, 2 if amount < bits:
            return math.shift_right(a, amount, is_signed)
        case Operation.EXTRACT_FIELD, 3 if amount < bits and not is_signed:
            length = _amount(given[2])
            if length > 255:
                return None
            field = math.constant(bits, math.ones(length))
            return math.bitwise(operator.and_, math.shift_right(a, amount, False), field)
        case ((Operation.AND | Operation.OR | Operation.XOR), 2):
            return math.bitwise(_BITWISE[operation], a, b)
        case Operation.SELECT, 3 if math.is_uniform(_operand(given[2], 1, known)):
            return None if a and a.widened else math.join(a, b)
    return None


def _amount(operand: Operand) -> int:
    """Returns a constant shift amount or field length, or an out-of-range value for a variable."""
    return operand.value % 2**32 if isinstance(operand, Immediate) else 2**32


def _operand(operand: Operand, bits: int, known: Known) -> Affine | None:
    if isinstance(operand, Immediate):
        return math.uniform(bits) if operand.float_bits else math.constant(bits, operand.value)
    if isinstance(operand, Named) or (isinstance(operand, Register) and not operand.selector):
        return math.resize(known(operand), bits)
    return None
