"""A call of an aten op as JSON, so that any torch can repeat it, and a summary of what it gives.

A case has `op`, `args` and `kwargs`. In those, the dtype `*` stands for the case's `dtype`. A small
tensor has its `values`, and a large one has the `range` from which they are drawn. These keys of a
case are optional: `grad` asks for that many inputs' gradients, `captured` whether a CUDA graph can
hold the call, `tf32` allows that format, and `backends` lists those that attention may use.
"""

import contextlib
import ctypes
import functools
import math
import re
import warnings
import zlib

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

MOST_FLOATS, MOST_INTEGERS = 50, 400
UNIFORM = np.random.RandomState(0).random_sample(2**20)
WEIGHTS = np.cos(np.arange(2**20) * 1.7)
# Whether each failed capture has left cuSOLVER's handle unusable.
spoiled = []
# These ops are undefined on a matrix that is not Hermitian, so their inputs get no imaginary part.
NEED_HERMITIAN = re.compile("cholesky|eigh|eigvalsh|ldl")
NAMED = (torch.dtype, torch.layout, torch.memory_format)


def name_of(value):
    return str(value).removeprefix("torch.")


def extent(shape, strides):
    return 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) if all(shape) else 0


def encode(value, varied):
    """Returns an argument as JSON, with `*` for the dtype `varied`, or raises TypeError."""
    if isinstance(value, torch.Tensor):
        return encode_tensor(value.detach(), varied)
    if isinstance(value, list | tuple):
        return [encode(each, varied) for each in value]
    if isinstance(value, NAMED):
        return {"torch": "*" if value == varied else name_of(value)}
    if isinstance(value, torch.device):
        return {"device": "cuda"}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(type(value))


def encode_tensor(tensor, varied):
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise TypeError(tensor.layout)
    size = extent(tensor.shape, tensor.stride())
    real = tensor.resolve_conj().real
    is_index = tensor.dtype != varied and not real.is_floating_point()
    spec = {"dtype": "*" if tensor.dtype == varied else name_of(tensor.dtype)}
    spec |= {"shape": list(tensor.shape), "strides": list(tensor.stride())}
    if size <= (MOST_INTEGERS if is_index else MOST_FLOATS):
        flat = tensor.as_strided((size,), (1,)).resolve_conj().real.tolist()
        return spec | {"values": [float(f"{x:.3g}") if isinstance(x, float) else x for x in flat]}
    if is_index or not real.isfinite().all():
        raise TypeError("The values of a large tensor matter.")
    return spec | {"range": [float(f"{end:.3g}") for end in (real.min(), real.max())]}


def values_of(spec, size):
    if "values" in spec:
        is_whole = all(isinstance(each, int) for each in spec["values"])
        return torch.tensor(spec["values"], dtype=torch.int64 if is_whole else torch.float64)
    low, high = spec["range"]
    start = zlib.crc32(repr(spec).encode()) % (len(UNIFORM) - size)
    draws = torch.from_numpy(UNIFORM[start : start + size])
    if isinstance(low, int):
        return (draws * (high - low + 1)).long() + low
    return draws * (high - low) + low


def cast(values, dtype, is_real):
    if dtype.is_complex and not is_real:
        return torch.complex(values.double(), values.double().roll(1).nan_to_num(0) / 2).to(dtype)
    if dtype == torch.float4_e2m1fn_x2:
        return cast(values, torch.uint8, is_real).view(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return values.to(dtype)
    if dtype == torch.bool:
        return values > 0
    whole = values.nan_to_num(0, 0, 0).long()
    return (whole if dtype.is_signed else whole.abs()).to(dtype)


def decode(value, dtype, is_real):
    if isinstance(value, list):
        return [decode(each, dtype, is_real) for each in value]
    if not isinstance(value, dict):
        return value
    if "complex" in value:
        return complex(*value["complex"])
    if "device" in value:
        return torch.device(value["device"])
    name = value.get("torch") or value["dtype"]
    named = getattr(torch, dtype if name == "*" else name)
    if "torch" in value:
        return named
    offset = value.get("offset", 0)
    flat = cast(values_of(value, offset + extent(value["shape"], value["strides"])), named, is_real)
    there = flat.view(torch.uint8).cuda().view(named)
    return there.as_strided(value["shape"], value["strides"], offset)


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def summary_of_values(tensor):
    """Returns a checksum of what must be exact, and a norm and a weighted sum of the rest."""
    host = tensor.detach().resolve_conj().resolve_neg()
    if host.element_size() == 1 and host.dtype != torch.bool:
        host = host.view(torch.uint8).cpu().view(host.dtype)
    host = host.cpu()
    if host.dtype == torch.float4_e2m1fn_x2:
        host = host.view(torch.uint8)
    if not (host.is_floating_point() or host.is_complex()):
        return [zlib.crc32(host.long().numpy().tobytes()) & 0xFFFF]
    wide = torch.view_as_real(host.to(torch.complex128)) if host.is_complex() else host.double()
    values = wide.numpy().ravel()
    special = np.isnan(values) + 2 * np.isposinf(values) + 3 * np.isneginf(values)
    checksum = zlib.crc32(special.tobytes()) & 0xFFFF if special.any() else 0
    finite = np.where(special, 0, values).clip(-1e100, 1e100)
    sums = math.sqrt((finite * finite).sum()), (finite * WEIGHTS[: len(finite)]).sum()
    return [checksum, *(float(f"{each:.6g}") for each in sums)]


def summary(result):
    if isinstance(result, float | complex):
        result = torch.tensor(result, dtype=torch.complex128)
    if not isinstance(result, torch.Tensor):
        return result if result is None or isinstance(result, int) else str(result)
    if result.layout != torch.strided:
        return [name_of(result.layout), summary(result.cpu().to_dense())]
    # A stride means nothing in a tensor with no elements, or along a dimension of one.
    axes = zip(result.shape, result.stride(), strict=True)
    strides = [stride * (length > 1 and result.numel() > 0) for length, stride in axes]
    form = {"dtype": name_of(result.dtype), "shape": list(result.shape), "strides": strides}
    return form | {"values": summary_of_values(result)} | ({} if result.is_cuda else {"cpu": True})


@contextlib.contextmanager
def settings(case):
    torch.backends.cuda.matmul.allow_tf32 = case.get("tf32", False)
    torch.backends.cudnn.allow_tf32 = False
    backends = [getattr(SDPBackend, name) for name in case.get("backends", ())]
    with sdpa_kernel(backends) if backends else contextlib.nullcontext():
        yield


def gradients(call, inputs, count):
    """Returns the gradients of the first `count` inputs that can have one."""

    def is_real(value):
        return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())

    learning = [each.requires_grad_() for each in list(filter(is_real, inputs))[:count]]
    outputs = [each for each in leaves(call()) if is_real(each) and each.requires_grad]
    weights = [torch.from_numpy(WEIGHTS[: t.numel()]).view(t.shape).to(t.dtype) for t in outputs]
    given = [weight.to(output.device) for weight, output in zip(weights, outputs, strict=True)]
    return torch.autograd.grad(outputs, learning, given, allow_unused=True)


@functools.cache
def runtime():
    return ctypes.CDLL(f"libcudart.so.{torch.version.cuda.partition('.')[0]}")


@functools.cache
def side_stream():
    return torch.cuda.Stream()


def can_be_captured(call):
    """Captures through the runtime, since a failed capture spoils torch's generator and pools."""
    stream, graph = ctypes.c_void_p(side_stream().cuda_stream), ctypes.c_void_p()
    torch.cuda.synchronize()
    with torch.cuda.stream(side_stream()):
        call()
        torch.cuda.synchronize()
        assert not runtime().cudaStreamBeginCapture(stream, 0)
        try:
            call()
            has_raised = False
        except RuntimeError as error:
            has_raised = True
            spoiled.append("cusolver" in str(error))
        is_broken = runtime().cudaStreamEndCapture(stream, ctypes.byref(graph))
    if graph:
        runtime().cudaGraphDestroy(graph)
    runtime().cudaGetLastError()
    return not (has_raised or is_broken)


def perform(case):
    name, _, overload = case["op"].partition(".")
    op = getattr(getattr(torch.ops.aten, name), overload or "default")
    form = case["dtype"], bool(NEED_HERMITIAN.search(name))
    args = decode(case["args"], *form)
    kwargs = {key: decode(each, *form) for key, each in case["kwargs"].items()}
    call = functools.partial(op, *args, **kwargs)
    with settings(case):
        if case.get("captured"):
            return can_be_captured(call)
        if "grad" in case:
            return gradients(call, leaves(args), case["grad"])
        result = call()
        return args[0] if result is None and args else result


def answer(case):
    """Returns the summaries of a case's results, or its error."""
    warnings.simplefilter("ignore")
    try:
        result = perform(case)
        torch.cuda.synchronize()
        with np.errstate(all="ignore"):
            gives = {"gives": [summary(each) for each in leaves(result)]}
        return gives | {"is_fatal": True} if any(spoiled) else gives
    except Exception as error:
        refusal = {"raises": type(error).__name__, "says": str(error).partition("\n")[0][:70]}
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return refusal | {"is_fatal": True}
    return refusal
