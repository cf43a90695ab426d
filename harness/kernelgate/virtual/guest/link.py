"""The C library of this process, which holds the line to the judge."""

from __future__ import annotations

import ctypes
import os

IS_VIRTUAL = bool(os.environ.get("KERNELGATE_VIRTUAL"))
TARGET = os.environ["KERNELGATE_TARGET"]
PATH = os.environ["KERNELGATE_LIBRARY"]

library = ctypes.CDLL(PATH, ctypes.RTLD_GLOBAL)
library.kernelgate_ask.restype = ctypes.c_void_p
_free = ctypes.CDLL(None).free
_free.argtypes = [ctypes.c_void_p]


def line(*fields: object) -> bytes:
    plain = (str(field).replace("\t", " ").replace("\n", " ").replace("\0", "") for field in fields)
    return "\t".join(plain).encode(errors="replace")


def tell(*fields: object) -> None:
    library.kernelgate_tell(line(*fields))


def ask(*fields: object) -> str:
    reply = library.kernelgate_ask(line(*fields))
    text = ctypes.string_at(reply).decode()
    _free(reply)
    return text


def test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "")
