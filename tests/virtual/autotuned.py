"""Runs on the virtual GPU: autotuned Triton kernels, each with and without a wrong configuration.

A test's `fault` is 0 or 1. Those in `test_healthy_*` have configurations that differ for a reason.
"""

import pytest
import torch
import triton
import triton.language as tl
from triton import Config
from triton.tools.tensor_descriptor import TensorDescriptor

both_ways = pytest.mark.parametrize("fault", [0, 1])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tuned(kernel, *settings, **options):
    configs = [each if isinstance(each, Config) else Config(each) for each in settings]
    return triton.autotune(configs, [], **options)(kernel)


def blocks(count):
    return lambda meta: (triton.cdiv(count, meta["BLOCK"]),)


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype).cuda()


def empty(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device="cuda")


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype=dtype, device="cuda")


@triton.jit
def span(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def scale(out, x, count, BLOCK: tl.constexpr, BY: tl.constexpr = 2):
    at = span(BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) * BY, at < count)


# These tests make no assertion about the faulty twin, so only the comparison can find it.


@both_ways
@pytest.mark.parametrize("place", [0, 1, 2])
def test_found_wherever_it_is_listed(place, fault):
    settings = [{"BLOCK": 64 << at, "BY": 2 + fault * (at == place)} for at in range(3)]
    tuned(scale, *settings)[blocks(300)](empty(300), randn(300), 300)


@both_ways
@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1.002), (torch.half, 1.02), (torch.bfloat16, 1.06)]
)
def test_found_when_it_is_small(dtype, error, fault):
    kernel = tuned(scale, {"BLOCK": 64, "BY": 1.0}, {"BLOCK": 128, "BY": error if fault else 1.0})
    kernel[blocks(300)](empty(300, dtype=dtype), randn(300, dtype=dtype), 300)


@both_ways
def test_found_in_integers(fault):
    x = torch.arange(300, device="cuda")
    kernel = tuned(scale, {"BLOCK": 64}, {"BLOCK": 128, "BY": 2 + fault})
    kernel[blocks(300)](torch.empty_like(x), x, 300)


@triton.jit
def spoil(out, x, ONE: tl.constexpr, BLOCK: tl.constexpr):
    at = span(BLOCK)
    tl.store(out + at, tl.where(at == 77, tl.load(x + at) + ONE, tl.load(x + at)))


@both_ways
@pytest.mark.parametrize("wrong", [0.5, float("nan"), float("inf")])
def test_found_in_one_element_among_nans(wrong, fault):
    x = randn(1024)
    x[:3] = torch.tensor([float("nan"), float("inf"), -float("inf")])
    kernel = tuned(spoil, {"BLOCK": 64, "ONE": 0.0}, {"BLOCK": 128, "ONE": wrong if fault else 0.0})
    kernel[blocks(1024)](empty(1024), x)


@both_ways
def test_found_in_place_in_a_view(fault):
    base = randn(400)
    before = base.clone()
    view = base[64:364]
    settings = {"BLOCK": 64}, {"BLOCK": 128, "BY": 2 + fault}
    tuned(scale, *settings, restore_value=["out"])[blocks(300)](view, view, 300)
    before[64:364] *= 2
    assert torch.equal(base, before)


@triton.jit
def softmax(out, x, HEAT: tl.constexpr):
    at = span(64)
    tl.store(out + at, tl.softmax(tl.load(x + at) * HEAT))


@both_ways
def test_found_though_each_row_keeps_its_sum(fault):
    kernel = tuned(softmax, {"HEAT": 1.0}, Config({"HEAT": 1.0 + fault}, num_warps=1))
    kernel[(64,)](empty(64, 64), randn(64, 64))


@triton.jit
def product(out, a, b, K: tl.constexpr, STEP: tl.constexpr, SPLIT: tl.constexpr, HOW: tl.constexpr):
    rows, steps = tl.arange(0, 32), tl.arange(0, STEP)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(tl.program_id(0) * STEP, K, STEP * SPLIT):
        left = tl.load(a + rows[:, None] * K + start + steps[None, :])
        right = tl.load(b + (start + steps[:, None]) * 32 + rows[None, :])
        total = tl.dot(left, right, total, input_precision=HOW)
    places = out + rows[:, None] * 32 + rows[None, :]
    if SPLIT == 1:
        tl.store(places, total)
    else:
        tl.atomic_add(places, total.to(out.dtype.element_ty))


def splits(meta):
    return (meta["SPLIT"],)


@both_ways
@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16])
def test_found_when_split_k_lacks_its_hook(dtype, fault):
    hook = None if fault else lambda arguments: arguments["out"].zero_()
    kernel = tuned(
        product,
        {"STEP": 32, "SPLIT": 1, "HOW": "ieee"},
        Config({"STEP": 16, "SPLIT": 2, "HOW": "tf32"}, pre_hook=lambda a: a["out"].zero_()),
        Config({"STEP": 16, "SPLIT": 16, "HOW": "tf32"}, pre_hook=hook),
    )
    a, b, out = randn(32, 512, dtype=dtype), randn(512, 32, dtype=dtype), zeros(32, 32, dtype=dtype)
    kernel[splits](out.add_(20), a, b, 512)
    torch.testing.assert_close(out.float(), a.float() @ b.float(), rtol=0.02, atol=0.5)


@triton.jit
def through_descriptors(out, x, BY: tl.constexpr):
    corner = [tl.program_id(0) * 16, 0]
    out.store(corner, x.load(corner) * BY)


@both_ways
def test_found_behind_a_tensor_descriptor(fault):
    x = randn(64, 32)
    out = torch.empty_like(x)
    both = [TensorDescriptor.from_tensor(each, [16, 32]) for each in (out, x)]
    tuned(through_descriptors, {"BY": 2}, Config({"BY": 2 + fault}, num_warps=2))[(4,)](*both)
    assert torch.equal(out, x * 2)


@triton.jit
def through_a_table(table, BY: tl.constexpr):
    at = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 128)
    tl.store(at, tl.arange(0, 128).to(tl.float32) * BY)


@both_ways
def test_found_behind_a_table_of_pointers(fault):
    group = [randn(128), randn(128)]
    expected = torch.arange(128.0, device="cuda").expand(2, 128) * 2
    table = torch.tensor([each.data_ptr() for each in group], device="cuda")
    tuned(through_a_table, {"BY": 2}, Config({"BY": 2 + fault}, num_warps=2))[(2,)](table)
    assert torch.equal(torch.stack(group), expected)


@both_ways
def test_found_under_heuristics_unless_it_is_pruned(fault):
    inner = triton.heuristics({"count": lambda arguments: len(arguments["x"])})(scale)
    prune = {"early_config_prune": lambda configs, *_, **__: configs[: 2 + fault]}
    settings = {"BLOCK": 64}, {"BLOCK": 128}, {"BLOCK": 128, "BY": 3}
    tuned(inner, *settings, prune_configs_by=prune)[blocks(300)](empty(300), randn(300))


# Other checks find these.


@both_ways
def test_a_configuration_that_is_not_chosen_overruns(fault):
    @triton.jit
    def overruns(out, BLOCK: tl.constexpr):
        tl.store(out + span(BLOCK), 1.0)

    tuned(overruns, {"BLOCK": 32}, {"BLOCK": 128 if fault else 16})[blocks(96)](empty(96))


@both_ways
def test_what_a_trial_wrote_is_unwritten_again(fault):
    @triton.jit
    def adds_to_nothing(out, ADDS: tl.constexpr):
        at = out + tl.arange(0, 128)
        tl.store(at, tl.load(at) + 1 if ADDS else 1.0)

    tuned(adds_to_nothing, {"ADDS": 0}, Config({"ADDS": fault}, num_warps=2))[(1,)](empty(128))


@both_ways
def test_the_caller_gets_the_configuration_that_leaves_a_part_out(fault):
    x, out = randn(256), zeros(256)
    grid = (2,) if fault else blocks(256)
    tuned(scale, {"BLOCK": 128}, {"BLOCK": 64}, {"BLOCK": 256})[grid](out, x, 256)
    assert torch.equal(out, x * 2)


@triton.jit
def reverses(out, x, BLOCK: tl.constexpr, REVERSES: tl.constexpr):
    at = span(BLOCK)
    tl.store(out + (at ^ (BLOCK - 1) if REVERSES else at), tl.load(x + at))


@both_ways
def test_the_caller_gets_the_configuration_that_reorders(fault):
    x, out = randn(256), empty(256)
    kernel = tuned(reverses, {"BLOCK": 64, "REVERSES": 0}, {"BLOCK": 128, "REVERSES": fault})
    kernel[blocks(256)](out, x)
    assert torch.equal(out, x)


@both_ways
def test_none_fits(fault):
    @triton.jit
    def too_large(out, a, steps, TILE: tl.constexpr):
        tl.static_assert(TILE != 32)
        at = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
        total = tl.zeros((TILE, TILE), tl.float32)
        for step in range(steps):
            total += tl.dot(tl.load(a + step * 16 + at), tl.load(a + step * 32 + at))
        tl.store(out + at, total)

    settings = [Config({"TILE": 128}, num_stages=8), {"TILE": 32}, {"TILE": 16}][: 3 - fault]
    tuned(too_large, *settings)[(1,)](empty(2**14), zeros(2**15, dtype=torch.half), 4)


@triton.jit
def add_up(total, x, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + span(BLOCK))))


SIZES = {"BLOCK": 32}, {"BLOCK": 128}, {"BLOCK": 512}


@both_ways
def test_timing_spoils_a_kernel_that_works_in_place_and_restores_nothing(fault):
    x = randn(300)
    expected = x * 2
    tuned(scale, *SIZES, restore_value=[] if fault else ["out"])[blocks(300)](x, x, 300)
    assert torch.equal(x, expected)


@both_ways
def test_the_caller_gets_the_configuration_that_adds_to_its_output(fault):
    settings = [{"STEP": 32, "SPLIT": split, "HOW": "ieee"} for split in (1, 2)]
    kernel = tuned(product, *settings, reset_to_zero=[] if fault else ["out"])
    a, b, out = randn(32, 512), randn(512, 32), zeros(32, 32)
    kernel[splits](out, a, b, 512)
    torch.testing.assert_close(out, a @ b, rtol=0.02, atol=0.5)


@pytest.mark.parametrize("option", ["reset_to_zero", "restore_value"])
def test_healthy_accumulation_happens_once(option):
    total = zeros(1) + 5
    kernel = tuned(add_up, *SIZES, **{option: ["total"]})
    kernel[blocks(1024)](total, zeros(1024) + 1)
    assert total.item() == 1024 + (0 if option == "reset_to_zero" else 5)


def test_healthy_hooks_of_the_autotuner_run_around_each_configuration():
    seen = []
    kernel = tuned(
        add_up,
        *SIZES,
        pre_hook=lambda arguments, reset_only=False: arguments["total"].fill_(not reset_only),
        post_hook=lambda arguments, exception: seen.append(arguments["total"].item()),
    )
    total = zeros(1)
    kernel[blocks(1024)](total, zeros(1024) + 1)
    assert (set(seen), len(seen) >= len(SIZES), total.item()) == ({1025}, True, 1024)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_healthy_sum_that_cancels(dtype):
    x = randn(2048, dtype=dtype)
    tuned(add_up, *SIZES)[blocks(4096)](zeros(1, dtype=dtype), torch.cat([x, -x.flip(0)]))


@triton.jit
def partials(sums, maxima, done, x, BLOCK: tl.constexpr):
    values = tl.load(x + span(BLOCK))
    tl.store(sums + tl.program_id(0), tl.sum(values))
    tl.store(maxima + tl.program_id(0), tl.max(values))
    tl.atomic_add(done, 1)


@pytest.mark.parametrize("make", [empty, zeros])
def test_healthy_scratch_with_an_entry_for_each_block(make):
    x, sums, kernel = randn(1024), make(32), tuned(partials, *SIZES)
    kernel[blocks(1024)](sums, make(32), zeros(1, dtype=torch.int32), x)
    used = 1024 // kernel.best_config.kwargs["BLOCK"]
    assert sums[:used].sum().item() == pytest.approx(x.sum().item(), abs=1e-3)


@triton.jit
def persistent(sums, maxima, x, ROWS: tl.constexpr):
    columns = tl.arange(0, 32)
    total, most = tl.zeros((32,), tl.float32), tl.full((32,), -float("inf"), tl.float32)
    for row in range(tl.program_id(0) * ROWS, 128, tl.num_programs(0) * ROWS):
        tile = tl.load(x + (row + tl.arange(0, ROWS))[:, None] * 32 + columns[None, :])
        total, most = total + tl.sum(tile, 0), tl.maximum(most, tl.max(tile, 0))
    tl.store(sums + span(32), total)
    tl.store(maxima + span(32), most)


@pytest.mark.parametrize("shape", [(4, 32), (128,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_healthy_shares_of_a_fixed_number_of_blocks(dtype, shape):
    kernel = tuned(persistent, {"ROWS": 2}, {"ROWS": 16})
    kernel[(4,)](empty(shape, dtype=dtype), empty(shape, dtype=dtype), randn(128, 32))


@triton.jit
def compact(out, used, x, BLOCK: tl.constexpr):
    at = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
    is_kept = (tl.load(x + at) > 0).to(tl.int32)
    first = tl.atomic_add(used, tl.sum(is_kept))
    tl.store(out + first + tl.cumsum(is_kept) - 1, tl.load(x + at), is_kept == 1)


def test_healthy_order_of_arrival():
    kernel = tuned(compact, *SIZES, reset_to_zero=["used"])
    kernel[blocks(1024)](empty(1024), zeros(1, dtype=torch.int32), randn(1024))


@triton.jit
def normalise(out, x, BLOCK: tl.constexpr, TO: tl.constexpr):
    total = tl.zeros((BLOCK,), x.dtype.element_ty)
    for start in range(0, 512, BLOCK):
        total += tl.abs(tl.load(x + tl.program_id(0) * 512 + start + tl.arange(0, BLOCK)))
    values = tl.load(x + span(512)) * (8192 / tl.sum(total.to(tl.float32)))
    tl.store(out.to(tl.pointer_type(TO)) + span(512), values.to(TO))


@pytest.mark.parametrize(
    ("dtype", "to"),
    [(torch.int8, tl.int8), (torch.float8_e4m3fn, tl.float8e4nv), (torch.uint8, tl.float32)],
)
def test_healthy_quantisation_and_floats_in_a_workspace_of_bytes(dtype, to):
    width = to.primitive_bitwidth // 8
    kernel = tuned(normalise, {"BLOCK": 4}, {"BLOCK": 512})
    kernel[(8,)](empty(8, 512 * width, dtype=dtype), randn(8, 512, dtype=torch.bfloat16), TO=to)


@triton.jit
def noise(out, BLOCK: tl.constexpr):
    tl.store(out + span(BLOCK), tl.rand(tl.program_id(0), tl.arange(0, BLOCK)))


def test_healthy_random_numbers_that_are_seeded_by_the_block():
    tuned(noise, *SIZES)[blocks(1024)](empty(1024))


def test_healthy_on_a_side_stream():
    x, out, side = randn(300), empty(300), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        tuned(scale, *SIZES)[blocks(300)](out, x, 300)
    side.synchronize()
    assert torch.equal(out, x * 2)
