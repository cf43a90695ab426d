"""Compares the tests and the evidence of one cell with those of the baseline's cell."""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.report.model import Cell, Change, TestResult

_JUDGED = ("passed", "failed")


def beside(cell: Cell, old: Cell) -> Cell:
    """Marks each of the cell's tests with its result in the baseline's cell, `old`."""
    before = {test.name: test for test in old.tests}
    # A baseline that lists no tests still names, in its findings, the tests that did not pass.
    named = {
        (own, item)
        for own, code in (("failed", "command-failed"), ("not judged", "not-judged"))
        for finding in (() if old.tests else old.findings)
        if finding.code == code
        for item in finding.items
    }
    # pytest reports a file that it skips as a whole, and none of the file's tests.
    passed_files = {t.name.partition("::")[0] for t in old.tests if t.own == "passed"}

    def marked(test: TestResult) -> TestResult:
        was = before.get(test.name)
        if (test.own, test.name) in named or (
            was and (was.own, was.cause) == (test.own, test.cause)
        ):
            return replace(test, in_baseline="same")
        has_passed = was.own == "passed" if was else test.name in passed_files
        return replace(test, in_baseline="passed" if has_passed else None)

    findings = cell.findings
    if (old.evidence, cell.evidence) == ("emulated", "virtual"):
        # A scenario may pass with kernels that were not run, unless they ran in the baseline.
        findings = tuple(
            replace(each, severity="warning", unchecked=True)
            if each.code == "not-emulated"
            else each
            for each in findings
        )
    return replace(cell, tests=tuple(map(marked, cell.tests)), findings=findings)


def cell_changes(cell: Cell, old: Cell) -> Iterator[Change]:
    is_idle_shard = cell.shard and not cell.shard.launches
    if cell.evidence and old.evidence and cell.evidence != old.evidence and not is_idle_shard:
        yield Change(
            cell.target, "evidence", detail=f"{cell.check} from {old.evidence} to {cell.evidence}"
        )
    if old.tests and cell.evidence:
        was, now = ({t.name for t in each.tests if t.own in _JUDGED} for each in (old, cell))
        if cell.shard:
            # The other shards compare their own tests.
            was &= {*(test.name for test in cell.tests), *cell.shard.gone}
        if cell.arguments and (left_out := was - {test.name for test in cell.tests}):
            was -= left_out
            detail = f"{len(left_out):,} not compared, as the arguments left them out"
            yield Change(cell.target, "judged tests", detail=detail)
        if was != now:
            lost, gained = tuple(sorted(was - now)), tuple(sorted(now - was))
            detail = f"from {len(was):,} to {len(now):,}"
            detail += f", in shard {cell.shard.number}" if cell.shard else ""
            yield Change(cell.target, "judged tests", lost, gained, detail)
