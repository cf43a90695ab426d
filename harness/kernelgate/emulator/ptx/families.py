"""Families of tensor-core and asynchronous instructions, and which were compared with a GPU."""

import re
from collections.abc import Iterable

from kernelgate.emulator.ptx.model import Instruction

# An instruction belongs to the family of the first pattern that matches the start of its mnemonic.
_NOT_COMPARED = {
    r"tcgen05\.mma.*\.sp\b": "sparse tcgen05.mma",
    r"tcgen05": "tcgen05",
    r"mma(?=.*\.sp\b).*(kind::|\.f16\.e[45])": "sparse mma.sync of SM120",
    r"mma\..*kind::": "mma.sync of fp8, fp6 and fp4, with a kind",
    r"(ld|st)matrix.*\.b8": "ldmatrix and stmatrix of bytes",
    r"cp\..*(cta_group|gather4|scatter4)": "tensor copies by pairs of blocks, or of chosen rows",
    r"clusterlaunchcontrol": "clusterlaunchcontrol",
}
_COMPARED = {
    r"wgmma.*\.sp\b": "sparse wgmma",
    r"mma.*\.sp\b": "sparse mma.sync",
    r"wgmma": "wgmma",
    r"wmma": "wmma",
    r"mma\.": "mma.sync",
    r"(ld|st)matrix": "ldmatrix and stmatrix",
    r"cp\..*bulk.*\.tensor": "tensor copies",
    r"tensormap\.replace": "tensormap.replace",
    r"cp\..*bulk\.(shared|global)": "bulk copies",
    r"cp\.async\.c[ag]": "cp.async",
    r"mbarrier": "mbarrier",
    r"mapa|barrier\.cluster|(st|red)\.async": "barriers and shared memory of clusters",
}


def families_of(instructions: Iterable[Instruction]) -> dict[str, bool]:
    """Maps each family in use to whether an SM90 GPU has been recorded running that family."""
    found = {}
    rows = _NOT_COMPARED | _COMPARED
    for mnemonic in {each.mnemonic for each in instructions}:
        if pattern := next((each for each in rows if re.match(each, mnemonic)), None):
            found[rows[pattern]] = pattern in _COMPARED
    return found


def has_products(instructions: Iterable[Instruction]) -> bool:
    pattern = re.compile(r"mma\.|(wmma|wgmma|tcgen05)\.mma")
    return any(map(pattern.match, {each.mnemonic for each in instructions}))
