"""Launches a kernel on the emulator alone: PTX and numpy arrays in, arrays out."""

import ctypes
import functools
import mmap
import tempfile
from ctypes import POINTER, c_char, c_char_p, c_int64, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelgate.emulator.compiled import CompiledKernel, PtxFile
from kernelgate.emulator.runtime import PUBLIC_HEADER, ExitReason
from kernelgate.emulator.sanitizer import Checks
from kernelgate.support.c_library import STRICT_C, c_library

HEAD = ".version 8.7\n.target sm_90a\n.address_size 64\n"
_Three = c_uint32 * 3
# ctypes cannot return a struct from a callback.
_FIND = """#include "emulator.h"
Region find(void *regions, uint64_t address, bool) {
  const Region *each = regions;
  while (each->size && address - each->start >= each->size) each++;
  return *each;
}
static Storage storage_at(void *regions, uint64_t address) {
  return (Storage){.region = find(regions, address, false)};
}
static uint8_t *no_footprint(void *, Region, uint32_t, uint32_t) { return NULL; }
static bool has_concurrent_writer(void *, bool) { return false; }
const SanitizerHooks hooks = {storage_at, no_footprint, has_concurrent_writer, NULL};"""


class Program(ctypes.Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("variables", POINTER(c_char_p)),
        *((name, c_uint32) for name in ("parameter_bytes", "variable_count")),
    )


class Grid(ctypes.Structure):
    _fields_ = (
        ("program", c_void_p),
        *((name, _Three) for name in ("grid", "block", "cluster")),
        *((name, c_uint32) for name in ("dynamic_shared", "sms", "cooperative")),
        *(
            (name, c_void_p)
            for name in ("parameters", "variables", "covered", "find", "context", "output")
        ),
        ("budget", c_int64),
        ("hooks", c_void_p),
        *((name, c_uint32) for name in ("is_seeded", "seed", "resident_blocks")),
        *((name, c_void_p) for name in ("sampling", "heap")),
    )


class Actor(ctypes.Structure):
    _fields_ = (("instruction", c_uint32), ("block", _Three), ("thread", _Three))


class Fault(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        *((name, Actor) for name in ("actor", "other")),
        *((name, c_uint32) for name in ("parameter", "is_shared")),
        *((name, c_uint64 * 2) for name in ("accessed", "storage")),
        ("description", c_char * 480),
    )


class GridResult(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("exit_reason", "finding_count")),
        ("spent", c_int64),
        ("fault", Fault),
        ("findings", Fault * 8),
    )


@dataclass
class Ended:
    kernel: CompiledKernel
    result: GridResult
    covered: np.ndarray
    printed: str

    @property
    def how(self):
        return ExitReason(self.result.exit_reason).name.lower().replace("_", "-")

    @property
    def description(self):
        return self.result.fault.description.decode()

    @property
    def findings(self):
        """Returns each finding's description, and the lines of its two sides."""
        return [
            (
                each.description,
                *(self.kernel.instructions[a.instruction] for a in (each.actor, each.other)),
            )
            for each in self.result.findings[: self.result.finding_count]
        ]

    @property
    def lines(self):
        reached = zip(self.kernel.block_lines, self.covered, strict=False)
        return {each.line for lines, flag in reached if flag for each in lines}


@functools.cache
def _find():
    return ctypes.CDLL(
        c_library("find.so", [PUBLIC_HEADER], {"find.c": _FIND}, [*STRICT_C, "-shared"], [])
    )


def three(extent):
    return (*np.atleast_1d(extent).tolist(), 1, 1)[:3]


def _place(file, name, placed):
    if name not in placed:
        variable = file.variable(name)
        data = placed[name] = np.zeros(variable.size, np.uint8)
        data[: len(variable.initial)] = list(variable.initial)
        for offset, target, addend in variable.pointers:
            data[offset : offset + 8].view(np.uint64)[0] = _place(file, target, placed) + addend
    return placed[name].ctypes.data


class Prepared:
    """An argument is an array, which stands for its address, or a numpy scalar.

    `memory` has the start and the size of each further region that the kernel may access.
    """

    def __init__(
        self,
        ptx,
        name,
        grid,
        block,
        *arguments,
        shared=0,
        cluster=(0, 0, 0),
        memory=(),
        cooperative=False,
        budget=10**10,
        checks=Checks.ALL,
        seed=None,
    ):
        file = ptx if isinstance(ptx, PtxFile) else PtxFile(ptx.encode())
        self.kernel = file.compile(name, three(block), checks)
        self.library = ctypes.CDLL(self.kernel.library)
        program = Program.in_dll(self.library, "kernelgate_program")
        # A mapping is aligned enough for a tensor map among the parameters.
        parameters, placed = np.frombuffer(mmap.mmap(-1, program.parameter_bytes + 1), np.uint8), {}
        for argument, (offset, size) in zip(arguments, file.parameters(name), strict=True):
            value = (
                np.uint64(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument
            )
            parameters[offset : offset + size] = list(value.tobytes())
        names = [each.decode() for each in program.variables[: program.variable_count]]
        variables = np.array([_place(file, each, placed) for each in names], np.uint64)
        arrays = [each for each in (*arguments, *placed.values()) if isinstance(each, np.ndarray)]
        regions = np.array(
            [*((each.ctypes.data, each.nbytes) for each in arrays), *memory, (0, 0)], np.uint64
        )
        self.covered = np.zeros(len(self.kernel.block_lines), np.uint8)
        self._kept = parameters, variables, regions, arrays
        self.grid = Grid(
            program=ctypes.addressof(program),
            grid=three(grid),
            block=three(block),
            cluster=tuple(cluster),
            dynamic_shared=shared,
            sms=132,
            cooperative=cooperative,
            parameters=parameters.ctypes.data,
            variables=variables.ctypes.data,
            covered=self.covered.ctypes.data,
            find=ctypes.cast(_find().find, c_void_p),
            context=regions.ctypes.data,
            budget=budget,
            hooks=None if checks is Checks.NONE else ctypes.cast(_find().hooks, c_void_p),
            is_seeded=seed is not None,
            seed=seed or 0,
            resident_blocks=132 * min(32, 2048 // int(np.prod(block))),
        )

    def run(self):
        result = GridResult()
        self.library.kg_run(ctypes.byref(self.grid), ctypes.byref(result))
        return result


def attempt(*arguments, **options):
    launch, libc = Prepared(*arguments, **options), ctypes.CDLL(None)
    libc.fopen.restype = c_uint64
    with tempfile.NamedTemporaryFile() as output:
        launch.grid.output = libc.fopen(output.name.encode(), b"w")
        result = launch.run()
        libc.fclose(c_void_p(launch.grid.output))
        return Ended(launch.kernel, result, launch.covered, Path(output.name).read_text())


def launch(*arguments, **options):
    ended = attempt(*arguments, **options)
    assert (ended.how, ended.findings) == ("done", []), ended.findings or ended.description
    return ended
