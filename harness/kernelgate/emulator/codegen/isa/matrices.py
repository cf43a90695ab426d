"""Moves of 8x8 matrices of 16-bit elements, by which Triton changes a tensor's layout.

In memory, each of eight lanes names one row. In registers, lane n holds pair n % 4 of row n / 4.
"""

from collections.abc import Sequence

from kernelgate.emulator.codegen.abi import Meeting
from kernelgate.emulator.codegen.access import Access
from kernelgate.emulator.codegen.affine import ones
from kernelgate.emulator.codegen.forms import Agreement, instruction
from kernelgate.emulator.codegen.ir import ALL_LANES, WARP, Value
from kernelgate.emulator.codegen.isa.warps import meet, own_taint
from kernelgate.emulator.codegen.packing import pack, unpack
from kernelgate.emulator.codegen.step import Step
from kernelgate.emulator.ptx.model import Operand
from kernelgate.emulator.sanitizer.spreading import as_bytes, nonzero_bytes

_SIDE, _PAIRS = 8, 4


def _of_all_lanes(step: Step, value: Value) -> Value:
    """Also of those that the runtime has parted from these."""
    return meet(step, Meeting.SHUFFLE, value, step.mask.like(ALL_LANES))[1]


def _gathered(vectors: Sequence[Value], sources: Sequence[tuple[int, int]]) -> Value:
    """Each lane's source is one of the vectors, and a lane of that."""
    result, *others = (each.permuted([lane for _, lane in sources]) for each in vectors)
    for at, other in enumerate(others, 1):
        result = result.ir.vector("u1", [index == at for index, _ in sources]).pick(other, result)
    return result


def _transposed(matrix: Value) -> Value:
    places = [divmod(lane, _PAIRS) for lane in range(WARP)]
    halves = unpack(matrix, "u16")
    sources = (
        [(row % 2, (2 * pair + n) * _PAIRS + row // 2) for row, pair in places] for n in (0, 1)
    )
    return pack([_gathered(halves, each) for each in sources])


def _registers(step: Step, which: int) -> Sequence[Operand]:
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        step.need(modifier)
    if len(step.items(which)) != int(step.need("x1", "x2", "x4")[1]):
        raise step.damaged()
    return step.items(which)


def _rows(step: Step, which: int, matrices: int) -> Access:
    access = Access(step, which, 4, _PAIRS)
    access.redirect(_of_all_lanes(step, access.addresses), ones(matrices * _SIDE))
    return access


def _finish_together(step: Step) -> None:
    """A row counts as the access of the lane that names it, though all lanes take part."""
    step.watch("kg_met", ALL_LANES, 0, step.number)


@instruction("ldmatrix", agreement=Agreement.NEVER)
def load_matrices(step: Step) -> None:
    targets, transposes = _registers(step, 0), step.take("trans")
    rows = _rows(step, 1, len(targets))
    taints, pairs = [as_bytes(each) for each in rows.taints() if each is not None], rows.load()
    _finish_together(step)

    def matrix(at: int, words: Sequence[Value]) -> Value:
        found = _gathered(words, [(n % _PAIRS, at * _SIDE + n // _PAIRS) for n in range(WARP)])
        return _transposed(found) if transposes else found

    for at, target in enumerate(targets):
        step.set(matrix(at, pairs), target)
        step.set_taint(nonzero_bytes(matrix(at, taints)) if taints else None, target)


@instruction("stmatrix", writes=False)
def store_matrices(step: Step) -> None:
    matrices = [_of_all_lanes(step, step.get(each, "b32")) for each in _registers(step, 1)]
    matrices = list(map(_transposed, matrices)) if step.take("trans") else matrices
    places = [divmod(lane % (len(matrices) * _SIDE), _SIDE) for lane in range(WARP)]
    sources = ([(at, row * _PAIRS + pair) for at, row in places] for pair in range(_PAIRS))
    pairs = [_gathered(matrices, each) for each in sources]
    _rows(step, 0, len(matrices)).store(pairs, [])
    _finish_together(step)


@instruction("movmatrix", agreement=Agreement.NEVER)
def transpose_matrix(step: Step) -> None:
    step.ignore(("sync", "aligned", "m8n8", "trans", "b16"))
    step.set(_transposed(_of_all_lanes(step, step.get(1, "b32"))))
    taint = own_taint(step, 1)
    step.set_taint(taint if taint is None else nonzero_bytes(_transposed(as_bytes(taint))))
