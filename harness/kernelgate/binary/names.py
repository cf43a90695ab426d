"""Mangled C++ names, made readable."""

import re

import pycxxfilt

_STRING = re.compile(r"basic_string<char, std::char_traits<char>, std::allocator<char> ?>")
_ANONYMOUS = "(anonymous namespace)::"
# Far above any real name. The demangler recurses, and its output can be exponential in its input.
_LONGEST = 20_000


def demangle(symbol: str) -> str:
    """The name itself, where it is not a mangled one."""
    if not symbol.startswith("_Z") or len(symbol) > _LONGEST or not symbol.isascii():
        return symbol
    try:
        return _STRING.sub("string", pycxxfilt.demangle(symbol) or symbol)
    except ValueError:
        return symbol


def _outside(text: str, opening: str, closing: str, filler: str) -> str:
    """`text` with each outermost bracketed part replaced by `filler`."""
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
    """`void ns::f<int>(int)` gives `ns::f`."""
    plain = re.sub(r"\[abi:\w+\]", "", readable.replace(_ANONYMOUS, ""))
    words = _outside(plain, "<", ">", "").split("(")[0].split()
    return words[-1] if words else readable


def base_name(readable: str) -> str:
    """`void ns::f<int>(int)` gives `f`."""
    return qualified_name(readable).rpartition("::")[2]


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
