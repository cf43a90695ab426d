"""Replaces each of aten's CUDA kernels with a dry run of it, and a computation on the CPU.

This is done in the dispatcher, because a mode would miss the calls that extensions make.
"""

from __future__ import annotations

import contextlib
import ctypes
import re
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch

from .. import time_limit, uses
from ..calls import CpuLacksError, doubts, tell_once
from ..errors import for_the_caller, ours
from ..protocol.link import SEVERAL, library
from ..protocol.messages import CpuLacks
from ..torch_internals import disable_backends, internals, schema_of
from . import (
    capture,
    copies,
    draws,
    dry_runs,
    flows,
    library_ops,
    rounding,
    sampling,
    sparse,
    touches,
    uncomputed,
)
from .devices import DeviceRule
from .dry_runs import HostCode, Outcome
from .on_cpu import OnCpu, Quietly, device_of, map_tensors, tensors_in
from .values import attention
from .values.adapters import ADAPTERS
from .values.computing import Computation

_MUCH = 2**20
# These ops keep their CUDA kernels: they allocate, or change what a tensor views, and launch
# nothing.
_KEPT = re.compile(
    r"empty(_strided)?|resize_|set_|as_strided|view(_as_real|_as_complex)?|_reshape_alias|unfold"
    r"|is_set_to|record_stream|is_pinned|_pin_memory|_efficientzerotensor|_fused_sdp_choice"
    r"|_nested_view_from_buffer|_make_per_(tensor|channel)_quantized_tensor"
)
# These ops keep their kernels for sparse tensors, which only make, copy or view the parts.
_KEPT_FOR_SPARSE = re.compile(
    r"_?(indices|values)|c?(row|col)_indices|_nnz|_dim[IV]|(sparse|dense)_dim|is_coalesced"
    r"|_coalesced_|_sparse_coo_tensor\w+|empty(_like)?|zeros|zero_|fill_|clone|copy_\w*"
    r"|\w*resize_\w*|permute|select|unsqueeze|view_as_\w+"
)
# These ops have no CUDA kernel of their own, and choose by the device further down.
_COMPOSITE = ("copy_", "convolution", "ldexp.Tensor", "ldexp.out", "ldexp_", "mode.values", "addr_")
# `item` would only stop its dry run, and an exception takes longer than the op. `addr_` compares
# the addresses of two C++ arguments, which a call through Python makes differ.
_WITHOUT_DRY_RUN = ("_local_scalar_dense", "addr_")
_ON_CPU_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_SIZED_BY_VALUES = re.compile(
    r"nonzero|masked_select|_?unique(2|_\w+)?|bincount|repeat_interleave|_coalesce|_to_sparse\w*"
)
_library = internals.new_library("IMPL", "aten", "", "kernelgate", 0)


def install() -> None:
    registered = internals.ops_with_key
    names, implicit = registered("CUDA"), set(registered("CompositeImplicitAutograd"))
    explicit = {name for key in _ON_CPU_KEYS for name in registered(key)}
    on_cpu = explicit | implicit
    of_aten = (name for name in names if name.startswith("aten::") and name in on_cpu)
    chosen = [name.removeprefix("aten::") for name in of_aten]
    adapted = [name for name in ADAPTERS if f"aten::{name}" in names]
    composite = [name for name in _COMPOSITE if f"aten::{name}" in explicit]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that a kernel is being replaced.
        for name in dict.fromkeys([*chosen, *adapted, *composite]):
            if not _KEPT.fullmatch(name.partition(".")[0]):
                _library.impl(name, "CUDA", _Kernel(name, dry_runs.ARE_POSSIBLE).run)
        for key, cpu_key in sparse.CPU_KEYS.items():
            for name in set(registered(key)).intersection(registered(cpu_key)):
                space, _, short = name.partition("::")
                if space == "aten" and not _KEPT_FOR_SPARSE.fullmatch(short.partition(".")[0]):
                    _library.impl(short, key, _SparseKernel(short, False).run_on_parts)
    # cuDNN would lead to kernels that have no CPU counterpart.
    disable_backends(fused_attention=not dry_runs.ARE_POSSIBLE)
    if dry_runs.ARE_POSSIBLE:
        library_ops.install()


class _Kernel:
    """The replacement for one aten op's CUDA kernel, which computes the op on the CPU.

    Everything about the op is looked up at its first call, which keeps `import torch` quick.
    """

    def __init__(self, name: str, has_dry_runs: bool) -> None:
        self._name = name
        self._host_code = HostCode(f"aten::{name}") if has_dry_runs else None

    @cached_property
    def _op(self) -> Any:
        name, _, overload = self._name.partition(".")
        return getattr(getattr(torch.ops.aten, name), overload or "default")

    @cached_property
    def _on_cpu(self) -> OnCpu:
        return OnCpu(schema_of(self._op), self._function(True), self._flow_rule())

    @cached_property
    def _on_cpu_if_undecided(self) -> OnCpu:
        return OnCpu(schema_of(self._op), self._function(False), self._flow_rule())

    def _flow_rule(self) -> flows.Rule | None:
        return flows.rule_of(self._name.partition(".")[0])

    @cached_property
    def _devices(self) -> DeviceRule:
        return DeviceRule(schema_of(self._op))

    @cached_property
    def _is_random(self) -> bool:
        """Attention draws its own seed, since it seldom needs one."""
        is_tagged = torch.Tag.nondeterministic_seeded in self._op.tags
        return is_tagged and self._name not in attention.ADAPTERS

    @cached_property
    def _calls_a_library(self) -> bool:
        return bool(library_ops.NAMES.fullmatch(self._name.partition(".")[0]))

    @cached_property
    def _is_inexact(self) -> bool:
        return bool(rounding.INEXACT.fullmatch(self._name.partition(".")[0]))

    def _function(self, is_accepted: bool) -> Callable[..., Any]:
        compute = Computation(self._name, self._op, is_accepted)
        return partial(draws.draw_op, self._name, compute) if self._is_random else compute

    @cached_property
    def _always_waits(self) -> bool:
        """Returns whether the host waits for the device, for a number or for the result's size."""
        returns = [str(each.type) for each in schema_of(self._op).returns]
        number = bool(returns) and not any("Tensor" in each for each in returns)
        return number or bool(_SIZED_BY_VALUES.fullmatch(self._name.partition(".")[0]))

    @ours("compute an op of aten's on the CPU")
    def run(self, *args: Any, **kwargs: Any) -> Any:
        if dry_runs.state.is_on:
            if not self._host_code:
                raise dry_runs.stop()
            return self._host_code.call_inside(args, kwargs)
        time_limit.require()
        uses.follow_this_thread()
        library.kernelgate_use_runtime()
        start = time_limit.now()
        with Quietly():
            outcome = self._dry_run(args, kwargs)
            if not outcome.is_complete:
                self._devices.refuse_a_mix(args, kwargs)
            waits = self._wait_as_a_gpu_would(args, kwargs, outcome)
            doubts.rounded |= self._is_inexact
            if self._clears_much(args):
                return _clear(args[0])
            if sampling.state.is_on:
                written = self._on_cpu.written(args, kwargs)
                if (result := sampling.left_out(self._op, written, args, kwargs)) is not None:
                    return result
            try:
                return self._compute(args, kwargs, outcome)
            finally:
                time_limit.charge_since(start)
                if self._name == "copy_":
                    copies.note(*args)
                if waits:
                    touches.wait(device_of(args, kwargs))

    def _dry_run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
        if self._name in _WITHOUT_DRY_RUN:
            return Outcome(is_undecided=True)
        # `copies.py` has the effects of a copy that leaves its device. torch's own code would make
        # them real, by recording events and waiting for them.
        is_left_out = self._name == "copy_" and copies.crosses(*args) and not capture.stream()
        if not self._host_code or is_left_out or sampling.state.is_on:
            return Outcome()
        outcome = self._host_code.dry_run(args, kwargs)
        return library_ops.complete(self._op, args, outcome) if self._calls_a_library else outcome

    def _compute(self, args: tuple[Any, ...], kwargs: dict[str, Any], outcome: Outcome) -> Any:
        on_cpu = self._on_cpu_if_undecided if outcome.is_undecided else self._on_cpu
        try:
            if not self._is_random:
                return on_cpu(args, kwargs, outcome.result)
            with contextlib.ExitStack() as scopes:
                if SEVERAL:
                    scopes.enter_context(torch.cuda.device(device_of(args, kwargs)))
                if outcome.is_complete:
                    scopes.enter_context(draws.after_a_dry_run())
                return on_cpu(args, kwargs, outcome.result)
        except NotImplementedError as error:
            lack = CpuLacksError(str(error))
            tell_once(CpuLacks(str(lack).partition("\n")[0]))
            raise for_the_caller(lack) from None
        except (IndexError, RuntimeError) as error:
            may_be_uncomputed = uncomputed.has_read.value or self._reads_uncomputed(args, kwargs)
            if not may_be_uncomputed or not self._takes_other_values(args, kwargs):
                raise
            uncomputed.note_host_read(True)
            explained = IndexError(f"{error}, in values that no kernel computed")
            raise for_the_caller(explained) from None

    def _clears_much(self, args: tuple[Any, ...]) -> bool:
        clears = self._name == "zero_" or (self._name == "fill_.Scalar" and repr(args[1]) == "0")
        return clears and args[0].nbytes >= _MUCH and args[0].is_contiguous()

    def _reads_uncomputed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return uncomputed.exists() and uncomputed.is_in(self._on_cpu.inputs(args, kwargs))

    def _wait_as_a_gpu_would(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], outcome: Outcome
    ) -> bool:
        """Synchronises the stream if this call would on a GPU, and returns whether it did.

        The wait fails as it does on a GPU: during a capture, and after a kernel has trapped.
        """
        if self._name == "copy_":
            # The dispatcher hands over a number in place of the CPU tensor that C++ made of it.
            from_device = isinstance(args[1], torch.Tensor) and args[1].is_cuda
            reads, crosses = not args[0].is_cuda, args[0].is_cuda != from_device
            waits = crosses and args[0].numel() and args[2:] != (True,)
        else:
            masked = self._name == "index.Tensor" and any(
                index.dtype == torch.bool for index in tensors_in(args[1])
            )
            may_read = masked or (self._always_waits and kwargs.get("output_size") is None)
            reads = waits = may_read and not outcome.is_complete
        if reads:
            uncomputed.note_host_read(self._reads_uncomputed(args, kwargs))
        if waits or outcome.waits:
            torch.cuda.current_stream().synchronize()
        return bool(waits or outcome.waits)

    def _takes_other_values(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Returns whether the op succeeds on other values with the same shapes and dtypes.

        If it does, the values made it fail.
        """
        # Zero is an index into anything, and one is a probability, a divisor and a true assertion.
        for integer in (0, 1):
            fill = partial(_filled, integer)
            options = {name: map_tensors(fill, value) for name, value in kwargs.items()}
            with contextlib.suppress(IndexError, RuntimeError):
                self._function(True)(*map_tensors(fill, args), **options)
                return True
        return False


class _SparseKernel(_Kernel):
    """The replacement for one aten op's kernel for sparse CUDA tensors."""

    def _flow_rule(self) -> None:
        """Returns no rule, since the parts of a sparse tensor do not have its shape."""

    @ours("compute an op of aten's on sparse tensors")
    def run_on_parts(self, *args: Any, **kwargs: Any) -> Any:
        with Quietly():
            return sparse.call_on_parts(self.run, args, kwargs)

    def _function(self, is_accepted: bool) -> Callable[..., Any]:
        compute = super()._function(is_accepted)
        return lambda *args, **kwargs: sparse.call_on_wholes(compute, args, kwargs)


def _clear(tensor: Any) -> Any:
    """Zeroes a tensor with `cudaMemsetAsync`.

    The virtual runtime does that without touching pages, so a large cache costs only as much memory
    as is used of it.
    """
    stream = internals.current_raw_stream(tensor.get_device())
    start, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
    torch.cuda.check_error(library.cudaMemsetAsync(start, 0, size, ctypes.c_void_p(stream)))
    return tensor


def _filled(integer: int, like: Any) -> Any:
    value = 1 if like.is_floating_point() or like.is_complex() else integer
    return torch.full(like.shape, value, dtype=like.dtype, device="cpu")
