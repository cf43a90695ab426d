"""The table of translators. Each family registers its own with `@translates`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from kernelgate.emulator.analysis.opcodes import TRAITS, declared_name
from kernelgate.emulator.errors import LackingError
from kernelgate.emulator.ptx.model import Instruction
from kernelgate.emulator.sanitizer.instrument.insn import InstrumentedInsn

Translator = Callable[[InstrumentedInsn], None]
T = TypeVar("T", bound=Translator)
_ANY_TYPE = ""
# The translators of each declared name, by the type that they are limited to.
_TRANSLATORS: dict[str, dict[str, Translator]] = {}


def translates(*names: str, types: Iterable[str] = (_ANY_TYPE,)) -> Callable[[T], T]:
    """Returns a decorator that registers a function as the translator of the named instructions.

    With `types`, the function translates only the spellings that have one of those types.
    """
    for name in names:
        if name not in TRAITS:
            raise ValueError(f"Declare the traits of {name} in analysis/opcodes.py.")

    def register(translator: T) -> T:
        by_type = dict.fromkeys(types, translator)
        for name in names:
            _TRANSLATORS.setdefault(name, {}).update(by_type)
        return translator

    return register


@functools.cache
def all_translators() -> dict[str, dict[str, Translator]]:
    """Imports the families on first use, since most commands compile no kernel."""
    for family in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{family.name}")
    return _TRANSLATORS


def translator_of(instruction: Instruction) -> Translator:
    return _find(instruction.opcode, instruction.modifiers)


@functools.lru_cache(4096)
def _find(opcode: str, modifiers: tuple[str, ...]) -> Translator:
    by_type = all_translators()[declared_name(opcode, modifiers)]
    for type_ in (*modifiers, _ANY_TYPE):
        if type_ in by_type:
            return by_type[type_]
    raise LackingError(".".join((opcode, *modifiers)))
