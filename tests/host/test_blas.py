"""cuBLAS and cuBLASLt on the virtual GPU, against a real SM90's answers and cuBLAS's manual."""

import random
from pathlib import Path

import pytest

from host import compare, recordings


def assert_agreement(chosen):
    recording = recordings.load("blas")
    count = len(recording["cases"])
    found = compare.differences("blas", recording, chosen(range(count)))
    assert [row for row in found if row[0] == compare.ACCEPTED] == []
    return found, count


@pytest.mark.emulates
def test_a_sample_of_the_recording_gets_its_answers():
    found, _ = assert_agreement(lambda every: sorted(random.Random(0).sample(every, 200)))
    assert len(found) <= 2, found


@pytest.mark.compiles
@pytest.mark.slow
def test_the_whole_recording_gets_its_answers():
    found, count = assert_agreement(lambda every: every)
    assert count >= 2000
    assert len(found) <= 0.005 * count, found


def test_each_kind_of_difference_is_told_apart():
    case, good = {"compute": "32F", "d": "float32"}, {"statuses": [0], "values": [[0, 9.0, 1.0]]}
    refused, other = {"statuses": [15], "values": []}, good | {"values": [[0, 9.0, 1.01]]}
    pairs = (good, good), (refused, good), (good, refused), (good, other)
    pairs += ((refused, refused | {"statuses": [7]}),)
    assert [compare.blas_difference(case, *pair) for pair in pairs] == [
        *(None, compare.ACCEPTED, "refused here alone", "other values", "another status")
    ]


@pytest.fixture(scope="module")
def program(module_shop):
    source = Path(__file__).with_name("products.cu").read_text()
    return module_shop.program(source, ["compute_90"], "-lcublas", "-lcublasLt")


@pytest.mark.compiles
@pytest.mark.xdist_group("products")
@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("scale", 700, "an address that is not in device memory"),
        ("row scales", 700, "1024 bytes at offset 0 of an allocation of 4"),
        ("device mode", 700, "an address that is not in device memory"),
        ("host mode", 700, "on the host, as its pointer mode says"),
        ("odd address", 716, "no multiple of 2 bytes"),
        ("array", 716, "no multiple of 16 bytes"),
    ],
)
def test_a_bad_pointer_is_a_finding_and_its_twin_is_clean(shop, program, name, error, words):
    shop.execute("sm90", program, name).assert_clean()
    run = shop.execute("sm90", program, name, "faulty")
    code = "misaligned-address" if error == 716 else "illegal-address"
    assert words in run.only("sm90", "launch", code).message
    assert run.stdout == f"{error}\n"


@pytest.mark.compiles
@pytest.mark.xdist_group("products")
@pytest.mark.parametrize(("name", "block"), [("mxfp8", 32), ("nvfp4", 16)])
def test_block_scales_are_blackwells_alone(shop, program, name, block):
    rows = [shop.execute(each, program, name).stdout for each in ("sm90", "sm100", "sm121")]
    assert rows == ["15 0 0\n0\n", *[f"0 {256 + block} {256 * 256 + block}\n0\n"] * 2]
