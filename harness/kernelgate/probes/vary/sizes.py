"""Changes a call's sizes, and keeps the relations that an op may rely on without checking them.

Equal sizes stay equal. A size that is the product of some of a tensor's dimensions stays that
product. A size that is a multiple of the size in the same place of another tensor stays that
multiple. An index tensor of n + 1 items keeps its extra item. The remaining sizes are free.

Two relations are common where sequences are batched. A number that is the longest step between
offsets stays that step, and lengths in a cache leave room for the items that are appended.
"""

import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernelgate.probes.vary.op_calls import Leaf, NumberGiven, OpCall, TensorGiven

# The sizes to try: zero, one, a few odd ones, and one either side of the usual tiles and blocks.
_TRIED = (0, 1, 3, 7, 31, 33, 127, 129, 255, 257, 1023, 1025)
_FEW = (0, 1, 33)
MAX_ELEMENTS = 2**23
# In a sparse call, a tensor with more elements than this is all zeros.
_MAX_FILLED = 2**17


class Formula(NamedTuple):
    """A derived size, which is `factor` times the product of the `parents`, plus `more`."""

    parents: tuple[int, ...]
    factor: int = 1
    more: int = 0


class Sizes:
    """The sizes in one recorded call, and the relations between them.

    A size is identified by its value in the recorded call. A size of 1 is never changed.
    """

    def __init__(self, call: OpCall) -> None:
        self._call, self._shapes = call, [each.shape for each in call.tensors]
        self._dimensions = sorted({size for shape in self._shapes for size in shape if size > 1})
        self._formulas: dict[int, Formula] = {}
        for size in sorted({*self._dimensions, *(n for n in call.numbers if n > 1)}):
            if formula := self._product(size) or self._multiple(size):
                self._formulas[size] = formula
        # Each free size, and the number among the arguments that it stays a multiple of.
        units = [n for n in call.numbers if n > 1 and n not in (*self._dimensions, *self._formulas)]
        self._units = {
            size: max((n for n in units if size % n == 0), default=1)
            for size in self._dimensions
            if size not in self._formulas
        }
        self.original = {size: size // unit for size, unit in self._units.items()}

    def _product(self, size: int) -> Formula | None:
        for shape in (each for each in self._shapes if size not in each):
            own = [each for each in shape if each > 1]
            for start, end in itertools.combinations(range(len(own) + 1), 2):
                if math.prod(own[start:end]) == size:
                    return Formula(tuple(own[start:end]))
        return None

    def _places(self, size: int) -> set[int]:
        """Returns the axes at which a size occurs in the call's tensors.

        Axes are negative, counted from the last dimension. Zero stands for the first dimension,
        which counts the items.
        """
        return {
            at - len(each.shape) if at or (len(each.shape) == 1 and not each.is_index) else 0
            for each in self._call.tensors
            for at, own in enumerate(each.shape)
            if own == size
        }

    def _multiple(self, size: int) -> Formula | None:
        is_bounds = any(each.is_index and each.shape == (size,) for each in self._call.tensors)
        for other in (each for each in reversed(self._dimensions) if each < size):
            apart = not any(size in shape and other in shape for shape in self._shapes)
            if apart and is_bounds and other == size - 1:
                return Formula((other,), more=1)
            places = self._places(size) & self._places(other) if apart else set()
            is_given = size // other in self._call.numbers
            if size % other == 0 and (places if is_given else places - {0}):
                return Formula((other,), size // other)
        return None

    def variations(self, few: bool = False) -> Iterator[dict[int, int]]:
        """Yields all the free sizes, in their units, with one of them changed each time."""
        for size, old in self.original.items():
            for new in sorted({*(_FEW if few else _TRIED), old - 1, old + 1} - {old}):
                yield self.original | {size: new}

    def all_with(self, free: Mapping[int, int]) -> dict[int, int]:
        """Returns the new value of each recorded size, free or not."""
        new = {size: count * self._units[size] for size, count in free.items()}
        for size, (parents, factor, more) in self._formulas.items():
            new[size] = factor * math.prod(new[each] for each in parents) + more
        return new

    def shapes_with(self, free: Mapping[int, int]) -> list[tuple[int, ...]]:
        new = self.all_with(free)
        return [tuple(new.get(size, size) for size in shape) for shape in self._shapes]

    def call_with(
        self, free: Mapping[int, int], unaligned: int | None = None, is_sparse: bool = False
    ) -> OpCall | None:
        """Returns the call with these free sizes, or None if it is too large or no indices fit.

        `unaligned` is the index, among the call's tensors, of one to offset by an element. A
        sparse call may have any size, since its large tensors are all zeros.
        """
        new, shapes = self.all_with(free), self.shapes_with(free)
        if not is_sparse and sum(map(math.prod, shapes)) > max(MAX_ELEMENTS, self._call.elements):
            return None
        changed = [
            replace(old, shape=shape, values=(), layout="zeros")
            if is_sparse and math.prod(shape) > _MAX_FILLED
            else self._resized(old, shape, new, at == unaligned)
            for at, (old, shape) in enumerate(zip(self._call.tensors, shapes, strict=True))
        ]
        tensors = filter(None, changed)
        numbers = self._longest_steps(changed, new) | new

        def change(leaf: Leaf) -> Leaf:
            if isinstance(leaf, NumberGiven):
                return replace(leaf, value=numbers.get(leaf.value, leaf.value))
            return next(tensors) if isinstance(leaf, TensorGiven) else leaf

        return self._call.mapped(change) if all(changed) else None

    def call_like(self, new: Mapping[int, int]) -> OpCall | None:
        """Returns the call with the sizes that another call's `all_with` has given."""
        return self.call_with({s: new.get(s, s) // unit for s, unit in self._units.items()})

    def _longest_steps(
        self, changed: Sequence[TensorGiven | None], new: Mapping[int, int]
    ) -> dict[int, int]:
        """Returns the new longest step between offsets, by the recorded one."""
        steps: dict[int, int] = {}
        for old, made in zip(self._call.tensors, changed, strict=True):
            if made and _are_offsets(old, new) and (before := _longest_step(old)) > 1:
                steps[before] = max(steps.get(before, 0), _longest_step(made))
        return steps

    def _resized(
        self, old: TensorGiven, shape: tuple[int, ...], new: Mapping[int, int], unaligned: bool
    ) -> TensorGiven | None:
        made, count = replace(old, shape=shape, offset=int(unaligned)), math.prod(shape)
        if not count or not old.values:
            return replace(made, values=())
        room = self._room(old, new)
        if room < 1:
            return None
        top, values = max(old.values), old.values
        if _are_offsets(old, new) and count > 1:
            return replace(made, values=tuple(at * new[top] // (count - 1) for at in range(count)))
        picked = [values[at * len(values) // count] for at in range(min(count, 4096))]
        if len(set(values)) == len(values) > 1 and (room <= top or count > len(values)):
            # Distinct indices stay distinct: two items in one slot would be a race that is not the
            # kernel's fault.
            return replace(made, values=tuple(range(count))) if count <= room else None
        picked = picked if count <= len(picked) else list(values)
        return replace(made, values=tuple(min(each, room - 1) for each in picked))

    def _room(self, index: TensorGiven, new: Mapping[int, int]) -> int:
        """Returns the limit below which an index tensor's values are in range at the new sizes.

        The limit holds for each dimension, or run of dimensions, that the recorded values fitted.
        """
        top, rooms = max(index.values), []
        for shape in (each.shape for each in self._call.tensors if each != index):
            for start, end in itertools.combinations(range(len(shape) + 1), 2):
                if math.prod(shape[start:end]) > top:
                    rooms.append(math.prod(new.get(size, size) for size in shape[start:end]))
        for cached, appended in self._appended(index):
            rooms.append(new.get(cached, cached) - new.get(appended, appended) + 1)
        return min(rooms, default=top + 1)

    def _appended(self, lengths: TensorGiven) -> Iterator[tuple[int, int]]:
        """Yields each pair of sizes that could be a cache's capacity and a count of new items.

        Their tensors differ in that size alone, and have one of the `lengths` for each row.
        """
        shapes = {each for each in self._shapes if len(each) > 2 and each[:1] == lengths.shape}
        for cache, items in itertools.permutations(shapes, 2):
            differing = [(a, b) for a, b in zip(cache, items, strict=False) if a != b]
            if len(cache) == len(items) and len(differing) == 1:
                yield from ((a, b) for a, b in differing if max(lengths.values) + b <= a)


def _are_offsets(tensor: TensorGiven, sizes: Container[int]) -> bool:
    """Returns whether the values are the bounds of sequences, which rise from 0 to a size."""
    values = list(tensor.values)
    return values[:1] == [0] and values[-1] in sizes and values == sorted(values)


def _longest_step(offsets: TensorGiven) -> int:
    return max((b - a for a, b in itertools.pairwise(offsets.values)), default=0)
