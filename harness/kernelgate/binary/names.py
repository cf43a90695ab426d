"""Demangles C++ names, and shortens or normalises them."""

import re
from collections.abc import Iterable

from kernelgate.binary.demangler import LONGEST, Demangler

_STRING = re.compile(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>")
_ANONYMOUS = "(anonymous namespace)::"
# nvcc names a file's private symbols after two hashes, with the file's name between them.
_PRIVATE = re.compile(r"_(?:INTERNAL|GLOBAL__N_)_[0-9a-f]{8}_(\d{1,3})_")
_STATIC = re.compile(r"__nv_static_(\d{1,3})_")
# CUB and Thrust name a namespace after their version and the build's list of archs.
_PER_BUILD = re.compile(r"(CUB|THRUST)_\d+_(?=SM_|\d)")
_demangler = Demangler()
_readable: dict[str, str] = {}


def demangle(symbol: str) -> str:
    """Returns the demangled name, or `symbol` itself if it is not mangled."""
    return _readable.get(symbol) or demangle_all([symbol])[0]


def demangle_all(symbols: Iterable[str]) -> list[str]:
    """Demangles many symbols at once, which is several times as quick as one at a time."""
    names = list(symbols)
    new = [name for name in dict.fromkeys(names) if name not in _readable and _is_mangled(name)]
    for name, readable in zip(new, _demangler.demangle(new), strict=True):
        _readable[name] = _STRING.sub("string", readable)
    return [_readable.get(name, name) for name in names]


def _is_mangled(name: str) -> bool:
    return name.startswith("_Z") and len(name) <= LONGEST and name.isascii() and name.isprintable()


def _outside(text: str, opening: str, closing: str, filler: str) -> str:
    """Returns `text` with each outermost bracketed part replaced by `filler`."""
    kept, depth = [], 0
    for piece in re.split(f"([{re.escape(opening + closing)}])", text):
        if piece == opening:
            kept.append(filler if depth == 0 else "")
            depth += 1
        elif piece == closing and depth:
            depth -= 1
        elif depth == 0:
            kept.append(piece)
    return "".join(kept)


def qualified_name(readable: str) -> str:
    """Returns a function's name with its namespaces: `void ns::f<int>(int)` gives `ns::f`."""
    plain = re.sub(r"\[abi:\w+\]", "", readable.replace(_ANONYMOUS, ""))
    words = _outside(plain, "<", ">", "").split("(")[0].split()
    return words[-1] if words else readable


def base_name(readable: str) -> str:
    """Returns a function's bare name: `void ns::f<int>(int)` gives `f`."""
    return qualified_name(readable).rpartition("::")[2]


def parameter_types(readable: str) -> list[str]:
    """Returns a function's parameter types without template arguments, if its name gives them."""
    plain = _outside(readable.replace(_ANONYMOUS, ""), "<", ">", "").partition("(")[2]
    listed = _outside(plain.removesuffix(")"), "(", ")", "()")
    return listed.split(", ") if listed else []


def takes_nothing(readable: str) -> bool:
    """Returns whether a kernel has no parameter.

    Such a kernel, like CUB's EmptyKernel, is empty on purpose.
    """
    return readable.endswith("()")


def shorten(readable: str, width: int = 120) -> str:
    """Drops parameters, and then template arguments, until the name fits."""
    if len(readable) <= width:
        return readable
    plain = readable.replace(_ANONYMOUS, "").removeprefix("void ")
    for text in (
        plain := _outside(plain, "(", ")", "(…)"),
        plain := _outside(plain, "<", ">", "<…>"),
    ):
        if len(text) <= width:
            return text
    return plain[: width - 1] + "…"


def source_file(symbols: Iterable[str]) -> str:
    """Returns the name of the file that `symbols` were compiled from, or the empty string.

    nvcc has replaced each character that an identifier cannot hold with `_`.
    """
    for symbol in symbols:
        if match := _PRIVATE.search(symbol):
            stem, _, suffix = symbol[match.end() : match.end() + int(match[1])].rpartition("_")
            return f"{stem}.{suffix}"
    return ""


def stable_name(symbol: str) -> str:
    """Returns a mangled name without the parts that change from one build to the next."""
    if match := _STATIC.match(symbol):
        symbol = symbol[match.end() + int(match[1]) + 1 :] or symbol
    for pattern, clue in (
        (_PRIVATE, "_GLOBAL__N__"),
        (_PRIVATE, "_INTERNAL_"),
        (_PER_BUILD, "_SM_"),
    ):
        for match in reversed(list(pattern.finditer(symbol))) if clue in symbol else ():
            # A mangled identifier follows its length, which may touch digits of the previous one.
            private, start = pattern is _PRIVATE, match.start()
            file = symbol[match.end() : match.end() + int(match[1])] if private else ""
            for digits in (2, 3):
                length = symbol[max(0, start - digits) : start]
                if length.isdecimal() and int(length) >= len(match[0] + file):
                    name = f"_GLOBAL__N_{file}" if private else match[1]
                    rest = symbol[start + int(length) :]
                    symbol = f"{symbol[: start - digits]}{len(name)}{name}{rest}"
                    break
    return symbol


def stable_path(library: str) -> str:
    """Returns a library's path without its Python tag, or the hash that auditwheel adds."""
    return re.sub(r"\.(abi3|cpython-[\w-]+)(?=\.so)|[.-][0-9a-f]{8}(?=\.so)", "", library)
