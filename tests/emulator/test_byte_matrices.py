"""ldmatrix and stmatrix of bytes. An SM90 has none, so the layouts are the PTX ISA's figures."""

import numpy as np
import pytest

from emulated import launch

pytestmark = pytest.mark.emulates
# The kernel fills shared memory and four registers of each lane, and gives both back after the instruction.
KERNEL = """.version 8.8
.target sm_121a
.address_size 64
.entry kernel(.param .u64 rows, .param .u64 words) {{
  .shared .align 16 .b8 tile[512];
  .reg .b64 a<3>; .reg .b32 row, lane, r<4>, s<4>;
  mov.u32 lane, %tid.x; mul.wide.u32 a2, lane, 16; mov.u32 row, tile; mad.lo.u32 row, lane, 16, row;
  ld.param.u64 a0, [rows]; ld.param.u64 a1, [words]; add.u64 a0, a0, a2; add.u64 a1, a1, a2;
  ld.global.v4.b32 {{s0, s1, s2, s3}}, [a0]; st.shared.v4.b32 [row], {{s0, s1, s2, s3}};
  ld.global.v4.b32 {{r0, r1, r2, r3}}, [a1]; bar.sync 0;
  {instruction};
  bar.sync 0; ld.shared.v4.b32 {{s0, s1, s2, s3}}, [row];
  st.global.v4.b32 [a0], {{s0, s1, s2, s3}}; st.global.v4.b32 [a1], {{r0, r1, r2, r3}};
  ret;
}}"""
ALL = "{r0, r1, r2, r3}"


def run(instruction):
    rows, words = np.random.default_rng(0).integers(0, 256, (2, 32, 16), np.uint8)
    ended = launch(KERNEL.format(instruction=instruction), "kernel", 1, 32, rows, words)
    assert ended.kernel.families == {"ldmatrix and stmatrix of bytes": False}
    return rows, words


def widened(rows, bits):
    digits = np.unpackbits(rows, axis=1, bitorder="little")[:, : 16 * bits]
    return digits.reshape(32, 16, bits) @ 2 ** np.arange(bits)


def in_registers(rows):
    """Each register holds eight rows, and each lane four bytes of one."""
    return rows.reshape(4, 32, 4).transpose(1, 0, 2).reshape(32, 16)


@pytest.mark.parametrize(("source", "bits"), [("b4x16_p64", 4), ("b6x16_p32", 6)])
def test_narrow_elements_are_widened_to_bytes(source, bits):
    rows, words = run(f"ldmatrix.sync.aligned.m8n16.x4.shared.b8x16.{source} {ALL}, [row]")
    assert (words == in_registers(widened(rows, bits))).all()


@pytest.mark.parametrize(("source", "bits"), [("b8", 8), ("b8x16.b6x16_p32", 6)])
def test_a_square_of_bytes_is_loaded_transposed(source, bits):
    rows, words = run(f"ldmatrix.sync.aligned.m16n16.x2.trans.shared.{source} {ALL}, [row]")
    assert (words == in_registers(widened(rows, bits).reshape(2, 16, 16).transpose(0, 2, 1))).all()


def test_sums_in_bytes_are_stored_transposed():
    rows, words = run(f"stmatrix.sync.aligned.m16n8.x4.trans.shared.b8 [row], {ALL}")
    for group, pair, matrix, half, odd in np.ndindex(8, 4, 4, 2, 2):
        given = words[4 * group + pair, 4 * matrix + 2 * half + odd]
        assert rows[8 * matrix + 2 * pair + odd, group + 8 * half] == given
