"""Splits tests into shards, and joins the shards' cells again."""

import heapq
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kernelgate.checks.selection import tables
from kernelgate.checks.selection.dependencies import is_same
from kernelgate.checks.sessions.command_findings import nothing_launched
from kernelgate.config.matrix import MAX_SHARDS
from kernelgate.errors import InputError
from kernelgate.report.codes import make_finding
from kernelgate.report.coverage import join_coverage
from kernelgate.report.evidence import weakest
from kernelgate.report.model import Cell, Coverage, Finding, Shard, status_of
from kernelgate.support.files import digest
from kernelgate.support.text import count, listing

# Every test takes some time, also one that a report rounds to none.
_LEAST_SECONDS = 0.005


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise InputError(
            f"--shard is {text!r}. Write it as K/N, such as 2/8, with K from 1 to N, and N at most "
            f"{MAX_SHARDS}."
        )
    return Shard(int(found[1]), int(found[2]))


def split(tests: Collection[str], total: int, seconds: Mapping[str, float]) -> dict[str, int]:
    """Returns each test's shard. Each test, longest first, goes to the shard with the least to do.

    The split depends only on the names and their times, and not on their order.
    """
    known = [seconds[name] for name in tests if name in seconds]
    usual = statistics.fmean(known) if known else 1
    weights = {name: max(seconds.get(name, usual), _LEAST_SECONDS) for name in tests}
    loads, numbers = [(0.0, number) for number in range(1, total + 1)], {}
    # Ties go by a hash, since neighbours in a list of parameters tend to repeat with some period.
    for name in sorted(weights, key=lambda name: (-weights[name], digest(name))):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + weights[name], number))
        numbers[name] = number
    return numbers


def join(parts: Sequence[Cell]) -> Cell:
    """Joins one cell for each shard that has a result, as their checks found them, into one."""
    ran = [part for part in parts if part.evidence or part.findings]
    if not ran:
        return replace(parts[0], shard=None)
    shards = [part.shard for part in ran if part.shard]
    readers = [tables.Reader(part.dependencies) for part in ran]
    found = {t.name: (t, r.sets_of(t)) for p, r in zip(ran, readers, strict=True) for t in p.tests}
    tests, dependencies = tables.tabulate(found.values(), _digests(readers))
    findings = [*_merged(ran), *_missing(ran[0].target, shards)]
    launches = sum(each.launches for each in shards)
    if all(part.evidence for part in ran):
        in_tests = sum(each.launches_in_tests for each in shards)
        findings += nothing_launched(tests, launches, in_tests)
    # A shard that launched nothing does not weaken the evidence of the others.
    launching = [part for part in ran if part.shard and part.shard.launches] or ran
    kinds = [part.evidence for part in launching if part.evidence]
    shown = next((part for part in ran if part.status != "pass"), ran[0])
    return replace(
        shown,
        status=status_of(findings),
        evidence=weakest(kinds) if kinds else None,
        seconds=round(sum(part.seconds for part in ran), 2),
        summary=f"{count(launches, 'launch')} in {count(len(ran), 'shard')}",
        findings=tuple(findings),
        command=re.sub(r" --shard=\d+/\d+", "", shown.command, count=1),
        coverage=_coverage(ran),
        tests=tests,
        dependencies=dependencies,
        shard=None,
    )


def _digests(readers: Iterable[tables.Reader]) -> dict[str, str]:
    """Returns each name's digest, which is not known if the shards' machines disagree on it."""
    found: dict[str, str] = {}
    for name, value in (each for reader in readers for each in reader.digests.items()):
        found[name] = value if is_same(found.get(name, value), value) else ""
    return found


def _missing(target: str, shards: Sequence[Shard]) -> Iterator[Finding]:
    total = shards[0].count
    absent = sorted({*range(1, total + 1)} - {each.number for each in shards})
    if absent:
        names = listing([f"{number}/{total}" for number in absent], 8)
        message = f"No part has shard {names} of {target}: its run died, or never started."
        yield make_finding("missing-cell", message, hint="Run that shard, and merge again.")
    elif len({each.split for each in shards if each.split}) > 1:
        message = (
            f"The shards of {target} have split the tests differently, and may have missed some."
        )
        hint = "Give all shards the same command and baseline, and the tests names that never vary."
        yield make_finding("missing-cell", message, hint=hint)


def _merged(parts: Sequence[Cell]) -> Iterator[Finding]:
    """Yields each finding once, with the tests of all the shards in which it arose."""
    groups: dict[object, list[Finding]] = {}
    for finding in (each for part in parts for each in part.findings):
        place = finding.subject, finding.library, finding.file, finding.line, finding.varied
        key = finding.code, finding.severity, finding.unchecked, *place
        groups.setdefault(key if finding.subject else (key, finding.message), []).append(finding)
    for first, *more in groups.values():
        every = first, *more
        items = Counter(item for each in every for item in each.items)
        if first.code == "not-reached":
            if unreached := [item for item, times in items.items() if times >= len(parts)]:
                noun = first.subject.removesuffix("s")
                message = (
                    f"No shard reached {count(len(unreached), noun)}: {listing(unreached, 4)}."
                )
                yield replace(first, message=message, items=tuple(unreached))
            continue
        tests = tuple(dict.fromkeys(test for each in every for test in each.tests))
        outside = any(each.outside_tests for each in every)
        yield replace(first, items=tuple(items), tests=tests, outside_tests=outside)


def _coverage(cells: Sequence[Cell]) -> Coverage | None:
    if not (parts := [cell.coverage for cell in cells if cell.coverage]):
        return None
    whole = join_coverage(parts)
    # The lines that only the carried tests run would seem to be missed.
    lacks_lines = any(test.carried for cell in cells for test in cell.tests)
    kernels, families = sorted(whole.kernels.items()), sorted(whole.instructions.items())
    return Coverage(dict(kernels), () if lacks_lines else whole.files, dict(families))
