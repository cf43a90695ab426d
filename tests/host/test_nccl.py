"""NCCL against its header, which is all that one GPU lets us compare with."""

from pathlib import Path

import pytest

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("nccl")]


@pytest.fixture(scope="module")
def program(module_shop):
    source = Path(__file__).with_name("ranks.cu").read_text()
    return module_shop.program(source, ["compute_90"], "-lnccl")


def on_ranks(shop, program, name, size, *more):
    return shop.kernelgate(
        "exec", "--target=sm90", f"--devices={size}", "--", program, name, size, *more
    )


@pytest.mark.parametrize(
    ("name", "size", "words"),
    [
        ("ring", 2, "calls ncclSend first"),
        ("ring", 4, "calls ncclSend first"),
        ("group", 3, "calls ncclSend first"),
        ("reduction", 2, "its reduction"),
    ],
)
def test_ranks_that_would_hang_are_found_and_their_twins_pass(shop, program, name, size, words):
    healthy = on_ranks(shop, program, name, size)
    healthy.assert_clean()
    assert healthy.stdout == f"{size - 1}\n"
    faulty = on_ranks(shop, program, name, size, "faulty")
    assert words in faulty.only("sm90", "launch", "kernel-hang").message


def test_an_average_of_halves_is_scaled_before_its_sum_can_overflow(shop, program):
    run = on_ranks(shop, program, "average", 3)
    run.assert_clean()
    assert float(run.stdout) == pytest.approx(40000, rel=2e-3)
