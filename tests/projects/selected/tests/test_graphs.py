import pytest
import selected

START = 3


@pytest.mark.parametrize("turn", [1, 2])
def test_replay(memory, turn):
    selected.library.capture(memory)
    memory[0] = START
    selected.library.replay()
    assert memory[0] == -3
