"""The adapter to torch's private names. No other Python module of kernelgate spells one.

`kernelgate doctor` looks for each name that is declared here, and says which feature a missing one
breaks. `native/memory/tensors.c` has the C++ symbols. The probes use this module too, so it imports
no sibling. Importing it does not import torch.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable
from enum import Enum
from types import CodeType, FrameType, ModuleType
from typing import Any

# A release of torch that has every name below.
TESTED_TORCH = "2.14"


class Feature(Enum):
    """What needs a private name. Each value is the subject of "... cannot be checked"."""

    OPS = "the ops that a library registers"
    VIRTUAL_GPU = "code that uses torch on the virtual GPU"
    BOUNDS = "a kernel's accesses to tensors"
    PLUGGABLE = "code that uses a pluggable allocator"
    HOST_CODE = "the refusals and strides of aten's CUDA kernels"
    HALF_PRODUCTS = "code that multiplies 16-bit matrices with torch"
    RMS_NORM = "the backward pass of torch's rms_norm"
    SPARSE = "code that uses sparse tensors"
    TESTS = "pytest's tests"
    PRINTING = "a test that prints uncomputed values"
    AUTOTUNING = "autotuned Triton kernels"
    COMPILE = "code that uses torch.compile"
    ACCURACY = "the accuracy of each op"


class PrivateName:
    """A private name of torch, written as `module` or `module:attribute`.

    As an attribute of `_Internals`, the name is looked up at its first use. The value then lies in
    the instance, so a later use costs no more than any attribute.
    """

    def __init__(self, path: str, feature: Feature = Feature.VIRTUAL_GPU) -> None:
        self.path, self.feature = path, feature
        DECLARED.append(self)

    def __set_name__(self, _owner: type, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, instance: object, _owner: type) -> Any:
        value = vars(instance)[self._attribute] = self.resolve()
        return value

    def __str__(self) -> str:
        return self.path.replace(":", ".")

    def resolve(self) -> Any:
        """Returns the name's value. Raises AttributeError if this torch lacks the name."""
        try:
            return pkgutil.resolve_name(self.path if ":" in self.path else f"{self.path}:")
        except (AttributeError, ImportError) as error:
            raise AttributeError(f"this torch lacks {self}; run `kernelgate doctor`") from error

    def exists(self) -> bool:
        try:
            self.resolve()
        except AttributeError:
            return False
        return True


DECLARED: list[PrivateName] = []


class _Internals:
    """The private functions and classes that kernelgate uses as they are."""

    # The dispatcher's table.
    op_names = PrivateName("torch._C:_dispatch_get_all_op_names", Feature.OPS)
    dangling_impls = PrivateName("torch._C:_dispatch_find_dangling_impls", Feature.OPS)
    dump_op = PrivateName("torch._C:_dispatch_dump", Feature.OPS)
    get_schema = PrivateName("torch._C:_get_schema", Feature.OPS)
    ops_with_key = PrivateName("torch._C:_dispatch_get_registrations_for_dispatch_key")
    has_kernel = PrivateName("torch._C:_dispatch_has_kernel")
    has_kernel_for_key = PrivateName("torch._C:_dispatch_has_kernel_for_dispatch_key")
    find_op = PrivateName("torch._C:_dispatch_find_schema_or_throw")
    new_library = PrivateName("torch._C:_dispatch_library")
    kernel_for_key = PrivateName(
        "torch._C:_dispatch_get_computed_kernel_for_dispatch_key", Feature.HOST_CODE
    )

    # Calling an op.
    call_boxed = PrivateName("torch._C:_dispatch_call_boxed")
    allows_numbers_as_tensors = PrivateName("torch._C:_should_allow_numbers_as_tensors")
    keys_after = PrivateName("torch._C:_dispatch_keyset_full_after")
    DispatchKey = PrivateName("torch._C:DispatchKey")
    DispatchKeySet = PrivateName("torch._C:DispatchKeySet")
    ExcludeDispatchKeys = PrivateName("torch._C:_ExcludeDispatchKeyGuard")
    DisableTorchFunction = PrivateName("torch._C:DisableTorchFunction")
    OpOverloadPacket = PrivateName("torch._ops:OpOverloadPacket")
    OpOverload = PrivateName("torch._ops:OpOverload", Feature.ACCURACY)
    layout_of_convolution = PrivateName(
        "torch._C:_conv_determine_backend_memory_format", Feature.HOST_CODE
    )
    suggested_format = PrivateName("torch._prims_common:suggest_memory_format", Feature.HOST_CODE)
    decompositions = PrivateName("torch._decomp:decomposition_table", Feature.RMS_NORM)
    cpu_has_bf16 = PrivateName("torch:ops.mkldnn._is_mkldnn_bf16_supported", Feature.HALF_PRODUCTS)
    cpu_has_fp16 = PrivateName("torch:ops.mkldnn._is_mkldnn_fp16_supported", Feature.HALF_PRODUCTS)

    # Tensors and storages.
    storage_at_pointer = PrivateName("torch._C:_construct_storage_from_data_pointer")
    set_conj = PrivateName("torch._C:_set_conj")
    set_neg = PrivateName("torch._C:_set_neg")
    coo_indices = PrivateName("torch:Tensor._indices", Feature.SPARSE)
    coo_values = PrivateName("torch:Tensor._values", Feature.SPARSE)
    base_of_view = PrivateName("torch:Tensor._base")
    has_storage = PrivateName("torch._C:_has_storage", Feature.AUTOTUNING)

    # Devices and streams. The public forms of these start CUDA, or make objects at each call.
    current_device = PrivateName("torch._C:_cuda_getDevice")
    current_raw_stream = PrivateName("torch._C:_cuda_getCurrentRawStream")
    is_capturing = PrivateName("torch._C:_cuda_isCurrentStreamCapturing")
    arch_flags = PrivateName("torch._C:_cuda_getArchFlags")
    call_once_cuda_starts = PrivateName("torch.cuda:_lazy_call")


internals = _Internals()

# Ops. An op's own attributes are looked for on one of aten's.

PrivateName("torch._C:_DispatchOperatorHandle.redispatch_boxed")
PrivateName("torch:ops.aten.add.Tensor._schema")
PrivateName("torch:ops.aten.add.Tensor._name", Feature.ACCURACY)
PrivateName("torch:ops.aten.add._qualified_op_name", Feature.ACCURACY)
# The end of the path of the file through which Python calls each op.
OPS_FILE = "/torch/_ops.py"
# How the paths start, in torch's folder, of the files that define an op for their caller.
DEFINING_FILES = (
    *("library.py", "_library/custom_ops.py", "_library/triton.py"),
    *("_custom_op/", "_custom_ops.py"),
)


def schema_of(overload: Any) -> Any:
    return overload._schema


def schemas_of(function: object) -> list[Any]:
    """Returns the schema of each overload of an op. Any other function has none."""
    if isinstance(function, internals.OpOverloadPacket):
        return [schema_of(getattr(function, each)) for each in function.overloads()]
    return [schema_of(function)] if isinstance(function, internals.OpOverload) else []


def name_of_op(op: object) -> str:
    """Returns the name of an op or of one overload, as in `aten::add.Tensor`, or an empty text."""
    # An op's `__getattr__` would take an absent attribute for the name of an overload.
    attributes = getattr(op, "__dict__", {})
    return str(attributes.get("_name") or attributes.get("_qualified_op_name") or "")


def on_each_new_op(callback: Callable[[str, list[str]], None]) -> None:
    """Calls `callback` with an op's name and its overloads' names, when Python first names it."""
    initialise = internals.OpOverloadPacket.__init__

    def initialise_and_call(self: Any, name: str, short: str, op: Any, overloads: Any) -> None:
        initialise(self, name, short, op, overloads)
        callback(name, overloads)

    internals.OpOverloadPacket.__init__ = initialise_and_call


# The backends of attention and convolution.

_CUDNN = {PrivateName("torch._C:_set_cudnn_enabled"): False}
_ONLY_MATH_ATTENTION = {
    PrivateName("torch._C:_set_sdp_use_math"): True,
    PrivateName("torch._C:_set_sdp_use_flash"): False,
    PrivateName("torch._C:_set_sdp_use_mem_efficient"): False,
    PrivateName("torch._C:_set_sdp_use_cudnn"): False,
}


def disable_backends(fused_attention: bool) -> None:
    """Turns cuDNN off, and fused attention if asked. A later change of them does nothing."""
    for setter, is_on in (_CUDNN | (_ONLY_MATH_ATTENTION if fused_attention else {})).items():
        setter.resolve()(is_on)
        module, _, attribute = setter.path.partition(":")
        setattr(sys.modules[module], attribute, lambda _: None)


def set_layout_of_convolution(function: Callable[..., Any]) -> None:
    """Replaces the function from which a fake tensor gets a convolution's memory format."""
    vars(sys.modules["torch._C"])["_conv_determine_backend_memory_format"] = function


# Printing and comparing tensors.

PrivateName("torch._tensor_str", Feature.PRINTING)
# The end of the path of the file that prints tensors.
PRINTING_FILE = "/torch/_tensor_str.py"

_COMPARISON = "torch.testing._comparison"
_COMPARE_VALUES = PrivateName(f"{_COMPARISON}:TensorLikePair._compare_values", Feature.TESTS)
_MISMATCH = PrivateName(f"{_COMPARISON}:ErrorMeta", Feature.TESTS)
Comparison = Callable[[Any, Any, Any], None]
_is_comparison_wrapped = False


def wrap_comparison(wrap: Callable[[Comparison, type[Exception]], Comparison]) -> None:
    """Replaces the method with which `assert_close` compares values, once torch is imported.

    `wrap` gets that method and the exception that it raises for a mismatch, and returns the
    replacement. Only the first replacement takes effect.
    """
    global _is_comparison_wrapped
    if _COMPARISON in sys.modules and not _is_comparison_wrapped:
        wrapped = wrap(_COMPARE_VALUES.resolve(), _MISMATCH.resolve())
        sys.modules[_COMPARISON].TensorLikePair._compare_values = wrapped
        _is_comparison_wrapped = True


# torch's helpers for tests, and the distribution that they import and that torch does not require.
TEST_HELPERS = PrivateName("torch.testing._internal", Feature.TESTS).path
TEST_HELPERS_NEED = "expecttest"


# The backward pass.

_BACKWARD = PrivateName("torch.autograd.function:BackwardCFunction", Feature.TESTS)


def wrap_backward(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wraps the methods through which autograd's thread calls a `backward` written in Python."""
    owner = _BACKWARD.resolve()
    for name in {"apply", "apply_boxed"}.intersection(vars(owner)):
        setattr(owner, name, wrap(getattr(owner, name)))


# torch.compile.

DYNAMO = PrivateName("torch._dynamo", Feature.COMPILE).path
# One of these functions, in one of these files, runs whenever compiled code is called or traced.
DYNAMO_FILES = ("/torch/_dynamo/eval_frame.py", "/torch/_dynamo/convert_frame.py")
DYNAMO_FUNCTIONS = ("compile_wrapper", "_compile")
_FRAMES = "torch._C:_dynamo.eval_frame"
_SET_STRATEGY = PrivateName(f"{_FRAMES}.set_code_exec_strategy", Feature.COMPILE)
_STRATEGY = PrivateName(f"{_FRAMES}._FrameExecStrategy", Feature.COMPILE)
_SKIP = PrivateName(f"{_FRAMES}._FrameAction.SKIP", Feature.COMPILE)

INDUCTOR_AUTOTUNER = "torch._inductor.runtime.triton_heuristics"
PrivateName(f"{INDUCTOR_AUTOTUNER}:CachingAutotuner.benchmark_all_configs", Feature.COMPILE)
PrivateName(f"{INDUCTOR_AUTOTUNER}:CachingAutotuner.bench", Feature.COMPILE)
PrivateName(f"{INDUCTOR_AUTOTUNER}:CachingAutotuner.reset_to_zero_args", Feature.COMPILE)
PrivateName(f"{INDUCTOR_AUTOTUNER}:check_autotune_cache", Feature.COMPILE)


_GRAPH_TREES = PrivateName("torch._inductor.cudagraph_trees", Feature.COMPILE).path


def static_inputs_in(frame: FrameType) -> list[int]:
    """Returns the addresses of the inputs that torch.compile does not copy, if `frame` replays."""
    node = frame.f_locals.get("self") if frame.f_globals.get("__name__") == _GRAPH_TREES else None
    return list(filter(None, getattr(node, "static_input_data_ptrs", ())))


def hide_from_dynamo(code: CodeType) -> None:
    """Makes torch.compile skip a function and all that it calls. An older torch cannot do that."""
    if _SET_STRATEGY.exists():
        skip = _SKIP.resolve()
        _SET_STRATEGY.resolve()(code, _STRATEGY.resolve()(skip, skip))


def patch_inductor_autotuner(
    module: ModuleType,
    wrap_tuning: Callable[[Callable[..., Any]], Callable[..., Any]],
    bench: Callable[..., float],
) -> None:
    """Patches the autotuner in `module`, which is INDUCTOR_AUTOTUNER, and turns its cache off.

    `wrap_tuning` gets the method that tries all configurations, and returns its replacement.
    `bench` replaces the method that times one.
    """
    tuner = module.CachingAutotuner
    tuner.benchmark_all_configs = wrap_tuning(tuner.benchmark_all_configs)
    tuner.bench = bench
    vars(module)["check_autotune_cache"] = lambda configs, *_, **__: (configs, None, {})


def users_kernel_in(tuner: Any) -> tuple[str, list[str]] | None:
    """Returns the name of the kernel in torch.compile's autotuner, and its untuned parameters.

    The result is None if torch.compile has written the kernel.
    """
    if not tuner.custom_kernel:
        return None
    tuned = {name for each in tuner.launchers for name in each.config.kwargs}
    return tuner.fn.__name__, [name for name in tuner.fn.arg_names if name not in tuned]


def zero_outputs(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Zeroes the arguments that a kernel in torch.compile's autotuner names in `reset_to_zero`."""
    tuner.reset_to_zero_args(*args, **kwargs)
