"""Finds the project's own Python function that led to a launch, and the arguments that it got.

That function is the outermost one below the test. It is what users call, so it has made the checks
and the copies that the inner functions rely on. The arguments are read from its frame at the
launch, since seeing each call start would slow all Python down.
"""

from __future__ import annotations

import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .. import calls, wheel_only
from ..pytorch.on_cpu import tensors_in
from ..torch_internals import internals

_TEST_FILE = re.compile(r"/(test_[^/]*|[^/]*_test|conftest)\.py$|/tests?/[^/]*$")
_INSTALLED = re.compile(r".*/(site|dist)-packages/[^/]+")
_TEST_FUNCTION = re.compile(r"_*(test|main$|bench)|<module>")
# A function that uses one of these names compares results, and so is part of a test.
_COMPARISONS = {"assert_close", "allclose", "assert_allclose", "assertEqual", "assertTrue"}
_TESTS = "tests"
_CONTEXT = torch.autograd.function.FunctionCtx


class Caller(NamedTuple):
    module: str
    # The function's qualified name in its module, or an empty text if it has none there.
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The names of the arguments that are not None.
    given: tuple[str, ...] = ()


class Callers(NamedTuple):
    # The project's functions that took tensors, outermost first.
    functions: list[Caller]
    # Whether the launch is part of a backward pass, or of code that torch.compile has written.
    is_torchs_call: bool = False
    # Whether the project's own code, and no test, has chosen the outermost function's arguments.
    are_internal: bool = False


def find(within_wheel: bool) -> Callers:
    """Returns the running functions of the project. With `within_wheel`, they are the wheel's."""
    frames = list(calls.stack())
    own = [each for each in frames if not calls.is_plumbing(each)]
    if not own or any(map(_is_backward, frames)) or _module_of(own[0]).startswith("torch."):
        return Callers([], is_torchs_call=True)
    home = _home_of(own[0].f_code.co_filename)
    if any(is_in_wheel(each.f_code.co_filename) for each in own) or within_wheel:
        home = wheel_only.SITE
    found: list[Caller] = []
    are_internal = False
    for frame in own:
        code = frame.f_code
        if _TEST_FUNCTION.match(code.co_name) or _COMPARISONS.intersection(code.co_names):
            break
        caller = _caller_in(frame) if _home_of(code.co_filename) == home else None
        if caller:
            given = tensors_in([*caller.args, *caller.kwargs.values()])
            takes_tensors = any(each.is_cuda for each in given)
            found = [caller, *found] if takes_tensors else found
            are_internal = not takes_tensors and home != _TESTS
    return Callers(found, are_internal=are_internal)


def is_in_wheel(file: str) -> bool:
    return bool(wheel_only.SITE) and file.startswith(wheel_only.SITE)


def _home_of(file: str) -> str:
    """Returns a key that the files of one package share, and so do all files of tests."""
    if is_in_wheel(file):
        return wheel_only.SITE
    if installed := _INSTALLED.match(file):
        return installed[0]
    is_script = file == getattr(sys.modules["__main__"], "__file__", None)
    return _TESTS if is_script or _TEST_FILE.search(file) else "sources"


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_backward(frame: FrameType) -> bool:
    if not frame.f_code.co_name.startswith("apply") or not calls.is_plumbing(frame):
        return False
    return isinstance(frame.f_locals.get("self"), _CONTEXT)


def name_of(value: Any) -> str:
    """Returns the qualified name under which a class or function is in its module, if it is."""
    name = str(getattr(value, "__qualname__", ""))
    module = sys.modules.get(getattr(value, "__module__", ""))
    return name if name and _looked_up(module, name) is value else ""


def is_shadowed(module: str) -> bool:
    """Returns whether a module's dotted name leads elsewhere, as after `from .norm import norm`."""
    top, _, rest = module.partition(".")
    return bool(rest) and _looked_up(sys.modules.get(top), rest) is not sys.modules.get(module)


def _looked_up(holder: Any, name: str) -> Any:
    return functools.reduce(lambda at, key: getattr(at, key, None), name.split("."), holder)


def _caller_in(frame: FrameType) -> Caller | None:
    code, module = frame.f_code, _module_of(frame)
    names, starred, doubly_starred, known = inspect.getargvalues(frame)
    # Python has had `co_qualname` since 3.11.
    name = getattr(code, "co_qualname", code.co_name)
    function = _looked_up(sys.modules.get(module), name)
    if not callable(function):
        # A decorator's wrapper runs again when the function that it wraps is called by its name.
        if starred or doubly_starred:
            return None
        return Caller(module, "", tuple(known.get(each) for each in names), {})
    values = {each: _as_passed(frame, each) for each in names if each in known}
    given = tuple(each for each in values if values[each] is not None)
    rest = tuple(known.get(starred or "", ()))
    owner, _, method = name.rpartition(".")
    if method == "forward" and _is_autograd_function(_looked_up(sys.modules[module], owner)):
        listed = (each for each in values.values() if not isinstance(each, _CONTEXT))
        return Caller(module, f"{owner}.apply", (*listed, *rest), {}, given)
    # A class method gets its class by itself.
    names = names[inspect.ismethod(function) :]
    defaults = {} if rest else _defaults_of(function, code)
    args: list[Any] = []
    kwargs = dict(known.get(doubly_starred or "", {}))
    for at, each in enumerate(names):
        if each not in values or (each in defaults and _is_default(values[each], defaults[each])):
            continue
        if at == len(args) and each in code.co_varnames[: code.co_argcount]:
            args.append(values[each])
        else:
            kwargs[each] = values[each]
    return Caller(module, name, (*args, *rest), kwargs, given)


def _is_autograd_function(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, torch.autograd.Function)


def _defaults_of(function: Any, code: CodeType) -> dict[str, Any]:
    inner = inspect.unwrap(getattr(function, "__func__", function))
    if getattr(inner, "__code__", None) is not code:
        return {}
    parameters = inspect.signature(inner).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _is_default(value: Any, default: Any) -> bool:
    is_plain = type(value) is type(default) and isinstance(value, (int, float, str))
    return value is default or (is_plain and value == default)


def _as_passed(frame: FrameType, name: str) -> Any:
    """Returns an argument, from before a line such as `x = x.view(-1, width)` replaced it."""
    value = frame.f_locals[name]
    if not _is_dense(value) or name not in _assigned_in(frame.f_code):
        return value
    # A decorator's wrapper, and a module's `__call__`, hold the arguments in a tuple.
    outer = frame.f_back.f_locals if frame.f_back else {}
    held = [*outer.values(), *tensors_in(outer.get("args"))]
    if any(each is value for each in held):
        return value
    candidates = filter(_is_dense, [*held, internals.base_of_view.__get__(value)])
    return next((each for each in candidates if _contents(each) == _contents(value)), value)


def _is_dense(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and value.layout == torch.strided and internals.has_storage(value)


def _contents(tensor: Any) -> tuple[int, int, Any]:
    return tensor.data_ptr(), tensor.numel(), tensor.dtype


@functools.cache
def _assigned_in(code: CodeType) -> set[str]:
    return set(_stored_names(code))


def _stored_names(code: CodeType) -> Iterator[str]:
    for each in dis.get_instructions(code):
        if each.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            yield from each.argval if isinstance(each.argval, tuple) else [each.argval]
