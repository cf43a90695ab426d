"""Storing, judging and merging reports."""

import json
from dataclasses import replace

import pytest

from kernelgate.errors import InputError
from kernelgate.report.codes import unchecked
from kernelgate.report.model import Allowance, Cell, Finding, Origin, Policy, Report
from kernelgate.report.storage import json_schema, read_report, to_json
from kernelgate.verdict.gate import apply_policy
from workshop import ROOT, SCHEMA, contains

BROKEN = Finding("undefined-symbol", "error", "gone", subject="gemm(at::Tensor&)")


def part(target, *findings, source="abc", targets=("sm90", "sm121"), allow=()):
    cell = Cell(target=target, check="symbols", status="pass", evidence="static", findings=findings)
    policy = Policy(targets, allow=allow)
    return apply_policy(Report(origin=Origin("p", source), policy=policy, cells=(cell,)))


def saved(shop, report):
    return shop.write(f"{shop.new_folder('part').name}/report.json", to_json(report)).parent


def test_round_trip(shop):
    report = part("sm90", BROKEN, unchecked("could-not-check", "é\n"))
    assert read_report(saved(shop, report)) == report


def test_a_stored_report_opens_whole():
    """Written on a real H100. It must stay readable: never regenerate it."""
    stored = ROOT / "tests/stored/report-1.json"
    report = read_report(stored)
    assert report.cell("sm90", "accuracy").evidence == "gpu"
    assert contains(json.loads(to_json(apply_policy(report))), json.loads(stored.read_text()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_other_tools_have_saved(shop, encoding):
    stored, file = ROOT / "tests/stored/report-1.json", shop.folder / "rapport daté.json"
    again = json.dumps(json.loads(stored.read_text(), parse_int=float), indent=2, sort_keys=True)
    file.write_text(again, encoding=encoding, newline="\r\n")
    assert read_report(file) == read_report(stored)


def test_shipped_schema_is_current():
    """To write it anew, see "To change the report" in CONTRIBUTING.md."""
    assert json.loads(json.dumps(json_schema())) == SCHEMA


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 2, "cells": []}', "Upgrade kernelgate"),
        ('{"schema": 1, "cel', "not valid JSON"),
        ("[]", "not a kernelgate report"),
        ('{"schema": 1, "cells": [{"target": "sm90"}]}', "cells.0.check is missing"),
        (
            json.dumps({"schema": 1, "cells": [{"target": "a", "check": "b", "status": "ok"}]}),
            "one of: pass",
        ),
        (
            '{"schema": 1, "cells": [{"target": "a", "check": "b", "status": "passed"}]}',
            "mean pass",
        ),
        ('{"schema": 1, "Cells": []}', 'Is "Cells" meant to be "cells"'),
        (
            '{"schema": 1, "cells": [{"target": "a", "check": "b", "status": "pass", "seconds": NaN}]}',
            "cells.0.seconds should be a finite number",
        ),
    ],
)
def test_damaged_report(shop, text, message):
    with pytest.raises(InputError, match=message):
        read_report(shop.write("report.json", text))


def test_allowance_keeps_a_finding_visible_and_judging_twice_changes_nothing():
    allow = (Allowance("undefined-symbol", "on purpose", "gemm*", targets=("sm121",)),)
    assert part("sm90", BROKEN, allow=allow).exit_code == 1
    report = part("sm121", BROKEN, allow=allow)
    (finding,) = report.cells[0].findings
    assert (report.exit_code, finding.severity, finding.known) == (0, "note", "allowed: on purpose")
    assert apply_policy(report) == report
    assert apply_policy(replace(report, policy=Policy())).exit_code == 1


def test_allowance_cannot_turn_what_was_not_checked_into_a_pass():
    report = part("sm90", unchecked("timeout", "slow"), allow=(Allowance("timeout", "slow"),))
    assert report.exit_code == 3


def test_allowance_is_stale_only_once_every_target_has_run(shop):
    allow = (Allowance("undefined-symbol", "long ago"),)
    parts = [part(target, allow=allow) for target in ("sm90", "sm121")]
    assert [each.findings for each in parts] == [(), ()]
    merged = shop.kernelgate("report", *(saved(shop, each) for each in parts))
    assert (merged.code, [f.code for f in merged.report.findings]) == (0, ["stale-allowance"])


@pytest.mark.parametrize(("ran", "is_stale"), [(["launch"], False), (["launch", "accuracy"], True)])
def test_allowance_for_a_kernel_waits_for_each_check_that_runs_kernels(ran, is_stale):
    allow, checks = (Allowance("data-race", "harmless"),), ("launch", "accuracy")
    cells = tuple(Cell(target="sm90", check=c, status="pass", evidence="emulated") for c in ran)
    policy = Policy(("sm90",), allow=allow, launches=True, kernel_checks=checks)
    report = apply_policy(Report(origin=Origin("p"), policy=policy, cells=cells))
    assert [f.code for f in report.findings] == ["stale-allowance"] * is_stale


def test_merge_fails_on_a_missing_cell(shop):
    run = shop.kernelgate("report", saved(shop, part("sm90")))
    assert (run.code, run.row("symbols")) == (1, ["pass", "fail"])
    assert run.only("sm121", "symbols", "missing-cell")
    assert "MISSING" in run.stdout


def test_merge_fails_on_a_folder_with_no_report(shop):
    whole = saved(shop, part("sm90", targets=("sm90",)))
    assert shop.kernelgate("report", whole).code == 0
    assert shop.kernelgate("report", whole, shop.new_folder("died")).code == 1


def test_merge_never_hides_a_failure(shop):
    parts = [saved(shop, each) for each in (part("sm90", BROKEN), part("sm90"), part("sm121"))]
    assert shop.kernelgate("report", *parts).row("symbols") == ["fail", "pass"]


def test_merge_refuses_different_sources(shop):
    parts = [saved(shop, each) for each in (part("sm90"), part("sm121", source="def"))]
    shop.kernelgate("report", *parts).assert_refused(2, "different sources", "part1", "part2")
