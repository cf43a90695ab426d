"""The rules by which relocatable PTX files become one module."""

import pytest

from kernelgate.cuda.targets import Image
from kernelgate.emulator.compiled import PtxFile
from kernelgate.emulator.errors import BadPtxError
from kernelgate.emulator.ptx.model import SourceLine
from kernelgate.emulator.ptx.module import UnlinkedError
from kernelgate.virtual.host.assembly import refuse_assembly


def file(text, version="8.0", target="sm_80"):
    return f".version {version}\n.target {target}\n.address_size 64\n{text}".encode()


def linked(*texts):
    return PtxFile(*map(file, texts))


def value(ptx, name):
    return int.from_bytes(ptx.variable(name).initial, "little")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("loser", [".weak .global .u32 v = 1;", ".extern .global .u32 v;"])
def test_a_visible_definition_wins_in_either_order(order, loser):
    assert value(linked(*[loser, ".visible .global .u32 u = 3, v = 2;"][::order]), "v") == 2


def test_the_first_weak_the_largest_common_and_the_strictest_alignment_win():
    text = ".weak .global .u32 w = {0}; .common .global .b8 c[{0}]; .extern .shared .align {0} .b8 s[];"
    ptx = linked(*map(text.format, (4, 64, 8)))
    assert (value(ptx, "w"), ptx.variable("c").size) == (4, 64)
    assert ptx.module.variable("s").alignment == 64


def test_two_visible_definitions_are_refused_and_none_is_named():
    with pytest.raises(BadPtxError, match="two of its files"):
        linked(".visible .func f() { ret; }", ".visible .func f() { ret; }")
    with pytest.raises(UnlinkedError, match="it uses v,"):
        linked(".extern .global .u32 v;", "").variable("v")


def test_each_file_keeps_its_local_names():
    text = ".global .u32 x = {0}; .visible .global .u64 p{0} = generic(x);"
    ptx = linked(text.format(1), text.format(2), ".visible .global .u32 x = 3;")
    pointed = [ptx.variable(name).pointers[0].name for name in ("p1", "p2")]
    assert [value(ptx, name) for name in (*pointed, "x")] == [1, 2, 3]


def test_renaming_spares_opcodes_and_special_registers():
    local = ".global .u32 x; .global .u32 mov;"
    ptx = linked(local, local + ".visible .func f() { .reg .b32 r; mov.u32 r, %tid.x; }")
    (instruction,) = ptx.module.routine("f").instructions
    assert (instruction.mnemonic, instruction.operands[1].name) == ("mov.u32", "%tid.x")


def test_an_alias_of_a_local_function_serves_another_file():
    ptx = linked(
        ".func f() { trap; } .extern .func g(); .visible .global .u64 p = g;",
        ".func f() { exit; } .visible .func g(); .alias g, f;",
    )
    assert [each.opcode for each in ptx.module.routine("g").instructions] == ["exit"]
    assert value(ptx, "p") == ptx.module.number_of("g") != ptx.module.number_of("f")


def test_source_lines_stay_with_their_files():
    text = """.visible .func {0}() {{
        .loc 1 5 0
        .loc 2 7 0, function_name $L__info_string0, inlined_at 1 5 0
        trap; }}
        .file 1 "/{0}.cu"
        .file 2 "/{0}.h"
        .section .debug_str {{ $L__info_string0: .b8 0 }}"""
    ptx = linked(text.format("a"), text.format("b"))
    for name in "ab":
        (instruction,) = ptx.module.routine(name).instructions
        assert instruction.lines == (SourceLine(f"/{name}.h", 7), SourceLine(f"/{name}.cu", 5))


def test_the_newest_version_and_target_are_the_modules():
    ptx = PtxFile(file("", "8.10", "sm_90"), file("", "8.9", "sm_100"))
    assert ptx.data.startswith(b".version 8.10\n.target sm_100\n")


@pytest.mark.compiles
def test_ptxas_checks_each_file_for_its_own_target():
    caller = file(".extern .func f();\n.visible .entry k() { call f; ret; }", target="sm_90")
    callee = ".visible .func f() {\nbarrier.cluster.arrive; ret; }"
    assert refuse_assembly(PtxFile(caller, file(callee, target="sm_90")), Image(90)) is None
    refusal = refuse_assembly(PtxFile(caller, file(callee, target="sm_80")), Image(90))
    assert "in f, at line 5 of the PTX" in refusal.reason
