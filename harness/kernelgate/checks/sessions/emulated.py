"""What the emulator did during a check: the evidence, and the coverage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from kernelgate.binary.names import demangle_all
from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.report.evidence import Evidence
from kernelgate.report.model import Coverage, SourceCoverage
from kernelgate.virtual.host.faults import is_toolchain_header
from kernelgate.virtual.host.record import Record


def evidence_of(records: Sequence[Record]) -> Evidence:
    """Returns `emulated` or `virtual` as the evidence of commands that used the virtual GPU.

    A command that launched nothing does not weaken the evidence of the others.
    """
    launching = [record for record in records if record.ran or record.not_run]
    return "emulated" if launching and all(r.is_emulated for r in launching) else "virtual"


def coverage_of(
    records: Sequence[Record], short: Callable[[str], str], more: Iterable[SourceLine] = ()
) -> Coverage | None:
    """Returns the kernels and source lines that ran, or None if no kernel ran.

    `short` gives a file's name for the report. `more` has further source lines, which count as
    missed unless they ran.
    """
    launches = sum((record.ran for record in records), Counter[tuple[str, str]]())
    if not launches:
        return None
    kernels = Counter[str]()
    readable = demangle_all(name for _, name in launches)
    for name, number in zip(readable, launches.values(), strict=True):
        kernels[name] += number
    files: dict[str, dict[int, bool]] = defaultdict(dict)
    for lines in (dict.fromkeys(more, False), *(record.lines for record in records)):
        names = {
            file: short(file)
            for file in {each.file for each in lines}
            if not is_toolchain_header(file)
        }
        for (file, line), ran in lines.items():
            if file in names:
                files[names[file]][line] = files[names[file]].get(line, False) or ran
    covered = (
        SourceCoverage(
            file, *(tuple(n for n in sorted(own) if own[n] is ran) for ran in (True, False))
        )
        for file, own in sorted(files.items())
    )
    families = sorted(each for record in records for each in record.families.items())
    return Coverage(dict(sorted(kernels.items())), tuple(covered), dict(families))
