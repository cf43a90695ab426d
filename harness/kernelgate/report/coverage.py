"""Joins the coverage of several checks or shards. A line has run if it has in any of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kernelgate.report.model import Coverage, SourceCoverage


def join_coverage(parts: Sequence[Coverage]) -> Coverage:
    ran, missed = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for each in (each for part in parts for each in part.files):
        ran[each.file].update(each.ran)
        missed[each.file].update(each.missed)
    files = (
        SourceCoverage(f, (*sorted(ran[f]),), (*sorted(missed[f] - ran[f]),)) for f in sorted(ran)
    )
    kernels = sum((Counter(part.kernels) for part in parts), Counter[str]())
    families = dict(each for part in parts for each in part.instructions.items())
    return Coverage(kernels, tuple(files), families)
