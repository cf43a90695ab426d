"""Products and attention in Triton, each beside the CPU's. pytest runs this on a GPU."""

import pytest
import torch
import triton
import triton.language as tl
from packaging.version import Version
from triton.tools.tensor_descriptor import TensorDescriptor

MAJOR = torch.cuda.get_device_capability()[0]
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


@triton.jit
def by_pointers(
    c, a, b, m, n, k, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns, steps = tl.program_id(1) * BN + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, BK):
        at = start + steps
        left = tl.load(a + rows * a_m + at[None, :] * a_k, (rows < m) & (at[None, :] < k), 0.0)
        right = tl.load(
            b + at[:, None] * b_k + columns * b_n, (columns < n) & (at[:, None] < k), 0.0
        )
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def by_descriptors(c, a, b, k, BK: tl.constexpr, SPECIALISED: tl.constexpr):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for start in tl.range(0, k, BK, warp_specialize=SPECIALISED):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def by_specialised_warps(c, a, b, m, n, k):
    """On SM90, Triton can share out only the descriptors that the kernel makes."""
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [128, 64])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [128, 64])
    by_descriptors(
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [128, 128]), left, right, k, 64, True
    )


@triton.jit
def by_own_descriptors(c, a, b, m, n, k):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [64, 64])
    sums = tl.make_tensor_descriptor(c, [m, n], [n, 1], [64, 64])
    row, column, start = tl.program_id(0) * 64, tl.program_id(1) * 64, tl.program_id(2) * 64
    sums.atomic_add([row, column], tl.dot(left.load([row, start]), right.load([column, start]).T))


@triton.jit
def with_scales(
    c, a, a_scales, b, b_scales, K: tl.constexpr, TYPE: tl.constexpr, GROUP: tl.constexpr
):
    PACKED: tl.constexpr = 2 if TYPE == "e2m1" else 1
    rows, steps = tl.arange(0, 128)[:, None], tl.arange(0, 128 // PACKED)[None, :]
    groups, total = tl.arange(0, 128 // GROUP)[None, :], tl.zeros((128, 128), tl.float32)
    for start in range(0, K, 128):
        values, scales = (rows * K + start) // PACKED + steps, (rows * K + start) // GROUP + groups
        total = tl.dot_scaled(
            tl.load(a + values),
            tl.load(a_scales + scales),
            TYPE,
            tl.load(b + values).T,
            tl.load(b_scales + scales),
            TYPE,
            total,
        )
    tl.store(c + rows * 128 + tl.arange(0, 128)[None, :], total)


@triton.jit
def attention(out, q, k, v, length, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    head, across = tl.program_id(1) * length * WIDTH, tl.arange(0, WIDTH)[None, :]
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    query = tl.load(q + head + rows * WIDTH + across, rows < length, 0.0)
    top, total = tl.full((BLOCK,), -1e30, tl.float32), tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, 64):
        keys = start + tl.arange(0, 64)
        at, inside = head + keys[:, None] * WIDTH + across, keys[:, None] < length
        scores = tl.dot(query, tl.load(k + at, inside, 0.0).T) * WIDTH**-0.5
        scores = tl.where(keys[None, :] <= rows, scores, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, kept = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        total, top = total * kept + tl.sum(weights, 1), higher
        mixed = tl.dot(weights.to(query.dtype), tl.load(v + at, inside, 0.0), mixed * kept[:, None])
    tl.store(out + head + rows * WIDTH + across, mixed / total[:, None], rows < length)


def whole_numbers(rows, columns, dtype):
    """So that every product is exact."""
    return torch.randint(-3, 4, (rows, columns), generator=torch.manual_seed(rows + columns)).to(
        dtype
    )


@pytest.mark.parametrize(
    ("dtype", "turned", "tile", "options"),
    [
        (torch.bfloat16, "b", (128, 128, 64), {"num_warps": 8, "num_stages": 3}),
        (torch.bfloat16, "", (64, 64, 32), {}),
        (torch.float16, "ab", (128, 64, 32), {}),
        (torch.float16, "a", (16, 32, 16), {"num_warps": 2}),
        (torch.float32, "b", (64, 64, 32), {}),
        (torch.int8, "b", (128, 64, 64), {}),
        (E4M3, "b", (128, 128, 64), {}),
        (E5M2, "", (64, 64, 64), {}),
    ],
    ids=str,
)
def test_pointers(dtype, turned, tile, options):
    m, n, k = 208, 144, 272
    a, b = whole_numbers(m, k, dtype), whole_numbers(k, n, dtype)
    left, right = (
        each.T.contiguous().cuda().T if name in turned else each.cuda()
        for name, each in zip("ab", (a, b), strict=True)
    )
    c, grid = torch.empty(m, n, device="cuda"), (triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1]))
    by_pointers[grid](c, left, right, m, n, k, *left.stride(), *right.stride(), *tile, **options)
    assert torch.equal(c.cpu(), a.float() @ b.float())


@pytest.mark.parametrize(
    ("dtype", "specialised", "blocks"),
    [
        (torch.bfloat16, False, 1),
        (E4M3, False, 1),
        (torch.bfloat16, True, 1),
        (E4M3, True, 1),
        (torch.float16, False, 2),
    ],
    ids=str,
)
def test_descriptors(dtype, specialised, blocks):
    if blocks > 1 and MAJOR == 12:
        pytest.skip("Triton has no clusters here")
    m, n, k = 300, 200, 400
    a, b = whole_numbers(m, k, dtype), whole_numbers(n, k, dtype)
    c = torch.empty(m, n, dtype=torch.float16, device="cuda")
    if specialised:
        kernel = by_specialised_warps[3, 2](c, a.cuda(), b.cuda(), m, n, k, num_stages=2)
        assert MAJOR == 12 or kernel.metadata.num_warps > 4
    else:
        described = [TensorDescriptor.from_tensor(each, [128, 64]) for each in (a.cuda(), b.cuda())]
        sums = TensorDescriptor.from_tensor(c, [128, 128])
        by_descriptors[3, 2](sums, *described, k, 64, False, num_stages=2, num_ctas=blocks)
    assert torch.equal(c.cpu().float(), a.float() @ b.float().T)


def test_descriptors_that_the_kernel_makes():
    m, n, k = 100, 72, 136
    a, b = whole_numbers(m, k, torch.bfloat16), whole_numbers(n, k, torch.bfloat16)
    by_own_descriptors[2, 2, 3](c := torch.zeros(m, n, device="cuda"), a.cuda(), b.cuda(), m, n, k)
    assert torch.equal(c.cpu(), a.float() @ b.float().T)


@pytest.mark.parametrize(("name", "group"), [("e4m3", 32), ("e2m1", 32), ("e2m1", 16)])
def test_block_scales(name, group):
    if MAJOR < 10:
        pytest.skip("SM90 has no block scales")
    if group == 16 and MAJOR == 12 and Version(triton.__version__) < Version("3.8"):
        pytest.skip("Triton's compiler fails an assertion on these scales here")
    given, plain = [], []
    for seed in (0, 1):
        codes = torch.randint(16, (128, 256), generator=torch.manual_seed(seed))
        powers = torch.randint(-2, 3, (128, 256 // group))
        packed = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)
        scales = (powers + 127).to(torch.uint8) if group == 32 else (2.0**powers).to(E4M3)
        given += [packed.cuda() if name == "e2m1" else FP4[codes].to(E4M3).cuda(), scales.cuda()]
        plain.append(FP4[codes] * 2.0 ** powers.repeat_interleave(group, 1))
    with_scales[1,](
        c := torch.empty(128, 128, device="cuda"), *given, 256, name, group, num_stages=2
    )
    assert torch.equal(c.cpu(), plain[0] @ plain[1].T)


@pytest.mark.parametrize("block", [64, 128])
def test_attention(block):
    q, k, v = torch.randn(3, 2, 200, 64, generator=torch.manual_seed(0)).bfloat16()
    out = torch.empty(q.shape, device="cuda")
    attention[triton.cdiv(200, block), 2](out, q.cuda(), k.cuda(), v.cuda(), 200, 64, block)
    wanted = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), is_causal=True
    )
    torch.testing.assert_close(out.cpu(), wanted, atol=1e-2, rtol=0)
