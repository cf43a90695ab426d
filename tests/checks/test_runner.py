"""A column of checks, made of checks that only record what they were given."""

import dataclasses

import pytest

from kernelgate.checks import CHECKS
from kernelgate.checks.framework.check import Check, Outcome
from kernelgate.checks.framework.context import Context, Facts, NotRunError
from kernelgate.checks.framework.runner import Column, Progress, run_checks
from kernelgate.checks.subject.installation import Environment
from kernelgate.config.matrix import Matrix
from kernelgate.cuda.targets import Target
from kernelgate.errors import CannotCheckError


@pytest.fixture
def context(tmp_path):
    (tmp_path / "logs").mkdir()
    return Context(Target(90), Matrix(tmp_path), Environment(None), tmp_path)


def column(context, *functions):
    rows = [Check(f"c{n}", function) for n, function in enumerate(functions)]
    return run_checks(Column(context), rows, [row.name for row in rows], Progress())


def raises(error):
    def run(context):
        raise error

    return run


def test_a_check_hands_facts_on_and_cannot_write_into_its_context(context):
    done = column(
        context,
        lambda _: Outcome("gpu", "", facts=Facts(gpu="H100")),
        lambda later: Outcome("host", later.facts.gpu),
    )
    assert (done.cells[1].summary, context.facts.gpu) == ("H100", None)
    for frozen in (context, context.facts):
        with pytest.raises(dataclasses.FrozenInstanceError):
            frozen.facts = None


def test_what_did_not_run_is_no_pass_and_stops_no_other_cell(context):
    errors = NotRunError("nothing to do"), CannotCheckError("no tool"), KeyError("our bug")
    cells = column(context, *map(raises, errors), lambda _: Outcome("static", "")).cells
    assert [(cell.status, cell.evidence) for cell in cells] == [
        ("skipped", None),
        ("error", None),
        ("error", None),
        ("pass", "static"),
    ]
    assert "KeyError: 'our bug'" in (context.out / cells[2].log).read_text()


def test_each_check_needs_only_earlier_ones_and_a_fast_one_only_fast_ones():
    for at, check in enumerate(CHECKS.values()):
        assert set(check.needs) <= set(list(CHECKS)[:at])
        assert all(CHECKS[name].in_fast for name in check.needs) or not check.in_fast
    assert [name for name in CHECKS if CHECKS[name].in_fast] == [
        "build",
        "symbols",
        "import",
        "ops",
    ]
