"""The compiler's analyses, each on a few lines of PTX. Nothing is compiled or run."""

import pytest

from emulated import HEAD
from kernelgate.emulator.analysis.flow import EXIT, instructions_of
from kernelgate.emulator.codegen.abi import Strength
from kernelgate.emulator.codegen.layout import KernelLayout
from kernelgate.emulator.codegen.passes import analyse_routine
from kernelgate.emulator.codegen.program import ProgramTables
from kernelgate.emulator.codegen.specials import Tiling
from kernelgate.emulator.ptx.module import PtxModule
from kernelgate.emulator.sanitizer import Checks

START = """.entry k(.param .u64 first, .param .u64 second) {
.reg .b32 a, b, c; .reg .f32 f, g, h; .reg .b64 x, y, z; .reg .pred p;
ld.param.u64 x, [first]; ld.param.u64 y, [second];
"""


def facts_of(body, checks=Checks.ALL):
    layout = KernelLayout(PtxModule(f"{HEAD}{START}{body} }}".encode()), "k")
    return analyse_routine(ProgramTables(layout, checks), "k", Tiling.ALONG_ROWS)


def last(facts, opcode):
    return [each for each in instructions_of(facts.blocks) if each.opcode == opcode][-1]


def test_a_guarded_instruction_becomes_a_branch_around_it():
    before, guarded, after = facts_of("@p add.u32 a, a, 1; @p mov.u32 b, a; not.b32 c, a;").blocks
    assert [each.opcode for each in guarded.instructions] == ["add", "mov"]
    assert (before.condition.name, before.condition.negated) == ("p", True)
    assert (before.successors, guarded.successors) == ([after, guarded], [after])
    assert after.successors == [EXIT]


def test_only_a_register_that_a_later_block_reads_is_kept():
    liveness = facts_of("mov.u32 a, 1; mov.u32 b, 2; @p st.u32 [x], a;").liveness
    assert (liveness.blocks[0].live_in, liveness.blocks[0].kept) == ({"p"}, {"a", "x"})


def test_an_address_from_the_thread_index_is_affine():
    facts = facts_of("mov.u32 a, %tid.x; mad.wide.u32 z, a, 4, x; mul.lo.u32 b, a, a;")
    address, _ = facts.divergence.results[last(facts, "mad")]
    assert address.offsets == tuple(range(0, 128, 4))
    assert facts.divergence.results[last(facts, "mul")] == (None, False)


@pytest.mark.parametrize(("special", "diverges"), [("%tid.x", True), ("%ctaid.x", False)])
def test_a_write_is_masked_only_under_a_branch_that_diverges(special, diverges):
    body = f"mov.u32 a, {special}; setp.lt.u32 p, a, 5; @p mov.u32 a, 0; st.u32 [x], a;"
    before, guarded, _ = facts_of(body).divergence.facts
    assert before.diverges == diverges
    assert guarded.blended == ({"a"} if diverges else set())


def test_a_nan_is_observable_through_a_move_but_not_through_arithmetic():
    facts = facts_of("add.f32 f, f, f; mul.f32 g, f, f; mov.f32 h, g; st.f32 [x], h;")
    assert facts.observable_nans & {"f", "g", "h"} == {"g", "h"}


@pytest.mark.parametrize(
    ("statement", "polls"),
    [
        ("ld.global.u32 a, [x]", False),
        ("ld.volatile.global.u32 a, [x]", True),
        ("atom.add.u32 a, [x], 1", True),
        ("atom.add.u32 b, [x], 1", False),
        ("fence.sc.gpu", True),
        ("fence.proxy.async", False),
        ("nanosleep.u32 9", True),
    ],
)
def test_a_loop_polls_if_it_may_wait_for_another_thread(statement, polls):
    facts = facts_of(f"again: {statement}; setp.eq.u32 p, a, 0; @p bra again;")
    assert bool(facts.polling_loops) == polls


@pytest.mark.parametrize(
    ("statement", "offsets"),
    [
        ("add.u64 z, y, 64", [8]),
        ("selp.u64 z, x, y, p", [0, 8]),
        ("sub.u64 z, x, y", []),
        ("ld.global.u64 z, [x]", []),
    ],
)
def test_an_address_is_traced_to_its_parameters(statement, offsets):
    facts = facts_of(f"{statement}; st.u32 [z], a;")
    roots = facts.plan.parameters_behind(last(facts, "st").operands[0])
    assert [root.offset for root in roots[:-1]] == offsets


@pytest.mark.parametrize(
    ("use", "strength"), [("@p exit", Strength.SIGNAL), ("st.u32 [y], a", Strength.VOLATILE)]
)
def test_a_volatile_load_is_a_signal_if_it_decides_a_branch(use, strength):
    facts = facts_of(f"ld.volatile.u32 a, [x]; setp.eq.u32 p, a, 0; {use}; not.b32 b, b;")
    assert facts.plan.strength(last(facts, "ld")) is strength


def tainted(facts):
    return {name for name, loads in facts.taint_sources.registers.items() if loads}


def test_taints_come_from_loads_and_stop_at_atomics():
    body = "ld.global.u32 a, [x]; not.b32 b, a; atom.add.u32 c, [y], b;"
    assert tainted(facts_of(body)) == {"a", "b"}
    assert tainted(facts_of(body, Checks.ADDRESSES)) == set()


def test_a_branch_passes_its_taint_on_only_if_it_does_nothing_but_select():
    body = "ld.global.u32 a, [x]; setp.eq.u32 p, a, 0; @p mov.u32 b, 1; {} st.u32 [y], b;"
    assert tainted(facts_of(body.format(""))) == {"a", "p", "b"}
    assert tainted(facts_of(body.format("@p st.u32 [x], 0;"))) == {"a", "p"}


def test_bytes_count_as_copied_through_a_shift_but_not_through_a_product():
    body = "ld.global.u32 a, [x]; {} b, a, 8; st.global.u32 [y], b;"
    assert facts_of(body.format("shl.b32")).moves.copied == {"a", "b"}
    assert facts_of(body.format("mul.lo.u32")).moves.copied == set()
