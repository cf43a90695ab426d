"""Writes a kernel's LLVM module. It exports `kernelgate_program`, a Program of `emulator.h`."""

from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.passes import compile_routine
from kernelgate.emulator.codegen.program import ProgramTables, struct
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.sanitizer import Checks

_ATTRIBUTES = 'nounwind "probe-stack"="inline-asm" "prefer-vector-width"="512"'


def write_module(layout: KernelLayout, tiling: Tiling, checks: Checks) -> tuple[str, ProgramTables]:
    tables, kernel = ProgramTables(layout, checks), layout.kernel
    own = {tables.function(name): "" for name in layout.routines}
    tables.declared |= own
    functions = [compile_routine(tables, name, tiling) for name in layout.routines]
    program = struct(
        ("ptr", f"@{next(iter(own))}"),
        ("ptr", tables.array("ptr", [tables.text(name) for name in layout.globals])),
        ("i32", layout.parameter_bytes),
        ("i32", len(layout.globals)),
        ("i32", layout.dynamic_shared),
        ("i32", layout.local),
        ("i32", sum(1 for _ in kernel.instructions)),
        ("i32", tables.ranges),
        ("i32", len(tables.block_lines)),
        ("i32", int(layout.polls)),
        ("i32", int(layout.uses_clusters)),
        ("i32", int(checks is Checks.ALL)),
        *(("i32", size.bit_length() - 1) for size in tables.grains.values()),
        ("i32", int("kg_nanoseconds" in tables.declared)),
        ("ptr", tables.array("i32", [*sorted(tables.outputs), -1])),
    )
    parts = [
        *tables.declared.values(),
        *tables.constants(),
        f"@kernelgate_program = constant {program}",
        *functions,
        f"attributes #0 = {{ {_ATTRIBUTES} }}",
    ]
    return "\n".join(parts), tables
