"""aten's ops on the virtual GPU, against a real SM90's answers."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from host import compare, draws, recordings
from kernelgate.cuda.targets import Target
from kernelgate.virtual.session import open_session

# Matches the op and dtype of each case whose own code in torch 2.14 answers otherwise than in the
# recorded 2.11. torch has dropped two ops, added dtypes to others, and changed the classes of some
# errors, the rules for choosing a backend of attention, and the conversion to fp8, which saturates.
CHANGED = re.compile(
    r"^(cholesky|qr|i?stft|polar|angle|signbit|combinations|_fused_sdp_choice|scaled_dot|_to_copy)"
    r"|^fft_\S+ (bfloat|complex)|^(where|median)\S* (uint[136]|float4)|^group_norm bool"
)
CONVOLUTION = """
import torch
layer, x = torch.nn.Conv2d(16, 16, 3).cuda(), torch.randn(2, 16, 8, 8).cuda()
print(torch.compile(layer)(x.to(memory_format=torch.channels_last)).stride())
"""

TENSOR = {"dtype": "float32", "shape": [2, 3], "strides": [3, 1], "values": [0, 9.0, 1.0]}
GOOD, REFUSED = {"gives": [TENSOR]}, {"raises": "RuntimeError"}


@pytest.mark.parametrize(
    ("real", "virtual", "difference"),
    [
        (GOOD, GOOD, None),
        (REFUSED, REFUSED, None),
        (REFUSED, {"raises": "NotImplementedError"}, None),
        (REFUSED, GOOD, compare.ACCEPTED),
        (GOOD, REFUSED, "refused here alone"),
        (REFUSED, {"raises": "IndexError"}, "another exception"),
        (GOOD, {"gives": [TENSOR | {"strides": [1, 2]}]}, "other strides"),
        (GOOD, {"gives": [TENSOR | {"dtype": "float16"}]}, "another result"),
        (GOOD, {"gives": [TENSOR | {"values": [0, 9.0, 1.01]}]}, "other values"),
    ],
)
def test_each_kind_of_difference_is_told_apart(real, virtual, difference):
    assert compare.aten_difference({"op": "add", "dtype": "float32"}, real, virtual) == difference


def unchanged_since(recording):
    """Returns the positions of the cases that the installed torch should answer as recorded."""
    is_same = torch.__version__ == recording["torch"]
    return [
        at
        for at, case in enumerate(recording["cases"])
        if is_same or not CHANGED.search(f"{case['op']} {case['dtype']}")
    ]


def assert_agreement(recording, chosen, share):
    found = compare.differences("aten", recording, chosen)
    assert [row for row in found if row[0] == compare.ACCEPTED] == []
    assert len(found) <= share * len(chosen), found


@pytest.mark.emulates
def test_a_sample_of_the_recording_gets_its_answers(monkeypatch):
    # torch has a few ops in Triton, which needs GCC. The whole recording's test runs those.
    monkeypatch.setenv("TORCH_DISABLE_NATIVE_JIT", "1")
    recording = recordings.load("aten")
    chosen = sorted(random.Random(0).sample(unchanged_since(recording), 1500))
    # A share of 0.5% has more than twice as many cases in one such sample of a hundred.
    assert_agreement(recording, chosen, 0.01)


@pytest.mark.compiles
@pytest.mark.slow
def test_the_whole_recording_gets_its_answers():
    recording = recordings.load("aten")
    chosen = unchanged_since(recording)
    assert len(chosen) >= 20000
    assert_agreement(recording, chosen, 0.005)


@pytest.mark.real
def test_torch_compiles_assertions_of_strides_hold():
    recording = recordings.load("aten")
    pairs = zip(recording["cases"], recording["answers"], strict=True)
    cases = [case for case, answer in pairs if "gives" in answer and "captured" not in case]
    cases = [each for each in cases if each["dtype"] == "float32" or "attention" in each["op"]]
    with open_session(Target(90), os.environ) as session:
        answers = recordings.answers_of("host.aten_strides", cases, session.env)
    assert {op for each in answers for op in each["failed"]} == set()
    assert len({op for each in answers for op in each["checked"]}) >= 90


@pytest.mark.compiles
def test_a_compiled_convolution_has_cudnns_layout(shop):
    run = shop.execute("sm90", sys.executable, "-c", CONVOLUTION)
    assert (run.code, run.stdout) == (0, "(576, 1, 96, 16)\n"), run.stderr


@pytest.mark.emulates
def test_a_seed_gives_the_numbers_that_it_gives_on_a_gpu():
    recording = recordings.load("draws")
    with open_session(Target(90), os.environ) as session:
        answers = recordings.answers_of("host.draws", recording["cases"], session.env)
    for case, ours, real in zip(recording["cases"], answers, recording["answers"], strict=True):
        assert ours["offset"] == real["offset"], case
        assert ours["values"] == pytest.approx(real["values"], **draws.tolerance(case)), case


@pytest.mark.emulates
def test_what_no_recording_has_agrees_with_plain_arithmetic():
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"]
    with open_session(Target(100), os.environ) as session:
        file = Path(__file__).with_name("unrecorded.py")
        done = subprocess.run([*command, file], env=session.env, capture_output=True, text=True)
    assert "16 passed" in done.stdout, done.stdout + done.stderr
