"""Refuses an op that mixes the tensors of two devices, as torch does on a GPU."""

from __future__ import annotations

import re
from typing import Any

from ..errors import for_the_caller
from ..protocol.link import SEVERAL
from .on_cpu import tensors_in

# Matches each `op:argument` that may be on the CPU. `tests/hardware/sm90/mixing.tsv` has a real
# GPU's answers.
_MAY_BE_ON_CPU = re.compile(
    r"(copy_|_foreach_copy_?|_copy_from\w*|resize_as_?|_use_\w+|_nested\w+|_sparse\w+):\w+"
    r"|(_unsafe_)?_?index(_put\w*)?:indices|_foreach_\w+:scalars|bernoulli_?:p"
    r"|_fused_(adam|sgd|adagrad)\w*:(lr|state_steps)|\w+:(batch_sizes|rng_state|philox_\w+)"
)


class DeviceRule:
    def __init__(self, schema: Any) -> None:
        op = schema.name.removeprefix("aten::")
        self._bound = [
            (position, each.name, bool(each.alias_info and each.alias_info.is_write))
            for position, each in enumerate(schema.arguments)
            if "Tensor" in str(each.type) and not _MAY_BE_ON_CPU.fullmatch(f"{op}:{each.name}")
        ]
        self._op = op

    def refuse_a_mix(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raises torch's RuntimeError if the arguments are on different devices.

        A CPU tensor with no dimensions counts as a number, unless the op writes to it.
        """
        first = None
        for position, name, is_written in self._bound:
            for tensor in tensors_in(args[position] if position < len(args) else kwargs.get(name)):
                if tensor.is_cuda and SEVERAL:
                    if tensor.device != (first := first or tensor.device):
                        self._refuse(name, first, tensor.device)
                elif tensor.is_cpu and (is_written or tensor.dim()) and tensor.numel():
                    for other in tensors_in([args, [*kwargs.values()]]):
                        if other.is_cuda:
                            self._refuse(name, other.device, "cpu")

    def _refuse(self, name: str, one: object, other: object) -> None:
        message = (
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{one} and {other}! (when checking argument {name} of {self._op})"
        )
        raise for_the_caller(RuntimeError(message))
