"""Runs an op's CPU implementation on the virtual GPU's tensors, whose memory is the host's."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from ..errors import forward
from ..protocol.link import IS_SANITIZED, IS_VIRTUAL, library
from ..torch_internals import internals
from . import capture, flows, touches, uncomputed, unwritten

_CPU = torch.device("cpu")
_KEYS = internals.DispatchKey
# The dispatch keys to exclude, since the call has been through all of them once already.
_ABOVE = internals.DispatchKeySet(_KEYS.AutogradFunctionality)
for _key in ("AutogradOther", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA", "Python"):
    _ABOVE = _ABOVE | internals.DispatchKeySet(getattr(_KEYS, _key))
# These ops write all of their first argument, and read none of it.
_OVERWRITING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "exponential_")
# These ops give the values of their inputs to the host. So does a copy to a CPU tensor.
_TELLING = ("aten::_local_scalar_dense", "aten::equal", "aten::nonzero")

# A capture needs no values of these ops. It runs the others for their indices and counts.
_PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_scaled_mm")


class Quietly:
    """Hides the ops in a `with` block from autograd, autocast and every mode.

    The block acts as the device, and so may access the device's memory.
    """

    def __enter__(self) -> None:
        self._guards = internals.DisableTorchFunction(), internals.ExcludeDispatchKeys(_ABOVE)
        for guard in self._guards:
            guard.__enter__()
        if IS_VIRTUAL:
            library.kernelgate_act_as_device()

    def __exit__(self, *error: object) -> None:
        if IS_VIRTUAL:
            library.kernelgate_act_as_host()
        for guard in self._guards:
            guard.__exit__(*error)


def _over(storage: Any, like: Any) -> Any:
    made = torch.empty(0, dtype=like.dtype, device=storage.device)
    made.set_(storage, like.storage_offset(), like.shape, like.stride())
    if like.is_conj() or like.is_neg():
        internals.set_conj(made, like.is_conj())
        internals.set_neg(made, like.is_neg())
    return made


def view_on_cpu(tensor: Any) -> Any:
    storage = tensor.untyped_storage()
    alias = internals.storage_at_pointer(storage.data_ptr(), _CPU, storage.nbytes())
    return _over(alias, tensor)


def _resizable(tensor: Any) -> Any:
    """Returns a CPU copy with the tensor's shape and strides. Unlike a view, it can grow."""
    made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU)
    return forward(made.copy_, view_on_cpu(tensor))


def _copy_to_gpu(tensor: Any, device: Any) -> Any:
    if tensor.layout != torch.strided or tensor.is_quantized:
        return tensor.to(device)
    source = tensor.untyped_storage()
    storage = unwritten.storage_to_overwrite(source.nbytes(), device)
    ctypes.memmove(storage.data_ptr(), source.data_ptr(), source.nbytes())
    if IS_SANITIZED:
        touches.fill(storage)
    return _over(storage, tensor)


def _is_dense(value: Any) -> bool:
    return torch.is_tensor(value) and value.layout == torch.strided and not value.is_nested


def _pair_up(result: Any, planned: Any) -> Iterator[tuple[Any, Any]]:
    """Yields each dense tensor of the CPU's result with the dry run's, if they have one shape."""
    if isinstance(result, (list, tuple)) and isinstance(planned, (list, tuple)):
        for pair in zip(result, planned):
            yield from _pair_up(*pair)
    elif _is_dense(result) and _is_dense(planned) and result.shape == planned.shape:
        yield result, planned


def _fill(planned: Any, output: Any) -> Any:
    """Gives a tensor that a dry run has made the values of the CPU's result."""
    if not planned.is_cuda:
        return planned.copy_(output)
    view_on_cpu(planned).copy_(output)
    if IS_SANITIZED:
        touches.fill(planned.untyped_storage())
    return planned


def device_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns the GPU that an op with these arguments runs on."""
    for value in (kwargs.get("device"), *args, *kwargs.values()):
        devices = (
            [value] if isinstance(value, torch.device) else (t.device for t in tensors_in(value))
        )
        for device in devices:
            if device.type == "cuda" and device.index is not None:
                return device
    return torch.device("cuda", internals.current_device())


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from tensors_in(each)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        mapped = [map_tensors(function, each) for each in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value) if isinstance(value, torch.Tensor) else value


class OnCpu:
    """Runs an op on CPU views of its device tensors. Call an instance under `Quietly`.

    `function` takes the op's arguments, with CPU tensors in place of the device's. Without a
    `rule`, the op's outputs count as initialised.
    """

    def __init__(
        self, schema: Any, function: Callable[..., Any], rule: flows.Rule | None = None
    ) -> None:
        self._function, self._name, self._rule = function, schema.name, rule
        self._only_writes_first = schema.name.removeprefix("aten::") in _OVERWRITING
        self._names = [each.name for each in schema.arguments]
        self._outs = {each.name for each in schema.arguments if each.is_out}
        self._written = [
            argument.name if argument.kwarg_only else position
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]

    def written(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs} if self._written else {}
        return [t for t in tensors_in([given.get(key) for key in self._written]) if t.is_cuda]

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Returns the device tensors whose values the op reads."""
        named = [value for name, value in kwargs.items() if name not in self._outs]
        positional = args[1:] if self._only_writes_first else args
        return [t for t in tensors_in([positional, named]) if t.is_cuda]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any], planned: Any = None) -> Any:
        """`planned` is the result of the op's dry run, whose new tensors get the values."""
        written = self.written(args, kwargs)
        if capture.stream():
            for tensor in written:
                capture.preserve(tensor)
        empty = [tensor for tensor in written if not tensor.numel()]
        try:
            return self._run(args, kwargs, planned, written, empty)
        except RuntimeError:
            if len(empty) == len(written):
                raise
        # A view of device memory cannot grow, so retry with copies. Any other error is raised
        # again.
        return self._run(args, kwargs, planned, written, written)

    def _run(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        planned: Any,
        written: list[Any],
        copied: list[Any],
    ) -> Any:
        """Runs the op once. The tensors in `copied` get CPU memory that the op can resize."""
        pairs = {id(tensor): (tensor, _resizable(tensor)) for tensor in copied}
        capturing = capture.stream()

        def convert(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                if not value.is_cuda:
                    # A graph captures a scalar by value.
                    return value.clone() if capturing and not value.dim() else value
                if id(value) not in pairs:
                    pairs[id(value)] = value, view_on_cpu(value)
                return pairs[id(value)][1]
            if isinstance(value, (list, tuple)):
                return type(value)(map(convert, value))
            return _CPU if isinstance(value, torch.device) else value

        call = partial(self._function, *convert(args), **{k: convert(v) for k, v in kwargs.items()})
        inputs = (
            self.inputs(args, kwargs) if capturing or IS_SANITIZED or uncomputed.exists() else []
        )
        is_uncomputed = uncomputed.is_in(inputs)
        is_left_out = capturing and self._name in _PRODUCTS and not written and _is_dense(planned)
        result = torch.zeros_like(planned, device=_CPU) if is_left_out else call()
        moved = [pairs[id(t)] for t in written if not _same_view(*pairs[id(t)])]
        for tensor, source in moved:
            if tensor.shape != source.shape:
                if tensor.untyped_storage().nbytes():
                    forward(tensor.resize_, source.shape)
                else:
                    tensor.set_(_copy_to_gpu(source, tensor.device))
            forward(view_on_cpu(tensor).copy_, source)

        plans = {id(output): plan for output, plan in _pair_up(result, planned)}

        def restore(output: Any) -> Any:
            for tensor, stand_in in pairs.values():
                if output is stand_in:
                    return tensor
            if any(output is given for given in tensors_in(args)):
                return output
            start = output.layout == torch.strided and output.untyped_storage().data_ptr()
            for tensor, _ in pairs.values() if start else ():
                if tensor.untyped_storage().data_ptr() == start:
                    return _over(tensor.untyped_storage(), output)
            plan = plans.get(id(output))
            if plan is not None and not any(plan is tensor for tensor, _ in pairs.values()):
                return _fill(plan, output)
            return _copy_to_gpu(output, device_of(args, kwargs))

        restored = map_tensors(restore, result)
        if capturing or IS_SANITIZED or uncomputed.exists():
            # A result that views an input has only that input's values, so it is not new output.
            stored = {each.untyped_storage().data_ptr() for each in inputs}
            results = (t for t in tensors_in(restored) if t.is_cuda and t.layout == torch.strided)
            made = [*written, *(t for t in results if t.untyped_storage().data_ptr() not in stored)]
            if capturing or uncomputed.exists():
                uncomputed.propagate(is_uncomputed, made)
            if IS_SANITIZED:
                touches.note(self._name, inputs, made)
                followed = [] if capturing or is_uncomputed else inputs
                self._mark_outputs(call, followed, written, made)
        if capturing:
            outputs = [view_on_cpu(t) if t.is_cuda else t for t in tensors_in(restored)]
            step = partial(_replay, call, outputs, [(view_on_cpu(t), s) for t, s in moved])
            reads, writes = (list(map(view_on_cpu, each)) for each in (inputs, made))
            capture.record(partial(_propagating, step, reads, writes))
        # `convert` refers to itself, and would keep these tensors until the next garbage
        # collection.
        pairs.clear()
        return restored

    def _mark_outputs(
        self, call: partial[Any], inputs: list[Any], written: list[Any], made: list[Any]
    ) -> None:
        """Marks which elements of the outputs are initialised.

        `made` has all the outputs, and `written` those that are not new.
        """
        sources = list(filter(unwritten.may_be_in, inputs))
        mask = None
        if self._name in _TELLING or (self._name == "aten::copy_" and not made):
            unwritten.note_host_use(sources)
        elif sources and self._rule and all(map(unwritten.can_be_followed, [*inputs, *made])):
            named = {**dict(zip(self._names, call.args)), **call.keywords}
            mask = self._rule({name: named[name] for name in named if name not in self._outs})
        if mask is None or not mask.any():
            unwritten.note_written(written)
            return
        for output in {id(each): each for each in made}.values():
            unwritten.note_unwritten(output, mask, sources)


def _same_view(tensor: Any, other: Any) -> bool:
    return bool(tensor.data_ptr() == other.data_ptr() and tensor.shape == other.shape)


def _propagating(step: Callable[[], None], inputs: list[Any], outputs: list[Any]) -> None:
    is_uncomputed = uncomputed.is_in(inputs)
    try:
        step()
    except (IndexError, RuntimeError):
        # An uncomputed index may well be out of range. The outputs are marked as uncomputed below.
        if not is_uncomputed:
            raise
    if uncomputed.exists():
        uncomputed.propagate(is_uncomputed, outputs)


def _replay(call: Callable[[], Any], outputs: list[Any], moved: list[tuple[Any, Any]]) -> None:
    # A tensor that was captured under inference mode can only be written under inference mode.
    with torch.inference_mode(), Quietly():
        for output, new in [*zip(outputs, tensors_in(call())), *moved]:
            if not _same_view(output, new):
                output.copy_(new)
