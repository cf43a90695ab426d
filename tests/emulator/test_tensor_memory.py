"""How `tcgen05.alloc` and `tcgen05.commit` may name their word of shared memory."""

import numpy as np
import pytest

from emulated import attempt, launch

pytestmark = pytest.mark.compiles
# One warp allocates columns, commits to a barrier, waits for it, and stores the columns' address.
SOURCE = r"""
__device__ unsigned offset(void* p) { return __cvta_generic_to_shared(p); }
extern "C" __global__ void kernel(unsigned* out, unsigned beyond) {
  __shared__ unsigned long long barrier;
  __shared__ unsigned columns;
  if (!threadIdx.x) columns = 7;
  if (!threadIdx.x) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(offset(&barrier)));
  __syncthreads();
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.b32 [%0], 32;" ::NAME(columns) : "memory");
  if (!threadIdx.x)
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%0];" ::NAME((&barrier)[beyond]));
  asm volatile("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra L; }" ::"r"(offset(&barrier)));
  __syncthreads();
  out[threadIdx.x] = columns;
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(columns));
}
"""
NAMES = {
    "generic address": '"l"(&word)',
    "offset": '"r"(offset(&word))',
    "widened offset": '"l"((unsigned long long)offset(&word))',
}


def ptx_of(shop, name):
    return shop.ptx(f"#define NAME(word) {NAMES[name]}\n{SOURCE}", "compute_100a").decode()


@pytest.mark.parametrize("name", NAMES)
def test_with_no_state_space_a_generic_address_and_an_offset_both_work(shop, name):
    launch(ptx_of(shop, name), "kernel", 1, 32, out := np.ones(32, np.uint32), np.uint32(0))
    assert not out.any()


@pytest.mark.parametrize("name", NAMES)
def test_a_barrier_past_the_blocks_shared_memory_is_illegal(shop, name):
    ended = attempt(ptx_of(shop, name), "kernel", 1, 32, np.ones(32, np.uint32), np.uint32(4096))
    blamed = ended.kernel.instructions[ended.result.fault.actor.instruction]
    assert (ended.how, blamed.mnemonic[:14]) == ("illegal-address", "tcgen05.commit")
