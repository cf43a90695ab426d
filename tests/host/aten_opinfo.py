"""Turns the samples and error inputs of torch's OpInfo into cases. It needs expecttest."""

import contextlib
import itertools
import random
import warnings

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from host.aten_calls import encode, leaves

COMMON = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "bool", "complex64")
RARE = ("uint8", "int8", "int16", "uint16", "uint32", "uint64", "complex32", "complex128")
NARROW = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2")
DTYPES = COMMON + RARE + NARROW
SAMPLES, ERRORS, MOST_ELEMENTS = 6, 8, 20000


class Calls(TorchDispatchMode):
    """Encodes each outermost call of an aten op, before the call can change its arguments."""

    def __init__(self, varied):
        super().__init__()
        self.varied, self.calls = varied, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = list(filter(torch.is_tensor, leaves([args, [*kwargs.values()]])))
        call = None
        if op.namespace == "aten" and sum(each.numel() for each in tensors) <= MOST_ELEMENTS:
            with contextlib.suppress(TypeError, RuntimeError):
                named = {name: encode(each, self.varied) for name, each in kwargs.items()}
                call = {"op": op.__name__.removesuffix(".default")}
                call |= {"args": encode(args, self.varied), "kwargs": named}
        self.calls.append((op, call if call and "args" in call else None))
        return op(*args, **kwargs)


def main_call(info, function, sample, varied, **more):
    """Returns the aten op that a sample leads to, and its call. Either may be None."""
    # Under inference mode, an op that is made of other ops reaches the mode whole.
    with torch.inference_mode(), Calls(varied) as mode, contextlib.suppress(Exception):
        function(sample.input, *sample.args, **sample.kwargs, **more)
    name = info.name.rpartition(".")[2].strip("_")
    named = [pair for pair in mode.calls if name in pair[0].__name__]
    return (named or mode.calls or [(None, None)])[-1]


def out_call(info, sample, varied):
    try:
        result = info.op(sample.input, *sample.args, **sample.kwargs)
        outs = [each.new_empty(0) for each in leaves(result)]
    except Exception:
        return None
    out = outs[0] if torch.is_tensor(result) else tuple(outs)
    return main_call(info, info.op, sample, varied, out=out)[1]


def learning_inputs(info, varied):
    """Returns how many of the op's first floating-point inputs have a gradient."""
    sample = next(iter(info.sample_inputs("cpu", varied, requires_grad=True)))
    given = filter(torch.is_tensor, leaves([sample.input, sample.args]))
    real = (each for each in given if each.is_floating_point() or each.is_complex())
    return len(list(itertools.takewhile(lambda each: each.requires_grad, real)))


def cases_of_samples(info, choices):
    supported = info.supported_dtypes("cpu")
    varied = next(
        (t for t in (torch.float32, torch.int32, torch.complex64) if t in supported), None
    )
    samples = list(itertools.islice(info.sample_inputs("cpu", varied), 200)) if varied else []
    choices.shuffle(samples)
    # A sample with no elements launches nothing, and so says little about dtypes.
    chosen = sorted(samples[:SAMPLES], key=lambda s: not getattr(s.input, "numel", lambda: 1)())
    own = str(varied).removeprefix("torch.")
    for at, sample in enumerate(chosen):
        if at % 2:
            sample = sample.noncontiguous() if torch.is_tensor(sample.input) else sample
        op, call = main_call(info, info.op, sample, varied)
        if not call:
            continue
        others = [each for each in DTYPES if each != own]
        dtypes = [own, *(choices.sample(others[:7], 2) if at else others)]
        yield from (call | {"dtype": dtype} for dtype in dtypes)
        if at < 2 and torch.Tag.nondeterministic_seeded not in op.tags:
            yield call | {"dtype": own, "captured": True}
        if at < 3 and info.supports_autograd and (count := learning_inputs(info, varied)):
            for dtype in (own, choices.choice(("bfloat16", "float16", "float64", "complex64"))):
                yield call | {"dtype": dtype, "grad": count}
        variant = None
        if at == 1 and info.supports_out:
            variant = out_call(info, sample, varied)
        elif at == 2 and info.inplace_variant:
            variant = main_call(info, info.inplace_variant, sample, varied)[1]
        if variant:
            yield from (variant | {"dtype": dtype} for dtype in dtypes)


def cases_of_errors(info, choices):
    errors = list(info.error_inputs("cpu")) if info.error_inputs_func else []
    for error in choices.sample(errors, min(ERRORS, len(errors))):
        if call := main_call(info, info.op, error.sample_input, None)[1]:
            yield call | {"dtype": "float32"}


def infos():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def cases_of(at, seed):
    """Returns the cases of the OpInfo at this position."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    info, choices, cases = infos()[at], random.Random(f"{seed} {at}"), []
    for source in (cases_of_samples, cases_of_errors):
        torch.manual_seed(choices.getrandbits(32))
        # A few ops have samples for a GPU alone, or have none that can be made noncontiguous.
        with contextlib.suppress(Exception):
            for case in source(info, choices):
                cases.append(case)
    return cases
