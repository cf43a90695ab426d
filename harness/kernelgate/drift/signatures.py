"""Checks whether an overriding method accepts the calls that the base method accepts."""

import ast
from typing import NamedTuple

from kernelgate.drift.names import Function

# These decorators keep a function's signature. Any other decorator may change it.
_PLAIN = {
    *("classmethod", "staticmethod", "abstractmethod", "override", "final", "deprecated"),
    *("cache", "lru_cache", "contextmanager", "inference_mode", "no_grad"),
}


class Signature(NamedTuple):
    positional: list[str]
    keyword_only: list[str]
    required: set[str]
    any_positional: bool
    any_keyword: bool

    @property
    def names(self) -> list[str]:
        return [*self.positional, *self.keyword_only]


def read_signature(function: Function) -> Signature | None:
    """Returns a method's signature without `self`, or None if a decorator may change it."""
    decorators = [
        ast.unparse(d).partition("(")[0].rpartition(".")[2] for d in function.decorator_list
    ]
    if not _PLAIN.issuperset(decorators):
        return None
    given = function.args
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    required = positional[: len(positional) - len(given.defaults)]
    pairs = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    required += [each.arg for each, default in pairs if default is None]
    positional = positional["staticmethod" not in decorators :]
    keyword_only = [each.arg for each in given.kwonlyargs]
    wanted = set(required) & {*positional, *keyword_only}
    return Signature(positional, keyword_only, wanted, bool(given.vararg), bool(given.kwarg))


def show(function: Function) -> str:
    signature = read_signature(function)
    assert signature
    names = {name: name if name in signature.required else f"{name}=…" for name in signature.names}
    star = ["*args"] if signature.any_positional else ["*"] if signature.keyword_only else []
    parts = [
        *map(names.__getitem__, signature.positional),
        *star,
        *map(names.__getitem__, signature.keyword_only),
        *(["**kwargs"] if signature.any_keyword else []),
    ]
    return f"{function.name}({', '.join(parts)})"


class Mismatch(NamedTuple):
    what: str
    # Whether the override refuses an argument that the base method requires.
    loses_required: bool = False
    # Whether only the order differs, which is harmless if the core passes the arguments by name.
    order_only: bool = False


def mismatch(base: Signature, override: Signature) -> Mismatch | None:
    """Returns how `override` fails to accept the calls that `base` accepts, or None.

    A parameter with another name at the same position is taken for the same parameter.
    """
    pairs = zip(base.positional, override.positional, strict=False)
    renamed = {
        old: new for old, new in pairs if old not in override.names and new not in base.names
    }
    is_open = base.any_positional or base.any_keyword
    wanted = [
        n
        for n in override.names
        if n in override.required and n not in (*base.names, *renamed.values())
    ]

    def is_taken(name: str) -> bool:
        by_star = override.any_keyword or (override.any_positional and name in base.positional)
        return by_star or name in override.names or name in renamed

    refused = [name for name in base.names if not is_taken(name)]
    faults = [f"does not take {', '.join(refused)}"] if refused else []
    if wanted and not is_open:
        faults.append(f"requires {', '.join(wanted)}, which the core does not pass")
    if faults:
        return Mismatch(f"it {' and '.join(faults)}", bool(base.required & set(refused)))
    shared = [
        name for name in base.positional if name in override.positional and name in base.required
    ]
    if moved := [n for n in shared if base.positional.index(n) != override.positional.index(n)]:
        return Mismatch(f"it has {', '.join(moved)} at another place", order_only=True)
    return None
