"""Parses declarations of variables and parameters, with their initialisers."""

import math
import re
from collections.abc import Iterator, Sequence

from kernelgate.emulator.errors import BadPtxError, LackingError, check_size
from kernelgate.emulator.ptx.model import WIDTHS, Pointer, Variable
from kernelgate.emulator.ptx.numbers import bits_of, read_immediate, read_integer
from kernelgate.emulator.ptx.syntax import NAME, split_list

MAX_VARIABLE_BYTES = 2**36
MAX_INITIAL_BYTES = 2**26
_SPACES = ("global", "const", "shared", "local", "param", "reg")
_DIRECTIVE = re.compile(r"\s*+\.(?:align\s++(\w++)|attribute\s*+\([^;]*?\)\)?|([\w:]++))")
_DECLARATOR = re.compile(rf"({NAME})\s*+((?:\[[^\]]*+\]\s*+)*+)(?:=(.*))?", re.S)
_POINTER = re.compile(rf"(?:generic\s*\(\s*({NAME})\s*\)|({NAME}))\s*([-+].*)?")
# nvcc spells a pointer in a packed struct byte by byte: 0xFF(x), 0xFF00(x), and so on.
_BYTE_OF = re.compile(r"0[xX][fF]{2}((?:00){0,7})\((.*)\)")


def read_directives(text: str) -> tuple[list[str], int, str]:
    """Splits a declaration into its leading directives, its alignment or zero, and the rest."""
    words = []
    alignment = 0
    at = 0
    while found := _DIRECTIVE.match(text, at):
        at = found.end()
        # An alignment after `.ptr` applies to the memory that the parameter points to.
        if found[1] and "ptr" not in words:
            alignment = read_integer(found[1])
        elif found[2]:
            words.append(found[2])
    if alignment & (alignment - 1) or not 0 <= alignment <= 2**16:
        raise BadPtxError("this alignment is no power of two up to 65,536", text)
    return words, alignment, text[at:]


def declared_names(text: str) -> list[str]:
    """Returns the names in a declaration. For speed, initialisers are not parsed."""
    rest = read_directives(text)[2]
    parts = [rest] if "=" in rest else split_list(rest)
    return [found[0] for part in parts if (found := re.match(NAME, part.lstrip()))]


def read_variables(text: str) -> list[Variable]:
    words, alignment, rest = read_directives(text)
    space = next((word for word in words if word in _SPACES), "")
    kind = next((word for word in words if word in WIDTHS and word != "pred"), "")
    if space == "reg" or {"texref", "samplerref", "surfref"} & set(words):
        raise LackingError("parameters in registers" if space == "reg" else "textures")
    if not space or not kind:
        raise BadPtxError("this declaration lacks a state space or a type", text)
    vector = [int(word[1]) for word in words if word in ("v2", "v4", "v8")]
    alignment = alignment or WIDTHS[kind] // 8 * math.prod(vector)
    variables = []
    for declarator in split_list(rest):
        found = _DECLARATOR.fullmatch(declarator)
        if not found:
            raise BadPtxError("this is no declaration", text)
        sizes = [read_integer(n.strip() or "0") for n in re.findall(r"\[([^\]]*)\]", found[2])[:8]]
        if min(sizes, default=0) < 0:
            raise BadPtxError("this array has a negative size", text)
        size = WIDTHS[kind] // 8 * math.prod(sizes + vector)
        check_size("bytes in one variable", size, MAX_VARIABLE_BYTES)
        initial, pointers = _initialise(found[3], kind, sizes + vector) if found[3] else (b"", ())
        if len(initial) > size > 0:
            raise BadPtxError("this initialiser is longer than its variable", text)
        variable = Variable(
            name=found[1],
            space=space,
            size=size or len(initial),
            alignment=alignment,
            external="extern" in words,
            initial=initial,
            pointers=pointers,
            is_managed=".managed" in text.removesuffix(rest),
        )
        variables.append(variable)
    return variables


def _initialise(text: str, kind: str, sizes: Sequence[int]) -> tuple[bytes, tuple[Pointer, ...]]:
    width = WIDTHS[kind] // 8
    data = bytearray()
    pointers = []
    for index, element in _elements(text.strip(), sizes, 0):
        check_size("bytes in one initialiser", index * width, MAX_INITIAL_BYTES)
        data.extend(bytes(max(index * width - len(data), 0)))
        byte = _BYTE_OF.fullmatch(element)
        value = 0
        if pointer := _POINTER.fullmatch(byte[2] if byte else element):
            if not byte and width != 8:
                raise LackingError("pointers of fewer than 64 bits")
            if not byte or not byte[1]:
                addend = read_integer(pointer[3] or "0")
                pointers.append(Pointer(len(data), pointer[1] or pointer[2], addend))
        elif byte:
            value = read_integer(byte[2]) >> len(byte[1]) * 4 & 0xFF
        else:
            value = bits_of(read_immediate(element), width * 8, kind in ("f32", "f64"))
        data += value.to_bytes(width, "little")
    if pointers and pointers[-1].offset + 8 > len(data):
        raise BadPtxError("this initialiser ends within a pointer", text)
    return bytes(data), tuple(pointers)


def _elements(text: str, sizes: Sequence[int], first: int) -> Iterator[tuple[int, str]]:
    """Yields the flat index and the text of each element of an initialiser.

    An inner list may be shorter than its row.
    """
    if not (text.startswith("{") and text.endswith("}")):
        yield first, text
        return
    row = math.prod(sizes[1:])
    for index, item in enumerate(split_list(text[1:-1])):
        yield from _elements(item, sizes[1:], first + index * (row if item[:1] == "{" else 1))
