import pytest

from kernelgate.render.sentences import sentences
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Cell, Finding, Report

KNOWN = Finding("no-image", "note", "Old.", known="allowed", original_severity="error")


def cell(check, status, *findings, summary="", evidence="static"):
    own = {"findings": findings, "summary": summary, "evidence": evidence}
    return Cell(target="sm90", check=check, status=status, **own)


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (
            [cell("build", "pass"), cell("launch", "pass", evidence="gpu")],
            "passes build and launch, and launch ran on a real GPU",
        ),
        (
            [cell("images", "pass", KNOWN, Finding("no-image", "warning", "New."))],
            "has no new failure in images with 1 warning, but no kernel ran on a real GPU",
        ),
        (
            [cell("import", "fail", Finding("import-error", "error", "Foo.so aborts. It is bad."))],
            "fails import: Foo.so aborts",
        ),
        (
            [cell("build", "error", unchecked("timeout", "It took 9 s.")), cell("ops", "blocked")],
            "could not be checked for build and ops: it took 9 s",
        ),
        (
            [cell("build", "skipped", summary="needs an aarch64 host")],
            "was not checked: needs an aarch64 host",
        ),
        (
            [cell("build", "fail", summary="missing")],
            "has no result for build: its run died or never started",
        ),
    ],
)
def test_a_sentence_claims_no_more_than_ran(cells, said):
    assert [text for _, text in sentences(Report(cells=tuple(cells)))] == [f"sm90 {said}."]
