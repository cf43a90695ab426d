"""Sends messages through this process's C library, which holds the device server's socket."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from . import messages, wire

IS_VIRTUAL = bool(os.environ.get("KERNELGATE_VIRTUAL"))
SEVERAL = os.environ.get("KERNELGATE_DEVICES", "1") != "1"
# Whether kernels are checked for races, and for reads of what nothing has written.
IS_SANITIZED = IS_VIRTUAL and os.environ.get("KERNELGATE_SANITIZE") == "all"
TARGET = os.environ["KERNELGATE_TARGET"]
PATH = os.environ["KERNELGATE_LIBRARY"]

library = ctypes.CDLL(PATH, ctypes.RTLD_GLOBAL)
library.kernelgate_ask.restype = ctypes.c_void_p
_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


def tell(message: tuple[object, ...]) -> None:
    library.kernelgate_tell(_line(message))


def ask(message: tuple[object, ...]) -> Any:
    """Sends a message, waits until the device server has handled it, and returns the reply."""
    reply = library.kernelgate_ask(_line(message))
    fields = os.fsdecode(ctypes.string_at(reply))
    _free(reply)
    return wire.decode(messages.FROM_GUEST[type(message)] or messages.ErrorCode, fields)


def _line(message: tuple[object, ...]) -> bytes:
    return wire.encode_message(message).encode(errors="replace")
