"""Turns outputs and their references into error statistics, many calls at a time.

One call's sums would take a GPU longer to start, and to wait for, than to compute.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from kernelgate.probes.accuracy.error_stats import ErrorStats


class Sides(NamedTuple):
    """One output of one call and its references, as rows. None of the tensors changes any more."""

    got: Any
    # In a float output, `other` is the reference in the run's dtype. In an integer output, it is
    # the reference on slightly perturbed inputs.
    other: Any
    exact: Any
    # The elements to compare, if the tensor is written in place. The other elements are left out.
    mask: Any = None

    @property
    def form(self) -> tuple[object, ...]:
        """Returns the tensors' shapes, dtypes and devices. Sides of one form can be stacked."""
        return tuple(None if t is None else (t.shape, t.dtype, t.device) for t in self)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self if each is not None)


def error_stats(alike: Sequence[Sides]) -> list[ErrorStats]:
    """Returns the error statistics of each output. All the outputs must have the same `form`."""
    first = alike[0]
    if not first.exact.numel():
        return [ErrorStats()] * len(alike)
    kind, device = first.got.dtype, first.exact.device
    got, other, exact = (_stacked([each[at] for each in alike]).to(device) for at in range(3))
    used = torch.ones(exact.shape[:2], dtype=torch.bool, device=device)
    if kind.is_floating_point:
        got, other, exact = got.float(), other.float(), exact.float()
    if first.mask is not None:
        mask = torch.stack([each.mask for each in alike])
        got, other, exact = (each.masked_fill(~mask, 0) for each in (got, other, exact))
        used = mask.any(-1)
    if kind.is_floating_point:
        return list(_of_floats(torch.stack([got, other]) - exact, exact, used, kind))
    counts = torch.stack([used, *((each != exact).any(-1) for each in (got, other))]).sum(-1)
    return [
        ErrorStats(rows, wrong=wrong, unsure=unsure) for rows, wrong, unsure in counts.T.tolist()
    ]


def _stacked(tensors: Sequence[Any]) -> Any:
    """Stacks tensors, viewing one-byte dtypes as uint8, since torch cannot stack all of them."""
    if tensors[0].element_size() > 1:
        return torch.stack(list(tensors))
    return torch.stack([each.view(torch.uint8) for each in tensors]).view(tensors[0].dtype)


def _of_floats(errors: Any, exact: Any, used: Any, kind: Any) -> Iterator[ErrorStats]:
    """Yields the error statistics of each call's float output.

    `errors` holds the op's errors and then the reference's, each by call, row and column.
    """
    broken = torch.zeros(len(exact), device=exact.device)
    if not errors.sum().isfinite():
        # Where the reference itself is not finite, as in a mask, there is nothing to compare.
        void = ~errors[1].isfinite()
        broken = (~errors[0].isfinite() & ~void).sum((1, 2))
        exact, errors = exact.masked_fill(void, 0), errors.masked_fill(void, 0).nan_to_num(0, 0, 0)
    # Scale the rows: a few rows of a model are a thousand times the size of the others, and would
    # hide them.
    norms = torch.linalg.vector_norm(exact, dim=-1, dtype=torch.float64)
    median = norms.masked_fill(~used, torch.nan).nanmedian(-1, keepdim=True).values.nan_to_num(0)
    scale = norms.clamp(min=median).clamp(min=norms.amax(-1, keepdim=True) * 1e-6).float()
    scale = scale.masked_fill(scale == 0, 1)[..., None]
    exact, errors = exact / scale, errors / scale
    terms = (exact.square(), *errors.square(), exact.abs(), *(errors * exact.sign()))
    columns = [used.sum(-1), broken, *(each.sum((1, 2)) for each in terms)]
    step = (torch.finfo(kind).eps / 4) ** 2 if kind.itemsize == 1 else 0
    for rows, bad, size, *sums in torch.stack([each.double() for each in columns], 1).tolist():
        error, noise, mass, drift, noise_drift = sums
        yield ErrorStats(
            rows=int(rows),
            size=size,
            error=error,
            noise=noise,
            mass=mass,
            drift=drift,
            noise_drift=noise_drift,
            coarse=size * step,
            broken=int(bad),
        )
