import sys

from workshop import ROOT

# `Calls` changes torch for good, so this runs in a process of its own.
SCRIPT = """
import torch
from torch._subclasses import FakeTensorMode
from kernelgate.probes.accuracy.calls import Calls

class Plain(torch.nn.Parameter): ...
class Hooked(torch.Tensor): ...

calls, ones = Calls(["aten::neg"]), torch.ones(2)
for x in (ones, Plain(ones), ones.as_subclass(Hooked), FakeTensorMode().from_tensor(ones)):
    with calls.handled_by(None) as counts:
        torch.ops.aten.neg(x)
    print(counts["aten::neg"])
"""


def test_a_call_counts_once_for_every_kind_of_tensor_that_has_values(shop):
    run = shop.plain("-c", SCRIPT, program=[sys.executable], env={"PYTHONPATH": ROOT / "harness"})
    assert run.stdout.split() == ["1", "1", "1", "0"], run.stderr
