"""Chooses the tests that a command runs, and keeps what each of them depends on.

A test is carried over from the baseline if it passed there with no finding, and nothing that it
depended on has changed. A deterministic test would then take the same path again.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from kernelgate.checks.framework.check import Outcome
from kernelgate.checks.selection import shards, tables
from kernelgate.checks.selection.dependencies import KERNEL, PACKAGES, Subject, changed
from kernelgate.checks.sessions.command_findings import nothing_launched
from kernelgate.checks.subject.installation import WantedTests
from kernelgate.cuda.targets import Target
from kernelgate.report.model import Finding, TestResult
from kernelgate.support.files import digest
from kernelgate.support.text import count, listing
from kernelgate.virtual.guest.protocol.messages import FileReply, Select, Use
from kernelgate.virtual.host.record import Record

_log = logging.getLogger(__name__)


class Selection:
    """Selects for one command on one target. `subject` is None if uses are not noted."""

    def __init__(self, subject: Subject | None, wanted: WantedTests, target: Target) -> None:
        self._subject, self._shard, self._affected = subject, wanted.shard, wanted.affected
        self._old = old = wanted.earlier.get(str(target))
        self._old_tests = {test.name: test for test in old.tests} if old else {}
        self._table = tables.Reader(old.dependencies if old else None)
        self._unaffected = set(self._find_unaffected()) if wanted.affected else set[str]()
        self._collected: dict[str, None] = {}
        self._carried: dict[str, TestResult] = {}
        # A command may run pytest several times.
        self._splits: set[str] = set()

    @property
    def notes_uses(self) -> bool:
        return self._subject is not None

    def _find_unaffected(self) -> Iterator[str]:
        subject, old, digests = self._subject, self._old, self._table.digests
        if not subject or not old or not digests:
            _log.info("every test runs, since the baseline or this GPU cannot say what they use")
            return
        named = {test for finding in old.findings for test in finding.tests}
        passed = [t for t in old.tests if t.own == t.outcome == "passed" and t.name not in named]
        sets = {test.name: self._table.sets_of(test) for test in passed}
        # Each distinct set is looked at once. Kernels come last, since they may need a compile.
        same = {each for own in sets.values() for each in own}
        for for_kernels in (False, True):
            live = (own for own in sets.values() if same.issuperset(own))
            names = frozenset[str]().union(*{each for own in live for each in own}) - {PACKAGES}
            wanted = sorted(name for name in names if name.startswith(KERNEL) == for_kernels)
            if different := list(changed(subject, digests, wanted)):
                _log.info("%s: since the baseline, %s changed", old.target, listing(different, 20))
            same = {each for each in same if each.isdisjoint(different)}
        yield from (name for name, own in sets.items() if own and same.issuperset(own))

    # What pytest asks, through the device server.

    def describe(self, path: str) -> FileReply:
        return self._subject.describe(path) if self._subject else FileReply(0)

    def left_out(self, question: Select) -> set[str]:
        tests = own = set(question.tests)
        self._collected |= dict.fromkeys(question.tests)
        if self._subject:
            self._subject.note_packages(question)
            self._compare_pytest(self._subject)
        if self._shard:
            seconds = {name: test.seconds for name, test in self._old_tests.items()}
            numbers = shards.split(tests, self._shard.count, seconds)
            self._splits.add(digest(numbers))
            own = {name for name, number in numbers.items() if number == self._shard.number}
        self._carried |= {name: self._old_tests[name] for name in own & self._unaffected}
        return (tests - own) | (own & self._unaffected)

    def _compare_pytest(self, subject: Subject) -> None:
        """Has every test run if pytest has other packages or settings, or a new conftest.py."""
        if self._unaffected:
            digests = {PACKAGES: ""} | self._table.digests
            new = [name for name in subject.conftests() if name not in digests]
            if different := [*changed(subject, digests, [PACKAGES]), *new]:
                _log.info("every test runs, since %s changed", listing(different))
                self._unaffected.clear()

    # The result.

    def _carried_names(self, kind: str) -> set[str]:
        sets = {each for test in self._carried.values() for each in self._table.sets_of(test)}
        return {name.removeprefix(kind) for each in sets for name in each if name.startswith(kind)}

    def carried_ops(self) -> set[str]:
        return self._carried_names(Use.OP)

    def carried_kernels(self) -> set[str]:
        """Returns the stable names of the wheel's kernels that the carried tests have launched."""
        return {name.rpartition("::")[2] for name in self._carried_names(KERNEL)}

    def completed(
        self,
        outcome: Outcome,
        record: Record,
        launched: Counter[tuple[str, str]],
        varied: Collection[str],
    ) -> Outcome:
        """Adds the carried tests, and what all tests depend on, to the command's outcome.

        `launched` counts the launches of the project's kernels, and `varied` has the varied ops.
        """
        ran = {test.name for test in outcome.tests}
        carried = [
            replace(test, carried=True, in_baseline=None)
            for name, test in self._carried.items()
            if name not in ran
        ]
        outcome = self._with_dependencies(outcome, record, carried)
        if not carried and not self._shard:
            said = "all tests were affected; " if self._affected and self._collected else ""
            return replace(outcome, summary=said + outcome.summary)
        earlier = sum(test.launches for test in carried)
        total = launched.total() + earlier
        in_tests = (launched - record.launches_between_tests).total() + earlier
        findings = [each for each in outcome.findings if each.code != "nothing-launched"]
        if carried:
            outcome = self._with_carried(outcome, record, carried)
            findings += self._of_vary(varied)
        if self._shard:
            gone = self._old_tests.keys() - self._collected.keys() if self._collected else ()
            shard = replace(
                self._shard,
                split=digest(sorted(self._splits)) if self._splits else "",
                gone=tuple(sorted(name for name in gone if "::" in name)),
                launches=total,
                launches_in_tests=in_tests,
            )
            summary = f"shard {shard.number} of {shard.count}; {outcome.summary}"
            return replace(outcome, summary=summary, findings=findings, shard=shard)
        return replace(
            outcome, findings=[*findings, *nothing_launched(outcome.tests, total, in_tests)]
        )

    def _with_dependencies(
        self, outcome: Outcome, record: Record, carried: Sequence[TestResult]
    ) -> Outcome:
        subject, digests = self._subject, dict(self._table.digests)
        sets: dict[str, tables.NameSets] = {t.name: self._table.sets_of(t) for t in carried}
        if subject and record.uses.noted:
            shared, own = subject.of_tests(record.uses)
            common = frozenset(shared)
            sets |= {name: (common, frozenset(names)) for name, names in own.items()}
            digests |= {name: subject.digest_of(name) for name in shared.union(*own.values())}
        places = {name: at for at, name in enumerate(self._collected)}
        every = sorted([*outcome.tests, *carried], key=lambda t: places.get(t.name, len(places)))
        tests, table = tables.tabulate(((t, sets.get(t.name, ())) for t in every), digests)
        return replace(outcome, tests=tests, dependencies=table)

    def _with_carried(
        self, outcome: Outcome, record: Record, carried: Sequence[TestResult]
    ) -> Outcome:
        ran = len(outcome.tests) - len(carried)
        said = f"ran {count(ran, 'test')}, and carried {len(carried):,} over from the baseline"
        evidence = outcome.evidence
        if not (record.total or record.gaps) and any(test.launches_run for test in carried):
            evidence = "emulated"
        # The lines that only the carried tests run would seem to be missed.
        coverage = outcome.coverage and replace(outcome.coverage, files=())
        summary = f"{said}; {outcome.summary}"
        return replace(outcome, summary=summary, evidence=evidence, coverage=coverage)

    def _of_vary(self, varied: Collection[str]) -> Iterator[Finding]:
        """Yields the baseline's findings of `vary`, for the ops that this run has not varied."""
        for finding in self._old.findings if self._old else ():
            if finding.varied and finding.varied not in varied:
                severity = finding.original_severity or finding.severity
                yield replace(
                    finding, severity=severity, original_severity=None, known="", reproducer=""
                )
