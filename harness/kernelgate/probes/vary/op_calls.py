"""A call of an op, as shapes and numbers, and as Python source. This module needs no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

# A larger number is taken for an address, which means nothing in another process.
_LARGEST_INDEX = 2**40
_MAX_LISTED = 64
_INDEX_TYPES = ("int32", "int64")
HELPERS = '''
def tensor(dtype, shape, values=(), order=None, offset=0, device="cuda"):
    """`values` are stretched over it. `order` has its dimensions, by falling stride."""
    count, order = math.prod(shape), order or range(len(shape))
    data = torch.rand(count) if dtype.is_floating_point else torch.zeros(count)
    if values:
        data = torch.tensor(values)[torch.arange(count) * len(values) // max(count, 1)]
    made = torch.zeros(offset + count, dtype=dtype, device=device)[offset:]
    made = made.view([shape[at] for at in order]).permute([order.index(at) for at in sorted(order)])
    return made.copy_(data.view(shape))
'''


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

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_index(self) -> bool:
        return self.dtype in _INDEX_TYPES

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" + (f" at offset {self.offset}" * bool(self.offset))

    def source(self) -> str:
        words = [f"torch.{self.dtype}", str(list(self.shape))]
        if values := self.values:
            counts = len(values) > _MAX_LISTED and values == tuple(range(len(values)))
            words.append(f"range({len(values)})" if counts else str(list(values)))
        if list(self.order) != sorted(self.order):
            words.append(f"order={list(self.order)}")
        words += [f"offset={self.offset}"] * bool(self.offset)
        words += [f"device={self.device!r}"] * (self.device != "cuda")
        return f"tensor({', '.join(words)})"


class NumberGiven(Given, frozen=True, tag="number"):
    value: int


class TextGiven(Given, frozen=True, tag="text"):
    """Any other argument, as Python source. `source` is empty if it cannot be written so."""

    source: str


class ListGiven(Given, frozen=True, tag="list"):
    items: tuple[Argument, ...]


Leaf = TensorGiven | NumberGiven | TextGiven
Argument = TensorGiven | NumberGiven | TextGiven | ListGiven


def _leaves(arguments: Iterable[Argument]) -> Iterator[Leaf]:
    for each in arguments:
        yield from _leaves(each.items) if isinstance(each, ListGiven) else [each]


def _spelled(given: Argument, as_source: bool) -> str:
    if isinstance(given, ListGiven):
        text = f"[{', '.join(_spelled(each, as_source) for each in given.items)}]"
    elif isinstance(given, TensorGiven):
        text = given.source() if as_source else str(given)
    else:
        text = str(given.value) if isinstance(given, NumberGiven) else given.source
    return f"{given.keyword}={text}" if given.keyword else text


class OpCall(Struct, frozen=True):
    # An op's name, or an extension function's.
    op: str
    arguments: tuple[Argument, ...]
    modules: tuple[str, ...] = ()

    @property
    def leaves(self) -> list[Leaf]:
        return list(_leaves(self.arguments))

    @property
    def tensors(self) -> list[TensorGiven]:
        return [each for each in self.leaves if isinstance(each, TensorGiven)]

    @property
    def numbers(self) -> list[int]:
        return [each.value for each in self.leaves if isinstance(each, NumberGiven)]

    @property
    def elements(self) -> int:
        return sum(each.count for each in self.tensors)

    @property
    def function(self) -> str:
        return f"torch.ops.{self.op.replace('::', '.')}" if "::" in self.op else self.op

    @property
    def obstacle(self) -> str:
        """Returns why the call cannot be repeated, or an empty string if it can."""
        names = [*self.function.split("."), *filter(None, (a.keyword for a in self.arguments))]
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

    def __str__(self) -> str:
        return f"{self.op}({', '.join(_spelled(each, False) for each in self.arguments)})"

    def source(self) -> str:
        listed = "".join(f"    {_spelled(each, True)},\n" for each in self.arguments)
        return f"{self.function}(\n{listed})"

    def as_test(self, imports: Sequence[str]) -> str:
        head = "".join(f"import {name}\n" for name in ("math", "torch", *imports))
        body = "".join(f"    {line}\n" for line in self.source().splitlines())
        name = self.function.removeprefix("torch.ops.").replace(".", "_").strip("_")
        return f"{head}\n{HELPERS}\n\ndef test_{name}():\n{body}    torch.cuda.synchronize()\n"
