"""What GitHub shows of a report: annotations on source lines, and the job's summary."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from kernelgate.render import markdown, text
from kernelgate.report.model import Report

# GitHub takes 1 MiB of summary from a step, and shows ten annotations of each level.
SUMMARY_BYTES, ANNOTATIONS = 1_000_000, 10
_LONGEST_MESSAGE = 2000
_CUT = "**The summary is cut short here. report.md has the rest.**"


def _data(value: str) -> str:
    return text.one_line(value)[:_LONGEST_MESSAGE].replace("%", "%25").replace("##[", "## [")


def _property(value: str) -> str:
    return _data(value).replace(":", "%3A").replace(",", "%2C")


def annotations(report: Report) -> Iterator[str]:
    """Yields GitHub's annotation commands for the errors and warnings.

    Errors come first, and within each level the findings with a source line. Accepted findings get
    no annotation.
    """
    shown = [each for each in text.findings(report) if each.finding.severity != "note"]
    seen: Counter[str] = Counter()
    for each in sorted(shown, key=lambda s: (s.finding.severity != "error", not s.finding.line)):
        finding = each.finding
        seen[finding.severity] += 1
        if seen[finding.severity] <= ANNOTATIONS:
            path = posixpath.normpath(posixpath.join(report.origin.folder, finding.file))
            inside = finding.file and not path.startswith(("/", "../"))
            place = {"file": path, "line": str(finding.line or 1)} if inside else {}
            properties = {**place, "title": f"kernelgate: {each.heading}"}
            listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
            fix = f"%0AFix: {_data(finding.hint)}" if finding.hint else ""
            tests = f"%0A{_data(named)}" if (named := text.named_tests(finding)) else ""
            yield f"::{finding.severity} {listed}::{_data(finding.message)}{tests}{fix}"


def summary(report: Report) -> str:
    """Returns the job's summary as Markdown, cut to GitHub's size limit.

    Every environment's grid comes before any detail, so that a cut loses no grid.
    """
    lines, room = list[str](), SUMMARY_BYTES
    for line in "\n\n".join(markdown.blocks(report, for_summary=True)).splitlines():
        room -= len(line.encode(errors="replace")) + 1
        if room < 0:
            return "\n".join([*lines, "", _CUT, ""])
        lines.append(line)
    return "\n".join([*lines, ""])
