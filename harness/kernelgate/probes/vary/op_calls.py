"""A call of an op or a function, as shapes and numbers and as Python source. It needs no torch."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

# A larger number is taken for an address, which means nothing in another process.
_LARGEST_INDEX = 2**40
_MAX_LISTED, _MAX_SHOWN_FIELDS = 64, 2
_INDEX_TYPES = ("int32", "int64")

# What is varied, in the order in which it is tried.
Kind = Literal["huge sizes", "strides", "sizes"]
KINDS: tuple[Kind, ...] = get_args(Kind)
# How `helpers.tensor` lays a tensor out, and fills it.
Layout = Literal[
    "dense",
    "zeros",
    "repeated",
    "expanded",
    "transposed",
    "sliced-rows",
    "sliced-batches",
    "sliced-elements",
]


class Given(Struct, frozen=True, kw_only=True):
    keyword: str | None = None


class TensorGiven(Given, frozen=True, tag="tensor"):
    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]
    device: str
    # The recorded values, which only an index tensor has.
    values: tuple[int, ...] = ()
    # The offset from the start of the tensor's storage, in elements.
    offset: int = 0
    layout: Layout = "dense"
    requires_grad: bool = False
    # The number of elements that the storage has beyond the tensor's last.
    spare: int = 0

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return self.count * max(int(bits[0]) // 8 if bits else 1, 1)

    @property
    def is_index(self) -> bool:
        return self.dtype in _INDEX_TYPES

    def __str__(self) -> str:
        layout = "" if self.layout in ("dense", "zeros", "repeated") else f" {self.layout}"
        offset = f" at offset {self.offset}" if self.offset else ""
        return f"{self.dtype}{list(self.shape)}{layout}{offset}"

    def source(self) -> str:
        words = [f"torch.{self.dtype}", str(list(self.shape))]
        if values := self.values:
            counts = len(values) > _MAX_LISTED and values == tuple(range(len(values)))
            words.append(f"range({len(values)})" if counts else str(list(values)))
        if list(self.order) != sorted(self.order):
            words.append(f"order={list(self.order)}")
        words += [f"offset={self.offset}"] * bool(self.offset)
        words += [f"device={self.device!r}"] * (self.device != "cuda")
        words += [f"layout={self.layout!r}"] * (self.layout != "dense")
        words += ["requires_grad=True"] * self.requires_grad
        words += [f"spare={self.spare}"] * bool(self.spare)
        return f"tensor({', '.join(words)})"


class NumberGiven(Given, frozen=True, tag="number"):
    value: int


class TextGiven(Given, frozen=True, tag="text"):
    """Any other argument, as Python source. `source` is empty if it cannot be written so."""

    source: str


class ListGiven(Given, frozen=True, tag="list"):
    """A list or a tuple, or else an object that the function `maker` makes of the items."""

    items: tuple[Argument, ...]
    is_tuple: bool = False
    maker: str = ""


Leaf = TensorGiven | NumberGiven | TextGiven
Argument = TensorGiven | NumberGiven | TextGiven | ListGiven


def _leaves(arguments: Iterable[Argument]) -> Iterator[Leaf]:
    for each in arguments:
        yield from _leaves(each.items) if isinstance(each, ListGiven) else [each]


def _are_outside_objects(arguments: Iterable[Argument], is_outside: bool = True) -> Iterator[bool]:
    for each in arguments:
        if isinstance(each, ListGiven):
            yield from _are_outside_objects(each.items, is_outside and each.maker != "instance")
        elif isinstance(each, TensorGiven):
            yield is_outside


def _spelled(given: Argument, as_source: bool) -> str:
    if isinstance(given, ListGiven) and given.maker == "instance" and not as_source:
        text = _outlined(given)
    elif isinstance(given, ListGiven):
        items = ", ".join(_spelled(each, as_source) for each in given.items)
        text = f"{given.maker}({items})" if given.maker else f"[{items}]"
        if given.is_tuple and as_source:
            text = f"tuple({text})"
    elif isinstance(given, TensorGiven):
        text = given.source() if as_source else str(given)
    else:
        text = str(given.value) if isinstance(given, NumberGiven) else given.source
    return f"{given.keyword}={text}" if given.keyword else text


def _outlined(instance: ListGiven) -> str:
    """Returns an object's class, and its first tensors. A reproducer has the rest."""
    kind, *fields = instance.items
    tensors = [_spelled(each, False) for each in fields if isinstance(each, TensorGiven)]
    shown = [*tensors[:_MAX_SHOWN_FIELDS], "…"][: len(fields)]
    return f"{_spelled(kind, False).rpartition('.')[2]}({', '.join(shown)})"


class Home(Struct, frozen=True):
    """Where a call was made, for the modules that are not in the wheel under test."""

    python: str = ""
    folders: tuple[str, ...] = ()
    # The running script, if the call needs its definitions, and the name that the call gives it.
    script: str = ""
    script_name: str = ""

    def source(self) -> str:
        text = f"sys.path[:0] = {list(self.folders)!r}\n" if self.folders else ""
        if self.script:
            text += f"{self.script_name} = definitions_of({self.script!r}, {self.script_name!r})\n"
        return text


class Sampling(Struct, frozen=True):
    """The arguments of `helpers.sampled`, for a call that is too large to compute."""

    gib: int
    trusts_values: bool


class OpCall(Struct, frozen=True):
    # An op's name, an extension function's, or a Python function's.
    op: str
    arguments: tuple[Argument, ...]
    # The source text that gives a Python function, which is not always its name.
    path: str = ""
    modules: tuple[str, ...] = ()
    home: Home = Home()
    kinds: tuple[Kind, ...] = KINDS
    # Whether `op` is a Python function, and the op that it is a wrapper of, if any.
    is_function: bool = False
    reaches: str = ""
    # For an op, the call of the project's function that has led to it, or to its forward pass.
    wrapper: OpCall | None = None
    # Why the guest could not describe the call.
    known_obstacle: str = ""
    # The layout of the gradient for the backward pass, or None if the call has no such pass.
    gradient: Layout | None = None
    sampling: Sampling | None = None

    @property
    def subject(self) -> str:
        return self.reaches or self.op

    @property
    def leaves(self) -> list[Leaf]:
        return list(_leaves(self.arguments))

    @property
    def tensors(self) -> list[TensorGiven]:
        return [each for each in self.leaves if isinstance(each, TensorGiven)]

    @property
    def outside_objects(self) -> list[int]:
        """Returns the places in `tensors` of all but an object's own, such as its weights."""
        return [at for at, each in enumerate(_are_outside_objects(self.arguments)) if each]

    @property
    def numbers(self) -> list[int]:
        return [each.value for each in self.leaves if isinstance(each, NumberGiven)]

    @property
    def elements(self) -> int:
        return sum(each.count for each in self.tensors)

    @property
    def function(self) -> str:
        is_op = "::" in self.op
        return f"torch.ops.{self.op.replace('::', '.')}" if is_op else self.path or self.op

    @property
    def obstacle(self) -> str:
        """Returns why the call cannot be repeated, or an empty string if it can."""
        if self.known_obstacle:
            return self.known_obstacle
        names = [*re.split(r"::|\.", self.op), *filter(None, (a.keyword for a in self.arguments))]
        texts = (each.source for each in self.leaves if isinstance(each, TextGiven))
        if not all(map(str.isidentifier, names)) or not all(texts):
            return "it takes an object that cannot be written out"
        numbers = [*self.numbers, *(value for each in self.tensors for value in each.values)]
        return "it takes addresses" if any(_LARGEST_INDEX < n < 2**62 for n in numbers) else ""

    def mapped(self, change: Callable[[Leaf], Leaf]) -> OpCall:
        def visit(given: Argument) -> Argument:
            if isinstance(given, ListGiven):
                return replace(given, items=tuple(map(visit, given.items)))
            return change(given)

        return replace(self, arguments=tuple(map(visit, self.arguments)))

    def with_tensor(self, at: int, new: TensorGiven) -> OpCall:
        tensors = iter([*self.tensors[:at], new, *self.tensors[at + 1 :]])
        return self.mapped(lambda leaf: next(tensors) if isinstance(leaf, TensorGiven) else leaf)

    def with_backward(self) -> OpCall:
        """Returns the call with a backward pass, if any of its tensors requires a gradient."""
        return replace(
            self, gradient="dense" if any(t.requires_grad for t in self.tensors) else None
        )

    def without_backward(self) -> OpCall:
        def change(leaf: Leaf) -> Leaf:
            return replace(leaf, requires_grad=False) if isinstance(leaf, TensorGiven) else leaf

        return replace(self.mapped(change), gradient=None)

    def __str__(self) -> str:
        return f"{self.op}({', '.join(_spelled(each, False) for each in self.arguments)})"

    def source(self) -> str:
        listed = "".join(f"    {_spelled(each, True)},\n" for each in self.arguments)
        return f"{self.function}(\n{listed})"

    def as_object(self) -> str:
        """Returns the source of a `helpers.Call`."""
        listed = "".join(f"    {_spelled(each, True)},\n" for each in self.arguments)
        return f"Call(\n    {self.function},\n{listed})"

    def preamble(self, imports: Sequence[str]) -> str:
        return self.home.source() + "".join(f"import {name}\n" for name in imports)
