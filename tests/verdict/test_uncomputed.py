"""Which failures uncomputed values explain, and when a session counts as emulated."""

import io
from collections import Counter
from pathlib import Path

import pytest

from kernelgate.checks.sessions import command_findings, emulated
from kernelgate.cuda.device import Device
from kernelgate.cuda.targets import Target
from kernelgate.virtual.guest import uncomputed_errors
from kernelgate.virtual.guest.protocol import messages
from kernelgate.virtual.host.device_server import DeviceServer
from kernelgate.virtual.host.jit import Emulation, Jit
from kernelgate.virtual.host.reasons import REASONS
from kernelgate.virtual.host.settings import read_settings

KERNEL = ("lib.so", "fill")
# Each class of error, whether it leaves a test unjudged, and whether it does so for a scenario.
ERRORS = [
    (AssertionError, True, True),
    (IndexError, True, True),
    (KeyError, True, True),
    (ZeroDivisionError, True, True),
    (FloatingPointError, True, True),
    (RuntimeError, True, False),
    (ValueError, True, False),
    (NameError, False, False),
    (TypeError, False, False),
]


@pytest.fixture
def server():
    jit = Jit(Emulation(), Path(), read_settings({}))
    return DeviceServer(Device(Target(90)), io.StringIO(), jit, lambda _: "")


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize(("kind", "in_a_test", "in_a_scenario"), ERRORS)
def test_a_failure_is_explained_by_its_class_and_only_after_a_read(
    server, has_read, kind, in_a_test, in_a_scenario
):
    error, record = kind("it broke"), server.record
    text, is_mistake = f"{kind.__name__}: {error}", uncomputed_errors.is_mistake_in_source(error)
    thrown = messages.Thrown(text, is_mistake_in_source=is_mistake)
    for test in ("", "test_it (call)") if has_read else ():
        server.handle(messages.ReadUncomputed(test))

    review = server.handle(messages.Review("test_it", "call", "failed", "", error=thrown))
    assert bool(review.doubt) == (has_read and in_a_test)

    server.handle(messages.Raised(thrown, ""))
    (finding,) = command_findings.of_command(record, 1, "", Counter([KERNEL]))
    assert finding.code == ("not-judged" if has_read and in_a_test else "command-failed")

    assert uncomputed_errors.is_typical(error) == in_a_scenario
    assert record.values_explain(text) == (has_read and in_a_scenario)


def test_a_probe_and_the_report_agree_on_what_is_emulated(server):
    def answers():
        asked = server.handle(messages.IsEmulated()).value
        return bool(asked), emulated.evidence_of([server.record])

    assert answers() == (False, "virtual")
    server.record.ran[KERNEL] += 1
    assert answers() == (True, "emulated")
    server.record.not_run[*KERNEL, REASONS[messages.LaunchStatus.OVER_BUDGET]] += 1
    assert answers() == (False, "virtual")
