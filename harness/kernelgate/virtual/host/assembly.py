"""Refuses the kernels of a module whose PTX ptxas would refuse.

A build and the driver's JIT both assemble a whole file, so one bad instruction leaves every kernel
of that file without code. The refusal names the function that holds the instruction.
"""

import logging
import re

from kernelgate.binary.names import demangle, shorten
from kernelgate.cuda import versions
from kernelgate.cuda.targets import Image
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.errors import NotEmulatedError
from kernelgate.errors import CannotCheckError
from kernelgate.support.text import count
from kernelgate.virtual.host.faults import is_toolchain_header
from kernelgate.virtual.host.modules import Module
from kernelgate.virtual.host.ptxas import complaints_about
from kernelgate.virtual.host.rules import Error, Refusal

_log = logging.getLogger(__name__)


def refuse_assembly(ptx: PtxFile, image: Image) -> Refusal | None:
    """Returns a refusal if ptxas rejects the PTX. `image` is the cubin to be made of it."""
    return next(filter(None, (_refuse_file(part, image) for part in ptx.parts)), None)


def refuse_load(module: Module) -> Refusal | None:
    """Returns a refusal of PTX that a program hands to the driver, which assembles it at once.

    Raises CannotCheckError if the PTX has a version that is known neither here nor to any ptxas.
    """
    if not module.is_bare or not module.built[0].ptx:
        return None
    try:
        if module.image:
            return _refuse_file(PtxFile(module.code), module.loaded_image)
        complaints_about(module.data, module.built[0])
    except (CannotCheckError, NotEmulatedError):
        version = re.search(rb"\.version\s+(\S+)", module.data)
        if version and not versions.driver_for_ptx(versions.parse(version[1].decode("latin-1"))):
            raise
        # Each launch reports that no ptxas has checked its kernel.
        _log.debug("The PTX of %s is not checked as it loads.", module.library, exc_info=True)
    reason = f"is PTX for {module.built[0]}, which {module.target} cannot run"
    return None if module.image else Refusal(Error.InvalidPtx, "no-image", reason)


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
