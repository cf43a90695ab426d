import ctypes
import functools
import json
from pathlib import Path

library = ctypes.CDLL(Path(__file__).with_name("libkernels.so"))
library.make.restype = ctypes.POINTER(ctypes.c_int)
SMALL = 2
_tuned = {}


def after(name, *arguments):
    x = library.make()
    getattr(library, name)(x, *arguments)
    return x[0]


def increment():
    return after("increment")


def double():
    return after("scale", SMALL)


def _read_factor():
    return json.loads(Path(__file__).with_name("tuned.json").read_text())["factor"]


def tuned():
    if not _tuned:
        _tuned["factor"] = _read_factor()
    return after("scale", _tuned["factor"])


@functools.cache
def start():
    return 3


def unused():
    return 1
