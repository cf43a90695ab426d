"""Writes a kernel's LLVM module. It exports `kernelgate_program`, a Program of `emulator.h`."""

from kernelgate.emulator.analysis.proxies import uses_async_proxy
from kernelgate.emulator.codegen.abi import Program, Space
from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.passes import compile_routine
from kernelgate.emulator.codegen.program import ProgramTables
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.ptx.families import has_products
from kernelgate.emulator.sanitizer import Checks

# With an aligned stack, no vector that is spilled around a call lies in two cache lines.
_ATTRIBUTES = (
    'nounwind alignstack=64 "frame-pointer"="all" "probe-stack"="inline-asm" '
    '"prefer-vector-width"="512"'
)


def write_module(layout: KernelLayout, tiling: Tiling, checks: Checks) -> tuple[str, ProgramTables]:
    tables = ProgramTables(layout, checks)
    kernel = layout.kernel
    own = {tables.function(name): "" for name in layout.routines}
    tables.declared |= own
    functions = [compile_routine(tables, name, tiling) for name in layout.routines]
    has_async_proxy = any(map(uses_async_proxy, layout.instructions))
    inputs = [each for each in tables.inputs if each is not None]
    reads_anywhere = has_async_proxy or None in tables.inputs
    program = Program(
        entry=f"@{next(iter(own))}",
        variables=tables.array("ptr", [tables.text(name) for name in layout.globals]),
        parameter_bytes=layout.parameter_bytes,
        variable_count=len(layout.globals),
        dynamic_shared=layout.dynamic_shared,
        local=layout.local,
        instructions=sum(1 for _ in kernel.instructions),
        ranges=tables.ranges,
        covered=len(tables.block_lines),
        polls=layout.polls,
        uses_clusters=layout.uses_clusters,
        has_products=has_products(layout.instructions),
        has_side_effects=not {"kg_vprintf", "kg_malloc", "kg_free"}.isdisjoint(tables.declared),
        is_sanitized=checks is Checks.ALL,
        global_grain=tables.grains[Space.GLOBAL].bit_length() - 1,
        shared_grain=tables.grains[Space.SHARED].bit_length() - 1,
        reads_clock="kg_nanoseconds" in tables.declared,
        reads_flags="kg_acquire" in tables.declared,
        triggers="kg_launch_dependents" in tables.declared,
        uses_async_proxy=has_async_proxy,
        outputs=tables.array("i32", [*sorted(tables.outputs), -1]),
        inputs="null" if reads_anywhere else tables.array("i32", [*sorted(inputs), -1]),
    )
    parts = [
        *tables.declared.values(),
        *tables.constants(),
        f"@kernelgate_program = constant {' '.join(program.as_llvm())}",
        *functions,
        f"attributes #0 = {{ {_ATTRIBUTES} }}",
    ]
    return "\n".join(parts), tables
