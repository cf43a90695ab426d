"""Repeats a saved call on the installed package: python -m kernelgate.probes.replay FILE"""

import copy
import functools
import importlib
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import torch

from kernelgate.probes.accuracy import reproducers
from kernelgate.probes.accuracy.error_stats import worst
from kernelgate.probes.accuracy.tensors import DTYPES, Trial, tensors
from kernelgate.probes.running_guest import at_home


def _functions(saved: dict[str, Any], device: str) -> list[Callable[..., Any]]:
    """Returns the op or layer to call, followed by its references."""
    name = saved["op"]
    # Importing the project registers its ops.
    for module in saved["modules"]:
        importlib.import_module(module)
    if saved["op_reference"]:
        if "::" in name:
            op = functools.reduce(getattr, name.split("::"), torch.ops)
        else:
            op = resolve_name(":".join(name.rsplit(".", 1)))
        return [op, resolve_name(saved["op_reference"])]
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(saved["model"], dtype=DTYPES[saved["dtype"]])
    twin = copy.deepcopy(model).to(at_home(torch.empty(0, device=device)).device)
    model.to(device)
    if saved["reference"]:
        resolve_name(saved["reference"])(twin, **saved["options"])
    resolve_name(saved["patch"])(model, **saved["options"])
    layer, reference = (each.get_submodule(saved["layer"]) for each in (model, twin))
    return [layer, reference, copy.deepcopy(reference).float()]


def main(arguments: list[str]) -> int:
    try:
        (file,) = arguments
        saved = torch.load(file, weights_only=True)
        device, inputs = saved["device"], saved["inputs"]
    except Exception as error:  # torch.load raises many kinds.
        print(f"Name one file from a report's reproducers/. ({error})", file=sys.stderr)
        return 2
    if device == "cuda" and not torch.cuda.is_available():
        print("This call was made on a GPU. Run it under `kernelgate exec`.", file=sys.stderr)
        return 3
    try:
        function, *references = _functions(saved, device)
    except ImportError as error:
        print(f"{error}. Install the wheel that was checked, and run this again.", file=sys.stderr)
        return 3
    args, kwargs = given = reproducers.unpack(inputs, device)
    trial = Trial(given, None, saved["dtype"])
    if not saved["op_reference"]:
        trial.ignore_writes()
    with torch.no_grad():
        outputs = trial.error_stats(function(*args, **kwargs), *references)
    measure = worst(each for stats in outputs for each in stats.measures(saved["dtype"]))
    shapes = ", ".join(f"{t.dtype}{list(t.shape)}".removeprefix("torch.") for t in tensors(given))
    layer = saved["layer"] or "the model"
    print(f"{saved['op']}({shapes}) of {layer}, in {saved['phase']}, on {device}")
    print(f"{'departs' if measure.excess > 1 else 'agrees'}: {measure}")
    return int(measure.excess > 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
