"""junit.xml: a suite for each environment and target, and a case for each cell and test."""

import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

from kernelgate.render import text
from kernelgate.report.model import Cell, Finding, Report, TestResult
from kernelgate.support.text import count

_OUTCOMES = {"fail": "failure", "error": "error", "blocked": "error", "skipped": "skipped"}
_COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def _plain(value: str) -> str:
    """Returns `value` on one line, without the characters that XML cannot hold even escaped."""
    return re.sub("[\ufffe\uffff]", " ", text.one_line(value))


def _describe(finding: Finding) -> str:
    where = f" At {finding.file}:{finding.line}." if finding.file and finding.line else ""
    after = f"Known, {finding.known}" if finding.known else finding.hint
    said = (
        f"{finding.severity} {finding.code}: {finding.message}{where}",
        after,
        text.named_tests(finding),
    )
    lines = " ".join(filter(None, said)), *finding.traceback.splitlines()
    return "\n".join(map(_plain, lines))


def _case(suite: ElementTree.Element, cell: Cell) -> None:
    names = {"classname": suite.get("name", ""), "name": _plain(cell.check)}
    case = ElementTree.SubElement(suite, "testcase", names, time=f"{cell.seconds:.2f}")
    if tag := _OUTCOMES.get(cell.status):
        causes = [f for f in cell.findings if f.severity == "error" or f.unchecked]
        message = _plain(causes[0].message if causes else cell.summary)
        outcome = ElementTree.SubElement(case, tag, message=message)
        outcome.text = "\n".join(map(_describe, causes))
        if causes:
            outcome.set("type", _plain(causes[0].code))
    lines = [
        _plain(f"{text.label(cell)}: {cell.summary}"),
        *filter(None, [text.count_line(cell)]),
        *(_plain(f"{each.name}: {each.status}; {each.summary}") for each in cell.variants),
        *map(_describe, cell.findings),
    ]
    ElementTree.SubElement(case, "system-out").text = "\n".join(lines)


def _test_cases(suite: ElementTree.Element, cell: Cell) -> None:
    findings: dict[str, list[Finding]] = {}
    for finding in cell.findings:
        # The verdict's own findings repeat the test's message, beside those of other tests.
        for name in () if finding.from_review else finding.tests:
            findings.setdefault(name, []).append(replace(finding, tests=()))
    for test in cell.tests:
        names = {
            "classname": _plain(f"{suite.get('name')}.{cell.check}"),
            "name": _plain(test.name),
        }
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{test.seconds:.2f}")
        own = findings.get(test.name, [])
        if test.outcome != "passed":
            tag, message = _test_outcome(test, own)
            ElementTree.SubElement(case, tag, message=_plain(message))
        ran = f"{test.outcome}; {test.launches_run:,} of {count(test.launches, 'launch')} ran"
        ran += ", in the baseline, from which this result is carried over" if test.carried else ""
        ElementTree.SubElement(case, "system-out").text = "\n".join([ran, *map(_describe, own)])


def _test_outcome(test: TestResult, findings: Sequence[Finding]) -> tuple[str, str]:
    """Returns the JUnit tag and message for a test that did not pass.

    An accepted test is reported as skipped, as an xfail is.
    """
    if test.known:
        return "skipped", f"{test.outcome} ({test.known}): {test.message}"
    if test.outcome == "failed":
        faults = (each.message for each in findings if each.severity == "error")
        return "failure", next(faults, test.message)
    if test.outcome == "not judged":
        return "error", f"not judged: {test.message}"
    return "skipped", test.message


def to_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites", name=_plain(text.title(report)))
    suites: dict[str, ElementTree.Element] = {}
    for cell in report.cells:
        name = _plain(f"kernelgate.{cell.environment}.{cell.target}")
        if name not in suites:
            suites[name] = ElementTree.SubElement(root, "testsuite", name=name)
        _case(suites[name], cell)
        _test_cases(suites[name], cell)
    for element in (root, *suites.values()):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for tag, attribute in _COUNTS.items():
            # junit-10.xsd has no such attribute on the root.
            if element is not root or attribute != "skipped":
                element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=False) + "\n"
