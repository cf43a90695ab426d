"""A probe learns from the running guest what was emulated, and what uncomputed values explain."""

import pytest

from kernelgate.probes import running_guest
from workshop import PROJECTS

SCRIPT = """
    import ctypes, sys, torch
    from kernelgate.probes import running_guest as guest

    def launch(kernel):
        x, out = torch.ones(2, 8, device="cuda")
        ctypes.CDLL(sys.argv[1])[kernel](*(ctypes.c_void_p(t.data_ptr()) for t in (out, x)), None)
        return out

    def show(step):
        errors = IndexError(), RuntimeError()
        print(step, guest.is_emulated(), guest.has_read_uncomputed(), *map(guest.explains, errors))

    assert guest.at_home(launch("doubles_on")).numpy().tolist() == [2] * 8
    show("ran")
    out = launch("lacked_on")
    repr(out)
    show("printed")
    out[0].item()
    show("read")
"""


@pytest.mark.compiles
def test_only_a_read_of_uncomputed_values_explains_an_error(shop):
    library = shop.nvcc((PROJECTS / "launches/values.cu").read_text(), ["compute_90"])
    run = shop.python("sm90", SCRIPT, library)
    assert run.stdout.splitlines() == [
        "ran True False False False",
        "printed False False False False",
        "read False True True False",
    ], run.stderr


def test_a_process_with_no_guest_explains_nothing():
    assert not running_guest.is_emulated()
    assert not running_guest.explains(IndexError())
