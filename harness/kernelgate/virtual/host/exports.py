"""Turns `native/exports.toml` into the files that make a library export those names.

The preloaded library holds all the code. It exports the driver's and NVML's functions with a
prefix. Their real names lead into it from a `libcuda` and a `libnvidia-ml` of their own, so that
they stay undefined for what does not link those, as they do on a real machine.
"""

import fnmatch
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from kernelgate.binary.families import driver_library
from kernelgate.cuda.versions import driver_functions

NATIVE = Path(__file__).parents[1] / "native"
# Builds with `--default-stream per-thread` call the functions that end in `_ptsz` or `_ptds`. In
# those functions, stream 0 is the calling thread's own stream.
_ENDINGS = ("", "_ptsz", "_ptds")
_PREFIX = "kernelgate_"
_TRAITS = (
    *("starts_driver", "needs_context", "makes_no_context", "clears_last_error"),
    *("works_after_fault", "works_after_fork", "unsafe_in_capture"),
)
# The API that a function belongs to, by the start of its name. The APIs in `_OTHERS` have error
# codes of their own, and their functions get no ENTRY wrapper.
_CUDAS = {"cuda": "runtime", "__cuda": "runtime", "cu": "driver"}
_OTHERS = {"cublas": "cublas", "nccl": "nccl", "nvml": "nvml"}
# The functions that `native/compilers/lookup.c` wraps, as patterns for the linker.
_WRAPPED: tuple[str, ...] = ("dlsym", "nvrtc*", "nvJitLink*", "__nvJitLink*")
_WRAPPED += ("cudnnCreate", "cufft*", "cusolverDnCreate", "cusparseCreate")
_SUFFIX = re.compile(r"_v\d$")
VERSION_SCRIPT, ALIASES = "exports.map", "aliases.ld"


class Exports:
    """Generates each library's export files. An `of_*` method returns their texts by name."""

    def __init__(self, more: Iterable[str] = ()) -> None:
        """`more` names functions that are newer than our list."""
        self._table = table = tomllib.loads((NATIVE / "exports.toml").read_text())
        # Each exported name that is implemented, and the C function that implements it.
        self.functions: dict[str, str] = {
            **dict.fromkeys(table["accepted"], "accept_call"),
            **dict.fromkeys(table["no_sensor"], "refuse_sensor"),
            **{own: own for own in table["modelled"] if re.match("cu|nvml|nccl|__cuda", own)},
            **{name: own for own, names in table["modelled"].items() for name in names},
        }
        self._in_dry_run = {n: own for own, names in table["in_dry_run"].items() for n in names}
        self._patterns = {
            key: re.compile("|".join(map(fnmatch.translate, table[key]))) for key in _TRAITS
        }
        known = (NATIVE.parents[1] / "data" / "api_names.txt").read_text().split()
        newer = {re.sub("_pt(sz|ds)$", "", name) for name in more if name.isidentifier()}
        self._names = sorted({*known, *newer, *self.functions})

    def of_virtual(self) -> dict[str, str]:
        stubs = [
            f'int {name}(void) {{ return unmodelled_in_{_api_of(name)}("{name}"); }}'
            for name in self._names
            if name not in self.functions
        ]
        aliases, entries = dict[str, str](), []
        for name in self._names:
            plain, *per_thread = _forms(_PREFIX + name if driver_library(name) else name)
            if name not in self.functions or name in self._table["direct"] or _is_other(name):
                aliases |= dict.fromkeys([plain, *per_thread], self.functions.get(name, name))
            else:
                entries += [
                    self._entry(plain, name),
                    self._entry(per_thread[0], name, "PER_THREAD"),
                ]
                aliases |= {plain: plain} | dict.fromkeys(per_thread, per_thread[0])
        listed = (name for key in ("link", "virtual", "wrapped") for name in self._table[key])
        called = {*self.functions.values(), *self._in_dry_run.values()}
        declared = (f"int {own}(WORDS);" for own in sorted(called))
        return {
            "unmodelled.c": _lines('#include "errors.h"', *stubs),
            "entries.c": _lines('#include "calls.h"', *declared, *entries, *_entry_points()),
            ALIASES: _lines(*(f"{a} = {own};" for a, own in aliases.items() if a != own)),
            **_only(*listed, *_WRAPPED, *aliases),
        }

    def _entry(self, symbol: str, name: str, *traits: str) -> str:
        listed = [key.upper() for key in _TRAITS if self._patterns[key].match(name)]
        every = [*traits, *listed, "0" if driver_library(name) else "OF_RUNTIME"]
        shown = re.sub(r"^_+|_v\d$", "", name)
        function, dry = self.functions[name], self._in_dry_run.get(name, "0")
        return f'ENTRY({symbol}, "{shown}", {function}, {" | ".join(every)}, {dry})'

    def of_driver(self, library: str) -> dict[str, str]:
        names = [name for name in self._names if driver_library(name) == library]
        lines = []
        for name in names:
            plain, *per_thread = _forms(name)
            # An unmodelled function, as most are, needs one ifunc resolver for all its forms.
            # Thousands more resolvers would take seconds to compile.
            leads = dict.fromkeys(per_thread, per_thread[0] if name in self.functions else plain)
            for own in dict.fromkeys([plain, *leads.values()]):
                lines += [
                    f"int {_PREFIX}{own}(void);",
                    f"int (*to_{own}(void))(void) {{ return {_PREFIX}{own}; }}",
                ]
            for form, own in {plain: plain, **leads}.items():
                lines.append(f'int {form}(void) __attribute__((ifunc("to_{own}")));')
        return {"leads.c": _lines(*lines), **_only(*(f for name in names for f in _forms(name)))}

    def of_tracer(self) -> dict[str, str]:
        return _only(*self._table["link"], *self._table["tracer"])


def _entry_points() -> list[str]:
    """Returns the lines of C that define the table of cuGetProcAddress."""
    rows = (
        f'{{"{_SUFFIX.sub("", symbol)}", "{symbol}", {1000 * major + 10 * minor}}},'
        for symbol, (major, minor) in driver_functions().items()
    )
    return ["const EntryPoint ENTRY_POINTS[] = {", *rows, "{0}};"]


def _forms(name: str) -> list[str]:
    if name.startswith(("cublas", "nccl")):
        return [name]
    return [name + ending for ending in _ENDINGS]


def _is_other(name: str) -> bool:
    return name.startswith(tuple(_OTHERS))


def _api_of(name: str) -> str:
    return next(api for start, api in (_OTHERS | _CUDAS).items() if name.startswith(start))


def _only(*symbols: str) -> dict[str, str]:
    return {VERSION_SCRIPT: _lines("{ global:", *(f"{each};" for each in symbols), "local: *; };")}


def _lines(*lines: str) -> str:
    return "\n".join([*lines, ""])
