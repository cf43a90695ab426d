"""Faults in tensor memory, in Triton's Gluon. The argument is 1 for them, or 0 for their twins."""

import sys

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier

REGISTERS = gl.constexpr(gl.BlockedLayout([1, 16], [32, 1], [4, 1], [0, 1]))
SHARED = gl.constexpr(gl.NVMMASharedLayout(32, 16))
SUMS = gl.constexpr(blackwell.TensorMemoryLayout((128, 16), col_stride=1))
BYTES = gl.constexpr(gl.NVMMASharedLayout(128, 8))


@gluon.jit
def indices(ROWS: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, REGISTERS))[:, None]
    return rows * 16 + gl.arange(0, 16, gl.SliceLayout(0, REGISTERS))[None, :]


@gluon.jit
def set_up(left, right):
    a = gl.allocate_shared_memory(gl.float16, [128, 16], SHARED, gl.load(left + indices(128)))
    b = gl.allocate_shared_memory(gl.float16, [16, 16], SHARED, gl.load(right + indices(16)))
    done = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(done, 1)
    fence_async_shared()
    return a, b, blackwell.allocate_tensor_memory(gl.float32, [128, 16], SUMS), done


@gluon.jit(do_not_specialize=["bad"])
def loads_before_the_wait(out, left, right, bad):
    a, b, sums, done = set_up(left, right)
    blackwell.tcgen05_mma(a, b, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, bad == 0)
    gl.store(out + indices(128), sums.load(REGISTERS))
    mbarrier.wait(done, 0, deps=[a, b])


@gluon.jit(do_not_specialize=["bad"])
def adds_to_fresh_columns(out, left, right, bad):
    a, b, sums, done = set_up(left, right)
    blackwell.tcgen05_mma(a, b, sums, use_acc=bad != 0, mbarriers=[done])
    mbarrier.wait(done, 0, deps=[a, b])
    gl.store(out + indices(128), sums.load(REGISTERS))


@gluon.jit(do_not_specialize=["bad"])
def stores_over_the_a_of_a_running_product(out, left, right, bad):
    _, b, sums, done = set_up(left, right)
    values = gl.load(left + indices(128))
    a = blackwell.allocate_tensor_memory(gl.float16, [128, 16], SUMS, values)
    blackwell.tcgen05_mma(a, b, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, bad == 0)
    a.store(values + values)
    mbarrier.wait(done, 0, deps=[b])
    gl.store(out + indices(128), sums.load(REGISTERS))


@gluon.jit(do_not_specialize=["bad"])
def frees_while_a_product_runs(out, left, right, bad):
    """Triton frees tensor memory as the kernel ends."""
    a, b, sums, done = set_up(left, right)
    gl.store(out + indices(128), 16)
    blackwell.tcgen05_mma(a, b, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, bad == 0, deps=[a, b])


@gluon.jit(do_not_specialize=["bad"])
def loads_before_a_copy_ends(out, left, right, bad):
    _, _, sums, done = set_up(left, right)
    values = gl.full([128, 16], 16, gl.float32, REGISTERS)
    tile = gl.allocate_shared_memory(gl.float32, [128, 16], gl.NVMMASharedLayout(64, 32), values)
    fence_async_shared()
    blackwell.tcgen05_copy(tile, sums)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0, bad == 0)
    gl.store(out + indices(128), sums.load(REGISTERS))
    mbarrier.wait(done, 0, deps=[tile])


@gluon.jit(do_not_specialize=["bad"])
def multiplies_an_unwritten_a(out, left, right, bad):
    _, b, sums, done = set_up(left, right)
    a = blackwell.allocate_tensor_memory(gl.float16, [128, 16], SUMS)
    a.store(gl.load(left + indices(128)), bad == 0)
    blackwell.tcgen05_mma(a, b, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0, deps=[b])
    gl.store(out + indices(128), sums.load(REGISTERS))


@gluon.jit
def eight_bit_ones(ROWS: gl.constexpr):
    values = gl.full([ROWS, 128], 1, gl.float32, REGISTERS).to(gl.float8e4nv)
    return gl.allocate_shared_memory(gl.float8e4nv, [ROWS, 128], BYTES, values)


@gluon.jit
def scales_of(ROWS: gl.constexpr, exponent, is_written):
    scales = blackwell.allocate_tensor_memory(
        gl.uint8, [ROWS, 4], blackwell.TensorMemoryScalesLayout()
    )
    scales.store(gl.full([ROWS, 4], 127 + exponent, gl.uint8, scales.get_reg_layout()), is_written)
    return scales


@gluon.jit(do_not_specialize=["bad"])
def multiplies_with_unwritten_scales(out, left, right, bad):
    a, b = eight_bit_ones(128), eight_bit_ones(16).permute((1, 0))
    _, _, sums, done = set_up(left, right)
    of_a, of_b = scales_of(128, -3, True), scales_of(16, 0, bad == 0)
    blackwell.tcgen05_mma_scaled(
        a, b, sums, of_a, of_b, "e4m3", "e4m3", use_acc=False, mbarriers=[done]
    )
    mbarrier.wait(done, 0, deps=[a, b])
    gl.store(out + indices(128), sums.load(REGISTERS))


KERNELS = (
    loads_before_the_wait,
    adds_to_fresh_columns,
    stores_over_the_a_of_a_running_product,
    frees_while_a_product_runs,
    loads_before_a_copy_ends,
    multiplies_an_unwritten_a,
    multiplies_with_unwritten_scales,
)
bad = int(sys.argv[1])
left, right = (torch.ones(rows, 16, dtype=torch.float16, device="cuda") for rows in (128, 16))
for kernel in KERNELS:
    out = torch.empty(128, 16, device="cuda")
    kernel[1,](out, left, right, bad)
    assert bad or (out.cpu() == 16).all()
