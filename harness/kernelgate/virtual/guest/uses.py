"""Notes what each of pytest's tests uses: functions, kernels, ops, files and variables.

The notes are a graph. Whatever runs is noted under the innermost open scope, which is a test, a
fixture of several tests, a module that is being imported, or a function that may keep a result for
later callers. A test depends on all that its own scope and the shared scope lead to.

A trace function sees each call, and traces no line. The device server says which files are the
project's, and where their functions lie. coverage.py and pytest-testmon do not fit: this Python may
lack them, and neither sees a kernel that is compiled from a function's source.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from . import torch_internals
from .errors import ours
from .protocol import link
from .protocol.messages import DescribeFile, FileReply, Use, Used

IS_WANTED = bool(os.environ.get("KERNELGATE_NOTES_USES"))
Tracer = Callable[[FrameType, str, Any], Any]
Handler = Callable[[FrameType], Any]
_SPAWNS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty")
# A frame of one of these modules starts a process, or looks at files, for its caller.
_INTERMEDIARIES = ("subprocess", "os", "asyncio", "pty", "pathlib", "glob", "shutil", "pkgutil")
# These programs and arguments only ask about the machine, and run none of the project's code.
_QUERIES = ("nvidia-smi", "uname", "lscpu", "ldconfig", "which", "git", "--version", "-dumpversion")
_LOOKUPS = ("get", "getenv", "__contains__")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scopes: list[str] = []
        self.is_paused = self.is_auditing = False


class _State:
    is_on = False
    # The scope of a thread that has opened none.
    base: str = Use.SHARED
    # The test file that pytest is collecting.
    collecting = ""


_thread, state = _Thread(), _State()
_graph: dict[str, set[str]] = defaultdict(set)


def note(use: str) -> None:
    if state.is_on:
        scopes = _thread.scopes
        _graph[scopes[-1] if scopes else state.base].add(use)


def note_under(scope: str, *uses: str) -> None:
    _graph[scope].update(uses)


@contextlib.contextmanager
def based_on(scope: str) -> Iterator[None]:
    """Notes under `scope` what any thread uses meanwhile."""
    before, state.base = state.base, scope
    try:
        yield
    finally:
        state.base = before
        if state.is_on and sys.gettrace() is not _on_call:
            # A debugger or a coverage tool has taken the trace function.
            note_under(scope, Use.UNKNOWN)
            follow_this_thread()


@contextlib.contextmanager
def compiling(code: CodeType) -> Iterator[None]:
    """Notes a function that a compiler reads, and under it all that is used meanwhile."""
    if not (name := note_function(code)):
        yield
        return
    _thread.scopes.append(name)
    try:
        yield
    finally:
        _thread.scopes.pop()


def note_function(code: CodeType) -> str:
    """Notes a function of the project's and returns its name, which is empty for any other."""
    file = _handlers[code.co_filename] if state.is_on else None
    if not isinstance(file, _OwnFile):
        return ""
    note(name := file.function_at(code.co_firstlineno))
    return name


def _open_scope(scope: str, frame: FrameType) -> Tracer:
    _thread.scopes.append(scope)
    frame.f_trace_lines = False
    return _close_scope


def _close_scope(_frame: FrameType, event: str, _arg: object) -> Tracer:
    if event == "return" and _thread.scopes:
        _thread.scopes.pop()
    return _close_scope


class _OwnFile:
    """Handles the calls of the functions in one of the project's files."""

    def __init__(self, path: str, reply: FileReply) -> None:
        self._path, self.module = path, reply.module
        self._stateful, self._cached = (
            set(map(int, lines.split())) for lines in (reply.stateful, reply.cached)
        )
        spans = (each.split(" ", 2) for each in reply.functions)
        self._spans = [(int(first), int(last), name) for first, last, name in spans]
        self._names: dict[int, str] = {}

    def function_at(self, line: int) -> str:
        """Returns the outermost function around a line, or else the module."""
        if line not in self._names:
            around = (name for first, last, name in self._spans if first <= line <= last)
            self._names[line] = next(around, self.module)
        return self._names[line]

    def __call__(self, frame: FrameType) -> Tracer | None:
        code = frame.f_code
        line = code.co_firstlineno
        if code.co_name == "<module>" and code.co_filename.endswith(".py"):
            is_test_file = os.path.realpath(self._path) == state.collecting and not _thread.scopes
            note_under(state.base if is_test_file else Use.SHARED, self.module)
            return _open_scope(self.module, frame)
        note(self.function_at(line))
        if line not in self._stateful:
            return None
        scope = f"{Use.SCOPE}{self._path}:{line}"
        note(scope)
        if line in self._cached:
            # A later caller gets the result with no call that could be seen.
            note_under(Use.SHARED, scope, self.function_at(line))
        return _open_scope(scope, frame)


def _is_own(frame: FrameType | None) -> bool:
    return bool(frame and isinstance(_handlers[frame.f_globals.get("__file__")], _OwnFile))


def _in_os(frame: FrameType) -> None:
    if frame.f_code.co_name == "__getitem__":
        caller = frame.f_back
        while caller and caller.f_code.co_name in _LOOKUPS and not _is_own(caller):
            caller = caller.f_back
        if _is_own(caller):
            note(f"{Use.VARIABLE}{frame.f_locals['key']}")


def _in_inspect(frame: FrameType) -> None:
    """Notes a function whose source is read, as a compiler such as TorchScript does, once."""
    if frame.f_code.co_name == "getsourcelines" and frame.f_back:
        is_tritons = frame.f_back.f_globals.get("__name__") == "triton.runtime.jit"
        source = frame.f_locals["object"]
        module = sys.modules.get(str(getattr(source, "__module__", "")))
        file = _handlers[getattr(module, "__file__", None)]
        if isinstance(file, _OwnFile) and not is_tritons:
            code = getattr(source, "__code__", None)
            whole = f"{Use.FILE}{getattr(module, '__file__', '')}"
            note_under(Use.SHARED, file.function_at(code.co_firstlineno) if code else whole)


def _in_multiprocessing(frame: FrameType) -> None:
    if frame.f_code.co_name == "start":
        note(Use.UNKNOWN)


def _in_dynamo(frame: FrameType) -> None:
    """Notes all Python as used by torch.compile, which reads functions and does not call them."""
    if frame.f_code.co_name in torch_internals.DYNAMO_FUNCTIONS:
        note(Use.ALL_PYTHON)


_LIBRARY_HANDLERS: dict[str, Handler] = {
    "/os.py": _in_os,
    "/inspect.py": _in_inspect,
    "/multiprocessing/process.py": _in_multiprocessing,
    **dict.fromkeys(torch_internals.DYNAMO_FILES, _in_dynamo),
}


@ours("ask about a Python file", goes_on=True)
def _handler_of(path: str) -> Handler | None:
    reply: FileReply = link.ask(DescribeFile(os.path.abspath(path)))
    known = (each for end, each in _LIBRARY_HANDLERS.items() if path.endswith(end))
    return _OwnFile(path, reply) if reply.module else next(known, None)


class _Handlers(dict[object, "Handler | None"]):
    """Maps a module's `__file__` to what handles the calls of its functions, if anything does."""

    def __missing__(self, path: object) -> Handler | None:
        # The question itself calls functions, which a trace function may be shown.
        self[path] = None
        if isinstance(path, str):
            self[path] = _handler_of(path) or None
        return self[path]


_handlers = _Handlers()


def _on_call(frame: FrameType, _event: str, _arg: object) -> Any:
    handler = _handlers[frame.f_globals.get("__file__")]
    return handler(frame) if handler else None


def _on_file(event: str, arguments: tuple[Any, ...]) -> None:
    if not isinstance(arguments[0], (str, bytes, os.PathLike)):
        return
    if event == "open" and arguments[2] & os.O_ACCMODE != os.O_RDONLY:
        return
    try:
        path = os.path.abspath(os.fsdecode(arguments[0]))
    except FileNotFoundError:
        # The current folder has been removed, so the call is about to fail too.
        return
    # Python and pytest list folders and read sources for reasons of their own.
    is_data = event == "open" and not path.endswith((".py", ".pyc"))
    if is_data or _is_for_own_code():
        note((Use.FILE if event == "open" else Use.FOLDER) + path)


def _is_for_own_code() -> bool:
    """Returns whether the project's code has caused the audit event that is being handled."""
    caller: FrameType | None = sys._getframe()
    while caller and caller.f_code is not _on_audit.__code__:
        caller = caller.f_back
    caller = caller and caller.f_back
    while caller and str(caller.f_globals.get("__name__")).partition(".")[0] in _INTERMEDIARIES:
        caller = caller.f_back
    return _is_own(caller)


def _on_spawn(event: str, arguments: tuple[Any, ...]) -> None:
    words = [*map(str, arguments[1]), ""] if event == "subprocess.Popen" else ["", ""]
    is_query = os.path.basename(words[0]) in _QUERIES or words[1] in _QUERIES
    if not is_query and _is_for_own_code():
        note(Use.UNKNOWN)


_AUDITED = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir"), _on_file),
    **dict.fromkeys(_SPAWNS, _on_spawn),
}


@ours("note what a test uses", goes_on=True)
def _on_audited(event: str, arguments: tuple[Any, ...]) -> None:
    _AUDITED[event](event, arguments)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    # The report of a failure in the handler opens files too.
    if event in _AUDITED and state.is_on and not _thread.is_auditing:
        _thread.is_auditing = True
        try:
            _on_audited(event, arguments)
        finally:
            _thread.is_auditing = False


def follow_this_thread() -> None:
    """Traces a thread that Python has not started, such as the one of torch's backward pass."""
    if state.is_on and sys.gettrace() is None and not _thread.is_paused:
        sys.settrace(_on_call)


def hide_from_dynamo() -> None:
    for each in (_on_call, _close_scope, _on_audit):
        torch_internals.hide_from_dynamo(each.__code__)


def start() -> None:
    """Starts to take notes, unless a coverage tool or a debugger has the trace function."""
    if sys.gettrace() is not None:
        return
    _note_untraced(set(sys.modules))
    state.is_on = True
    os.register_at_fork(after_in_child=_stop)
    sys.addaudithook(_on_audit)
    threading.settrace(_on_call)
    sys.settrace(_on_call)


def _note_untraced(names: set[str]) -> None:
    """Notes the whole files of the project's modules among these, which were imported untraced."""
    # `vars` of a lazy module, which has a class of its own, would import it.
    modules = (each for each in map(sys.modules.get, names) if type(each) is type(sys))
    files = (vars(each).get("__file__") for each in modules)
    own = [each for each in files if isinstance(_handlers[each], _OwnFile)]
    note_under(Use.SHARED, *(f"{Use.FILE}{os.path.abspath(str(each))}" for each in own))


@contextlib.contextmanager
def importing(package: str) -> Iterator[None]:
    """Pauses the trace function, which would slow the import of a large library by a third."""
    library = sys.modules.get(package)
    if sys.gettrace() is not _on_call or _handlers[getattr(library, "__file__", None)]:
        yield
        return
    before = set(sys.modules)
    _thread.is_paused = True
    sys.settrace(None)
    try:
        yield
    finally:
        # The library may have loaded a plugin of the project's.
        _note_untraced({n for n in set(sys.modules) - before if n.partition(".")[0] != package})
        _thread.is_paused = False
        sys.settrace(_on_call)


def _stop() -> None:
    state.is_on = False
    if sys.gettrace() is _on_call:
        sys.settrace(None)
        threading.settrace(None)


def finish() -> None:
    """Stops, and sends the notes to the device server, with the libraries that are loaded."""
    if not state.is_on:
        return
    _stop()
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    code = {row[5] for row in rows if "x" in row[1] and row[5:] and row[5].startswith("/")}
    note_under(Use.SHARED, *(f"{Use.LIBRARY}{each}" for each in code))
    # A test counts as noted once its scope has arrived, so the tests' scopes are sent last.
    for scope, used in sorted(_graph.items(), key=lambda each: each[0].startswith(Use.TEST)):
        link.tell(Used(scope, tuple(used)))
