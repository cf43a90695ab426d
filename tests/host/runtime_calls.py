"""Runs a case of the runtime and the driver, which is a list of calls, in a process of its own.

A call is a line: its thread, its function and its arguments.

| argument | meaning |
|---|---|
| `4096`, `'text` | a number, or a string in which `~` is a space |
| `mem0`, `mem0+8` | a variable, which is null until a call sets it |
| `>mem0`, `!mem0` | the call sets the variable, or destroys what it holds |
| `[iP 1 mem0 ]` | a pointer to a struct in this format of `struct` |
| `?iP`, `?` | a pointer to a result in this format, or to one that is not compared |

An answer is the return code, followed by the results if the call has succeeded.
"""

import ctypes
import json
import os
import signal
import struct
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from host.recordings import FOLDER

IMAGE = FOLDER / "kernels.fatbin"
KERNELS = ("put", "dies", "mallocs", "barriers", "locals", "shares", "registers", "pairs")
FATBIN_WRAPPER, NOT_READY, MOST_SECONDS = 0x466243B1, 600, 60
Word = ctypes.c_uint64


def library_of(function):
    if function.startswith("nvml"):
        return "libnvidia-ml.so.1"
    if not function.lstrip("_").startswith("cuda"):
        return "libcuda.so.1"
    installed = (
        file for each in sys.path for file in Path(each).glob("nvidia/*/lib/libcudart.so.13")
    )
    return str(next(installed, "libcudart.so.13"))


class Program:
    def __init__(self):
        self.variables, self.kept, self.libraries = defaultdict(int), [], {}
        self.threads = defaultdict(lambda: ThreadPoolExecutor(1))
        callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
        self.kept.append(callback)
        self.variables["callback"] = ctypes.cast(callback, ctypes.c_void_p).value
        self.variables["image"] = self.buffer(IMAGE.read_bytes())
        self.variables["pageable"] = -(-self.buffer(bytes(9 << 20)) // 4096) * 4096
        self.register_kernels()

    def function(self, name):
        kind = name[:4] if name.startswith(("nvml", "cuda", "__cu")) else "driver"
        if kind not in self.libraries:
            self.libraries[kind] = ctypes.CDLL(library_of(name))
        return getattr(self.libraries[kind], name)

    def buffer(self, content=b""):
        """Returns the address of a copy, which is aligned for a tensor map and ends in zeros."""
        self.kept.append(ctypes.create_string_buffer(len(content) + 2048))
        start = -(-ctypes.addressof(self.kept[-1]) // 128) * 128
        ctypes.memmove(start, content, len(content))
        return start

    def register_kernels(self):
        """Does what nvcc's code does as a program starts, which starts no part of CUDA."""
        wrapper = self.buffer(struct.pack("iiPP", FATBIN_WRAPPER, 1, self.variables["image"], 0))
        register = self.function("__cudaRegisterFatBinary")
        register.restype = Word
        module = register(Word(wrapper))
        for name in (*KERNELS, "variable"):
            key = self.variables[name] = self.buffer(name.encode())
            kind, rest = (
                ("Function", (-1, 0, 0, 0, 0, 0)) if name in KERNELS else ("Var", (0, 16, 0, 0))
            )
            self.function(f"__cudaRegister{kind}")(*map(Word, (module, key, key, key, *rest)))
        self.function("__cudaRegisterFatBinaryEnd")(Word(module))

    def words(self, tokens, effects):
        """Returns the values of the tokens up to the end of a struct. `effects` gains the results."""
        words = []
        for token in iter(lambda: next(tokens, "]"), "]"):
            if token[0] == "[":
                words.append(self.buffer(struct.pack(token[1:], *self.words(tokens, effects))))
            elif token[0] == "'":
                words.append(self.buffer(token[1:].replace("~", " ").encode()))
            elif token[0] in "?>!":
                words.append(self.variables[token[1:]] if token[0] == "!" else self.buffer())
                effects.append((token[0], token[1:], words[-1]))
            elif token[0].isalpha():
                name, _, offset = token.partition("+")
                words.append(self.variables[name] and self.variables[name] + int(offset or 0))
            else:
                words.append(int(token))
        return words

    def name_of(self, pointer, given):
        """Returns a pointer in a form that is the same in every process."""
        known = (name for name, value in sorted(self.variables.items()) if value == pointer)
        return pointer and next(known, "given" if pointer in given else "other")

    def results(self, effects, given):
        for kind, text, address in effects:
            if kind == "?":
                values = struct.unpack(text, ctypes.string_at(address, struct.calcsize(text)))
                for letter, value in zip(text, values, strict=True):
                    yield self.name_of(value, given) if letter == "P" else value
            else:
                self.variables[text] = Word.from_address(address).value if kind == ">" else 0
                yield from [int(bool(self.variables[text]))] * (kind == ">")

    def call(self, line):
        thread, name, *tokens = line.split()
        effects = []
        words = self.words(iter(tokens), effects)
        code = NOT_READY
        while code == NOT_READY:
            code = self.threads[thread].submit(self.function(name), *map(Word, words)).result()
        return [code] if code else [code, *self.results(effects, words)]


def answer(case):
    """Returns the answer to each call, as far as the process has lived."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(MOST_SECONDS)
            program = Program()
            for line in case:
                os.write(writer, f"{json.dumps(program.call(line))}\n".encode())
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as lines:
        answers = [json.loads(line) for line in lines]
    os.waitpid(child, 0)
    return {"calls": answers}
