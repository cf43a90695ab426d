import os
from pathlib import Path

import pytest
import selected


def test_increment():
    assert selected.increment() == selected.start() + 1


def test_double():
    expected = int(Path(__file__).with_name("expected.txt").read_text())
    assert selected.double() == 2 * selected.start() == expected


@pytest.mark.parametrize("turn", [1, 2])
def test_tuned(turn):
    assert selected.tuned() == 15


@pytest.mark.parametrize("turn", [1, 2])
def test_square(request, turn):
    assert request.getfixturevalue("square") == 9


def test_mode():
    assert os.environ.get("SELECTED_MODE") != "broken"
