"""Refuses the kernels of a module whose PTX ptxas would refuse.

A build and the driver's JIT both assemble a whole file, so one bad instruction leaves every kernel
of that file without code. The refusal names the function that holds the instruction.
"""

import logging

from kernelgate.binary.names import demangle, shorten
from kernelgate.cuda.targets import Image
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.support.text import count
from kernelgate.virtual.host.faults import is_toolchain_header
from kernelgate.virtual.host.ptxas import complaints_about
from kernelgate.virtual.host.rules import Error, Refusal

_log = logging.getLogger(__name__)


def refuse_assembly(ptx: PtxFile, image: Image) -> Refusal | None:
    """Returns a refusal if ptxas rejects the PTX. `image` is the cubin to be made of it."""
    return next(filter(None, (_refuse_file(part, image) for part in ptx.parts)), None)


def _refuse_file(ptx: PtxFile, image: Image) -> Refusal | None:
    if not (complaints := complaints_about(ptx.data, image)):
        return None
    first, *others = complaints
    more = f", and has {count(len(others), 'more error')}" if others else ""
    said = f'It says "{first.words}" {_place(ptx, first.line)}{more}'
    reason = f"is in a file that ptxas refuses for {image}. {said}"
    return Refusal(Error.InvalidPtx, "unsupported-instruction", reason)


def _place(ptx: PtxFile, line: int) -> str:
    in_ptx = f"at line {line} of the PTX"
    try:
        routine, lines = ptx.origin_of(line)
    except NotEmulatedError:
        _log.debug("Line %d of the PTX could not be traced to its source.", line, exc_info=True)
        return in_ptx
    own = next((each for each in lines if not is_toolchain_header(each.file)), None)
    where = f"at {own.file}:{own.line}" if own else in_ptx
    return f"in {shorten(demangle(routine))}, {where}" if routine else where
