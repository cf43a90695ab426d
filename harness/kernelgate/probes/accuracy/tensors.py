"""Compares one call's outputs with those of its reference, on the same inputs."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from kernelgate.probes.accuracy.error_stats import ROUNDING, ErrorStats
from kernelgate.probes.accuracy.sums import Sides, error_stats
from kernelgate.probes.running_guest import at_home

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_HALVES = (torch.float16, torch.bfloat16)
# A tensor with more elements than this, such as a cache, is cut down to its written rows at once.
_LARGE = 2**18
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# A call's positional arguments and its keywords.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def tensors(value: Any) -> list[Any]:
    return [each for each in leaves(value) if isinstance(each, torch.Tensor)]


def mapped(function: Callable[[Any], Any], value: Any, kind: Any = torch.Tensor) -> Any:
    """Applies a function to each tensor in a nested value. A repeated tensor stays one tensor."""
    done: dict[int, Any] = {}

    def visit(each: Any) -> Any:
        if isinstance(each, dict):
            return {key: visit(inner) for key, inner in each.items()}
        if isinstance(each, list | tuple):
            return (list if isinstance(each, list) else tuple)(map(visit, each))
        if isinstance(each, kind) and id(each) not in done:
            done[id(each)] = function(each)
        return done.get(id(each), each)

    return visit(value)


def changed(before: Any, after: Any) -> Any:
    """Returns a mask of the elements whose bits differ, since uninitialised memory holds NaNs."""
    bits = _BITS.get(before.element_size())
    return before.view(bits) != after.view(bits) if bits else before != after


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float32 if value in _HALVES else value
    return value.float() if value.dtype in _HALVES else value


class Trial:
    """Compares one call with its reference. Make it before the call, and give it the result.

    `written` holds the indices, among the tensors of `arguments`, of those that the call may write.
    The tensors that change are outputs too. With None the call may write any, and `really_written`
    then shows which it did, at the cost of waiting for the device.
    """

    def __init__(self, arguments: Arguments, written: Collection[int] | None, dtype: str) -> None:
        self._dtype, self._is_learning = dtype, written is None
        # The call's own tensors are kept too, since the views from `at_home` do not own memory.
        self._given, self._live = arguments, mapped(at_home, arguments)
        own = tensors(self._live)
        written = range(len(own)) if written is None else written
        self._saved = {id(own[index]): own[index].clone() for index in written}
        self._written = sorted(written)
        # The arguments as they were before the call.
        self.inputs: Arguments = mapped(lambda t: self._saved.get(id(t), t), self._live)
        self.really_written: set[int] = set()
        # Why the reference could not be run in fp32, if `sides` has found that.
        self.fp32_refusal = ""

    def ignore_writes(self) -> None:
        self._written = []

    def _run(self, function: Callable[..., Any], arguments: Arguments) -> tuple[list[Any], ...]:
        saved = set(map(id, self._saved.values()))
        args, kwargs = mapped(lambda t: t.clone() if id(t) in saved else t, arguments)
        return tensors(function(*args, **kwargs)), tensors((args, kwargs))

    def _run_in_fp32(
        self, reference: Callable[..., Any], widened: Arguments, narrow: list[Any]
    ) -> tuple[list[Any], ...] | None:
        """Runs a reference on fp32 inputs. `narrow` has its results in the run's own dtype.

        A reference may refuse fp32, or read its inputs as bits. The result is then None.
        """
        try:
            in_fp32 = self._run(reference, widened)
        except Exception as error:  # The reference is the project's code, and may raise anything.
            self.fp32_refusal = f"it raises {type(error).__name__}: {error}".partition("\n")[0][
                :300
            ]
            return None
        if [t.shape for t in in_fp32[0]] != [t.shape for t in narrow]:
            self.fp32_refusal = "it returns other shapes"
            return None
        return in_fp32

    def error_stats(self, result: Any, *references: Callable[..., Any]) -> list[ErrorStats]:
        return [error_stats([each])[0] for each in self.sides(result, *references)]

    def sides(
        self, result: Any, reference: Callable[..., Any], wide: Callable[..., Any] | None = None
    ) -> list[Sides]:
        """Runs the reference, and returns the `Sides` of each output.

        `wide` is the reference in fp32, where that is another function.
        """
        wide = wide or reference
        exact = same = self._run(reference, self.inputs)
        inputs = self.inputs
        if any(each.dtype in _HALVES for each in tensors(inputs)) or self._dtype != "fp32":
            widened = mapped(_widened, inputs, (torch.Tensor, torch.dtype))
            if in_fp32 := self._run_in_fp32(wide, widened, same[0]):
                exact, inputs, reference = in_fp32, widened, wide
        got = tensors(mapped(at_home, result)), tensors(self._live)
        if [t.shape for t in got[0]] != [t.shape for t in same[0]]:
            shapes = ([list(t.shape) for t in side[0]] for side in (same, got))
            raise ValueError("the reference returns shapes {}, and the op {}".format(*shapes))
        masks = self._masks(got[1], same[1])

        def outputs(side: tuple[list[Any], ...]) -> list[Any]:
            return [*map(_rows, side[0]), *(_rows(side[1][index]) for index in masks)]

        mine, others = outputs(got), outputs(same)
        if not all(each.is_floating_point() for each in mine):
            # Ties and near ties may fall either way. Nudging the inputs shows how many there are.
            nudged = outputs(self._run(reference, mapped(self._nudged, inputs)))
            others = [
                b if a.is_floating_point() else c
                for a, b, c in zip(mine, others, nudged, strict=True)
            ]
        every = zip(
            mine, others, outputs(exact), [*[None] * len(got[0]), *masks.values()], strict=True
        )
        return [self._kept(Sides(*each)) for each in every]

    def _masks(self, got: list[Any], same: list[Any]) -> dict[int, Any]:
        """Returns, by tensor index, a mask of the elements that the op or its reference wrote."""
        before, masks = tensors(self.inputs), {}
        for index in self._written:
            mine, wanted = (_rows(changed(before[index], side[index])) for side in (got, same))
            if self._is_learning and (mine | wanted).any():
                self.really_written.add(index)
            # A tensor that the reference leaves alone is the op's scratch memory.
            if not self._is_learning or wanted.any():
                masks[index] = (mine | wanted) & wanted.any()
        return masks

    def _kept(self, sides: Sides) -> Sides:
        """Returns the sides with copies of the tensors that could still change.

        The model may write to an output later, and a reference may return one of its inputs.
        """
        if sides.mask is not None and sides.mask.numel() > _LARGE:
            used = sides.mask.any(-1)
            return Sides(
                *(
                    each.view(_BITS.get(each.element_size(), each.dtype))[used].view(each.dtype)
                    for each in sides
                )
            )
        live = {each.untyped_storage().data_ptr() for each in tensors(self._live)}
        other, exact = (
            t.clone() if t.untyped_storage().data_ptr() in live else t for t in sides[1:3]
        )
        return Sides(sides.got.clone(), other, exact, sides.mask)

    def _nudged(self, tensor: Any) -> Any:
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            return tensor.clone()
        seeded = torch.Generator(tensor.device).manual_seed(0)
        noise = torch.randn(tensor.shape, generator=seeded, device=tensor.device)
        return (tensor * (1 + ROUNDING[self._dtype] * noise)).to(tensor.dtype)


def _rows(tensor: Any) -> Any:
    return tensor.reshape(-1, tensor.shape[-1] if tensor.dim() and tensor.numel() else 1)
