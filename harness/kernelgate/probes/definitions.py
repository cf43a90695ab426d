"""Tells the ops that the wheel's Python defines from those of torch and of its dependencies.

Every way to define an op in Python ends in `Library.define`. The op belongs to the innermost caller
that is no mere helper. Helpers are torch's functions for defining ops, the standard library, and a
dependency's function to which the wheel has given the op's name.
"""

import sys
import traceback
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch

from kernelgate.report.model import Op
from kernelgate.virtual.guest.torch_internals import DEFINING_FILES


@dataclass(frozen=True)
class Definitions:
    # The file and line that define each of the wheel's ops.
    own: dict[str, tuple[str, int]] = field(default_factory=dict)
    foreign: set[str] = field(default_factory=set)

    def placed(self, op: Op) -> Op:
        """Returns `op` with the wheel's line that defines it, where torch has noted no source."""
        is_native = op.file and not op.file.endswith((".py", "/dev/null"))
        if op.name not in self.own or is_native:
            return op
        file, line = self.own[op.name]
        return replace(op, file=file, line=line)


def record_definitions(site: str) -> Definitions:
    """Returns a record that fills with the ops that Python defines from this call on."""
    definitions, define = Definitions(), torch.library.Library.define

    def define_and_record(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
        result = define(library, schema, *args, **kwargs)
        short = schema.partition("(")[0].rpartition("::")[2].strip()
        name = f"{library.ns}::{short}"
        if frame := _defining_frame(sys._getframe(1), f"{site}/", {short, name}):
            definitions.own[name] = frame.f_code.co_filename, frame.f_lineno
        else:
            definitions.foreign.add(name)
        return result

    torch.library.Library.define = define_and_record
    return definitions


def _defining_frame(caller: FrameType, site: str, names: set[str]) -> FrameType | None:
    """Returns the frame that defines the op with these `names`, if that frame is the wheel's."""
    inside_torch, through_dependency = f"{torch.__path__[0]}/", False
    for frame, _ in traceback.walk_stack(caller):
        code = frame.f_code
        if code.co_filename.startswith(site):
            spelt = {each for each in (*code.co_consts, *code.co_names) if isinstance(each, str)}
            return frame if not through_dependency or names & spelt else None
        if code.co_name == "<module>":
            return None
        if code.co_filename.startswith(inside_torch):
            if not code.co_filename.removeprefix(inside_torch).startswith(DEFINING_FILES):
                return None
        elif frame.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names:
            through_dependency = True
    return None
