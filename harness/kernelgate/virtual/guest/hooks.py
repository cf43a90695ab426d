"""Ties this Python to the C library, and to torch and Triton as each is imported."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib.machinery
import inspect
import os
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from . import bindings, calls, names, relinked, thrown, torch_internals, uses, wheel_only
from .autotuning import tuners
from .calls import Call, doubts
from .errors import forward, ours
from .functions import native_functions
from .protocol import link, messages, wire
from .protocol.messages import CpuFallback, HookEvent, Use
from .pytorch import answers, capture
from .torch_internals import internals

_TRITONS = ("__triton_launcher", "cuda_utils")
_dlopen = functools.partial(forward, ctypes._dlopen)  # type: ignore[attr-defined]


@ours("hook into Python", goes_on=True)
def install() -> None:
    link.library.kernelgate_hook(_callback)
    atexit.register(link.library.kernelgate_hook, None)
    finders: list[Any] = [_AfterImport()]
    if wheel_only.NAMES:
        finders.append(wheel_only.OnlyTheWheel(wheel_only.SITE, wheel_only.NAMES))
    sys.meta_path[:0] = finders
    loader: Any = importlib.machinery.ExtensionFileLoader
    loader.exec_module = _then(loader.exec_module, _intercept_functions)
    sys.excepthook = functools.partial(_report_exception, sys.excepthook)
    if link.IS_VIRTUAL:
        ctypes._dlopen = _open_library  # type: ignore[attr-defined]
        loader.exec_module = _then(loader.exec_module, bindings.redirect)
        loader.create_module = relinked.creating(loader.create_module)


@ours("answer the virtual GPU from Python", goes_on=True)
def on_event(event: int, argument: int, out: int, room: int) -> int:
    fallback = calls.current.call and calls.current.call.fallback
    if event == HookEvent.READ:
        calls.note_host_read()
        # Printing compares nothing, and pytest prints the tensors of any failed assertion.
        return bool(argument) and calls.is_printing()
    if event in answers.ANSWERS:
        return answers.ANSWERS[event](argument)
    if event == HookEvent.REPLAY:
        capture.steps[argument]()
    elif event == HookEvent.NOT_RUN and fallback:
        fallback.not_run += 1
        doubts.stood_in = True
    elif out:
        naming = event == HookEvent.NAME_TENSOR
        said = names.of_tensor(argument) if naming else wire.encode(calls.site(with_test=False))
        text = said.encode(errors="replace")[: room - 1] + b"\0"
        ctypes.memmove(out, text, len(text))
    if event == HookEvent.LAUNCHED and uses.state.is_on:
        uses.note(f"{Use.LAUNCH}{argument}")
    if event == HookEvent.LAUNCHED and calls.RECORDS and "torch" in sys.modules:
        importlib.import_module(f"{__package__}.varying.recording").note_launch()
    if event != HookEvent.LAUNCHED or not fallback:
        return CpuFallback.NONE
    fallback.launches += 1
    return CpuFallback.NEEDED if fallback.not_run else CpuFallback.READY


_callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_void_p, ctypes.c_int
)(on_event)


@ours("open a library")
def _open_library(name: Any, *mode: int) -> Any:
    """Opens a library for ctypes. A handle to the real runtime would bypass the virtual one."""
    file = os.path.basename(forward(os.fsdecode, name or ""))
    if not file.startswith("libcudart"):
        return _dlopen(name and relinked.path_to_load(name), *mode)
    # torch opens the real runtime by its path, so that torch's own libraries find it loaded.
    if os.path.isabs(name):
        _dlopen(name, *mode)
    return _dlopen(link.PATH, *mode)


def _report_exception(original: Callable[..., None], *exception: Any) -> None:
    _tell_exception(exception[1])
    original(*exception)


@ours("describe an uncaught exception", goes_on=True)
def _tell_exception(error: BaseException) -> None:
    link.tell(messages.Raised(thrown.describe(error), os.environ.get("PYTEST_CURRENT_TEST", "")))


def _then(execute: Callable[..., None], hook: Callable[[Any], None]) -> Callable[..., None]:
    def both(*args: Any) -> None:
        execute(*args)
        hook(args[-1])

    return both


def _importing(package: str, execute: Callable[..., None], module: ModuleType) -> None:
    with uses.importing(package):
        execute(module)


class _AfterImport:
    @ours("intercept an import")
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, _AfterImport))
        spec: Any = next(
            filter(None, (forward(each.find_spec, name, path, target) for each in others)), None
        )
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            if "." not in name:
                calls.plumbing += (os.path.dirname(spec.origin) + "/",)
            loader: Any = spec.loader
            whole = _then(loader.exec_module, _HOOKS[name])
            loader.exec_module = functools.partial(_importing, name.partition(".")[0], whole)
        return spec


@ours("intercept the functions of an extension", goes_on=True)
def _intercept_functions(module: ModuleType) -> None:
    """Wraps a CUDA extension's functions, since no frame shows which C function is running."""
    file, name = getattr(module, "__file__", None), module.__name__
    # Most extensions are loaded before any CUDA runtime, and torch's own are not under test.
    if "torch" not in sys.modules or not file or file.startswith(calls.plumbing):
        return
    if name not in _TRITONS and hasattr(ctypes.CDLL(file), "__cudaRegisterFatBinary"):
        calls.extension_files[name] = file
        for holder, key, full in native_functions(module, name):
            if not inspect.isfunction(function := getattr(holder, key)):
                setattr(holder, key, _intercepted(function, full))


def _intercepted(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    tensor = getattr(sys.modules["torch"], "Tensor", ())

    @functools.wraps(function)
    @ours(f"intercept a call of {name}")
    def call(*args: Any, **kwargs: Any) -> Any:
        with Call(name, setup=not any(map(has_tensor, [*args, kwargs])), given=(args, kwargs)):
            return forward(function, *args, **kwargs)

    def has_tensor(value: Any) -> bool:
        inner = value.values() if isinstance(value, dict) else value
        return isinstance(value, tensor) or (
            isinstance(value, (dict, list, tuple)) and any(map(has_tensor, inner))
        )

    return call


@ours("hook into torch", goes_on=True)
def _after_torch(torch: Any) -> None:
    if not torch.version.cuda:
        link.tell(messages.Unmodelled(f"torch {torch.__version__}: it has no CUDA"))
        return
    from .pytorch import extensions

    extensions.install()
    if uses.IS_WANTED:
        torch_internals.wrap_backward(_on_a_traced_thread)
    if link.IS_VIRTUAL:
        from .pytorch import aten

        aten.install()
        link.library.kernelgate_hook_allocator()
        # Asking for the arch flags any earlier would keep a forked child from using CUDA.
        internals.call_once_cuda_starts(functools.partial(_after_cuda_start, torch))


def _on_a_traced_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    @ours("follow a backward pass")
    def traced(*args: Any) -> Any:
        uses.follow_this_thread()
        return forward(function, *args)

    return traced


@ours("ask torch for its architectures", goes_on=True)
def _after_cuda_start(torch: Any) -> None:
    link.tell(messages.TorchStarted(str(torch.__version__), internals.arch_flags() or ""))


@ours("hook into torch.compile", goes_on=True)
def _after_dynamo(_module: Any) -> None:
    """Makes torch.compile skip our hooks, which it must not trace as the user's code."""
    # Every hook starts in the same code object: that of the wrapper which `ours` makes.
    torch_internals.hide_from_dynamo(on_event.__code__)
    uses.hide_from_dynamo()


@ours("hook into Triton", goes_on=True)
def _after_triton(_module: Any) -> None:
    errors = sys.modules.get("triton.runtime.errors")
    if errors is None:
        return

    @ours("report a Triton kernel that does not fit", goes_on=True)
    def report(error: Any, raiser: FrameType) -> None:
        is_shared = error.name == "shared memory"
        unit = "bytes of shared memory" if is_shared else error.name
        # Copying or unpickling the exception constructs it again, with no kernel in the caller.
        if name := getattr(raiser.f_locals.get("self"), "name", None):
            asked, allowed = error.required, error.limit
            link.ask(messages.Lacks(name, is_shared, unit, asked, allowed, calls.site()))

    initialise = errors.OutOfResources.__init__

    @ours("intercept Triton's error for a kernel that does not fit")
    def reporting(self: Any, *args: Any, **kwargs: Any) -> None:
        forward(initialise, self, *args, **kwargs)
        # Frame 1 is the wrapper that `ours` adds, so frame 2 raised the exception.
        report(self, sys._getframe(2))

    errors.OutOfResources.__init__ = reporting


@ours("hook into Triton's cache", goes_on=True)
def _after_tritons_jit(jit: Any) -> None:
    """Adds the name of a kernel's file to its key in Triton's cache.

    Without it, a kernel's PTX names the first file that had the same text, and findings quote that.
    """
    import hashlib

    owner = next(each for each in jit.JITFunction.__mro__ if "cache_key" in vars(each))
    original = owner.cache_key.fget

    @ours("give a Triton kernel its key")
    def cache_key(self: Any) -> str:
        # The wheel under test may be installed in another folder in each run.
        file = os.path.abspath(self.fn.__code__.co_filename).removeprefix(wheel_only.SITE)
        # Triton asks for the key of each function that a kernel calls, while it makes the kernel's.
        with uses.compiling(self.fn.__code__):
            return hashlib.sha256(os.fsencode(forward(original, self) + file)).hexdigest()

    owner.cache_key = property(cache_key)
    if calls.RECORDS or uses.IS_WANTED:
        jit.JITFunction.run = _noting_the_launch(jit.JITFunction.run)


def _noting_the_launch(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the method that launches a Triton kernel, for `vary` and for the test's uses."""

    @ours("record the call that launches a Triton kernel", goes_on=True)
    def record(kernel: Any) -> None:
        importlib.import_module(f"{__package__}.varying.recording").note_launch(kernel.fn)

    @functools.wraps(run)
    @ours("launch a Triton kernel")
    def record_and_run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        uses.note_function(self.fn.__code__)
        if calls.RECORDS and "torch" in sys.modules:
            record(self)
        return forward(run, self, *args, **kwargs)

    return record_and_run


@ours("hook into Triton's compiler", goes_on=True)
def _after_tritons_compiler(compiler: Any) -> None:
    original = compiler.compile

    @functools.wraps(original)
    @ours("announce a compile of Triton's")
    def announcing(src: Any, *args: Any, **kwargs: Any) -> Any:
        link.tell(messages.Compiling(str(getattr(src, "name", "a file"))))
        try:
            return forward(original, src, *args, **kwargs)
        finally:
            link.tell(messages.Compiling(""))

    compiler.compile = announcing


@ours("hook into psutil", goes_on=True)
def _after_psutil(psutil: Any) -> None:
    """Makes psutil report the device's memory, for a GPU that shares the host's memory.

    On such a GPU, engines ask the host how much memory is free.
    """
    hosts, total = psutil.virtual_memory, int(os.environ["KERNELGATE_VIRTUAL"])
    link.library.kernelgate_used_memory.restype = ctypes.c_size_t

    @functools.wraps(hosts)
    @ours("give psutil the device's memory")
    def virtual_memory() -> Any:
        used = link.library.kernelgate_used_memory(0)
        left, percent = total - used, round(100 * used / total, 1)
        return forward(hosts)._replace(
            total=total, available=left, free=left, used=used, percent=percent
        )

    psutil.virtual_memory = virtual_memory


_HOOKS = {"torch": _after_torch, torch_internals.DYNAMO: _after_dynamo, "triton": _after_triton}
_HOOKS["triton.runtime.jit"] = _after_tritons_jit
_HOOKS["triton.compiler.compiler"] = _after_tritons_compiler
if link.IS_VIRTUAL:
    _HOOKS["triton.runtime.autotuner"] = tuners.install
    _HOOKS[torch_internals.INDUCTOR_AUTOTUNER] = tuners.install_in_inductor
if os.environ.get("KERNELGATE_SHARES_MEMORY"):
    _HOOKS["psutil"] = _after_psutil
