"""Cases that OpInfo lacks: edges of conversions, ties, narrow products and attention's backends."""

import itertools
import math

FP8, FP4, E8M0 = "float8_e4m3fn", "float4_e2m1fn_x2", "float8_e8m0fnu"
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
EDGES = [0.5, 1.5, 127.0, 200.0, 300.0, 448.0, 470.0, 4e4, 7e4, 3e9, 5e9, 1e19, 3e19, math.inf]
BACKENDS = ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH")


def tensor(dtype, shape, order=None, values=(-2.0, 2.0), **more):
    """Returns a dense tensor. `order` lists its dimensions from the outermost in memory."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    content = {"values": values} if isinstance(values, list) else {"range": list(values)}
    return {"dtype": dtype, "shape": list(shape), "strides": strides} | content | more


def vector(dtype, values):
    return tensor(dtype, [len(values)], values=values)


def case(op, dtype, /, *args, **kwargs):
    return {"op": op, "args": list(args), "kwargs": kwargs, "dtype": dtype}


def named(name):
    return name and {"torch": name}


def mostly(choices, usual, *others):
    return usual if choices.random() < 0.88 else choices.choice(others)


def conversions(_):
    targets = (*INTEGERS, "uint16", "uint32", "uint64", "bool", *FLOATS, FP8, "float8_e5m2", E8M0)
    for source, target in itertools.product(FLOATS, targets):
        for values in (EDGES, [-each for each in EDGES], [math.nan, 0.0]):
            yield case("_to_copy", source, vector("*", values), dtype=named(target))


def divisions_by_zero(_):
    for dtype, top in itertools.product(INTEGERS, ([5, 1], [-5, -1], [0, 0])):
        a, b = vector("*", [*top, 7]), vector("*", [0, 0, 2])
        for op in ("floor_divide", "remainder.Tensor", "fmod.Tensor"):
            yield case(op, dtype, a, b)
        for mode in ("floor", "trunc"):
            yield case("div.Tensor_mode", dtype, a, b, rounding_mode=mode)
        for op in ("floor_divide.Scalar", "remainder.Scalar", "fmod.Scalar"):
            yield case(op, dtype, a, 0)


def ties(choices):
    for _ in range(60):
        length = choices.choice((4, 8, 16, 32, 33, 64, 128, 160, 256, 1000, 5000))
        rows, k = choices.choice((1, 3, 40)), choices.choice((1, 2, 4, min(length, 8), length // 2))
        dtype = choices.choice(("float32", "bfloat16", "int64", "int32"))
        x = tensor("*", [rows, length], values=(0, choices.choice((1, 3, 20))))
        yield case("sort", dtype, x, -1, choices.random() < 0.5)
        yield case("topk", dtype, x, k, -1, choices.random() < 0.8, choices.random() < 0.7)
        yield case(choices.choice(("max.dim", "min.dim", "argmax", "cummax")), dtype, x, -1)


def products(choices):
    for _ in range(150):
        m, k, n = (choices.choice((1, 8, 16, 17, 24, 32, 64)) for _ in range(3))
        a, b = (tensor("*", s, choices.choice(([0, 1], [1, 0]))) for s in ([m, k], [k, n]))
        yield case("_int_mm", mostly(choices, "int8", "uint8", "int32"), a, b)
        dtype = choices.choice(FLOATS)
        yield case("mm.dtype", dtype, a, b, named(choices.choice(FLOATS)))
    # These values lose a tenth of a percent in tf32, which is more than the comparison allows.
    for size, tf32 in itertools.product((16, 64, 256), (False, True)):
        a = tensor("*", [size, size], values=(1.0003, 1.0004))
        yield case("mm", "float32", a, a) | {"tf32": tf32}
        yield case("linear", "float32", a, a, tensor("*", [size])) | {"tf32": tf32}
        batch = tensor("*", [2, size, size], values=(1.0003, 1.0004))
        yield case("bmm", "float32", batch, batch) | {"tf32": tf32}


def scales(kind, m, k, n):
    """Returns the scales of both operands, and their recipes as `ScalingType` numbers them."""
    single, blocks = (0.5, 2.0), -(-k // 128)
    if kind == "tensor":
        return [tensor("float32", [], values=single)] * 2, [0, 0]
    if kind == "rows":
        return [tensor("float32", shape, values=single) for shape in ([m, 1], [1, n])], [1, 1]
    if kind in ("mx", "nv"):
        dtype, block = (E8M0, 32) if kind == "mx" else (FP8, 16)
        sizes = (-(-rows // 128) * 128 * -(-k // block // 4) * 4 for rows in (m, n))
        return [tensor(dtype, [size], values=single) for size in sizes], [2 + (kind == "mx")] * 2
    a_rows = tensor("float32", [m, blocks], [1, 0], single)
    a_tiles = tensor("float32", [-(-m // 128), blocks], None, single)
    b_rows = tensor("float32", [blocks, n], None, single)
    b_tiles = tensor("float32", [blocks, -(-n // 128)], [1, 0], single)
    return {
        "1x128 by 128x128": ([a_rows, b_tiles], [4, 5]),
        "1x128 by 1x128": ([a_rows, b_rows], [4, 4]),
        "128x128 by 1x128": ([a_tiles, b_rows], [5, 4]),
    }[kind]


def scaled_products(choices):
    blocks = ("1x128 by 128x128", "1x128 by 1x128", "128x128 by 1x128")
    for _ in range(500):
        kind = choices.choice(("tensor", "tensor", "tensor", "rows", "rows", "mx", "nv", *blocks))
        sizes = (128, 256, 512) if kind in blocks else (16, 32, 48, 128)
        m, k, n = (mostly(choices, choices.choice(sizes), 1, 8, 24, 132) for _ in range(3))
        usual, depth = (FP4, k // 2) if kind == "nv" else (FP8, k)
        types = [mostly(choices, usual, "float8_e5m2", "float8_e4m3fnuz", "bfloat16") for _ in "ab"]
        a = tensor(types[0], [m, depth], mostly(choices, [0, 1], [1, 0]))
        a |= {"offset": mostly(choices, 0, 1, 8, 16)}
        b = tensor(types[1], [depth, n], mostly(choices, [1, 0], [0, 1]))
        out = choices.choice(("bfloat16", "bfloat16", "float16", "float32", FP8, None))
        bias = choices.choice((None, None, None, out or "bfloat16", "bfloat16", "float32"))
        bias = bias and tensor(bias, [n])
        (sa, sb), (ra, rb) = scales(kind, m, k, n)
        if choices.random() < 0.6:
            result = mostly(choices, None, tensor("float32", [], values=(0.25, 0.25)))
            yield case("_scaled_mm", "bfloat16", a, b, sa, sb, bias, result, named(out))
        else:
            swizzle = [int(kind in ("mx", "nv"))]
            recipe = [sa], [ra], swizzle, [sb], [rb], swizzle
            yield case("_scaled_mm_v2", "bfloat16", a, b, *recipe, bias, named(out))


def grouped_products(choices):
    for _ in range(160):
        is_scaled, groups = choices.random() < 0.5, choices.choice((1, 2, 4))
        m, k, n = (mostly(choices, choices.choice((16, 32, 48)), 4, 24) for _ in range(3))
        ranks = choices.choice(((2, 3), (2, 3), (3, 3), (2, 2), (3, 2)))
        step = {(2, 3): m, (2, 2): k, (3, 2): n}.get(ranks)
        ends = step and vector("int32", [step * (at + 1) for at in range(groups)])
        shapes = {
            (2, 3): ([groups * m, k], [groups, k, n], [groups * m], [groups, n]),
            (3, 3): ([groups, m, k], [groups, k, n], [groups, m], [groups, n]),
            (2, 2): ([m, groups * k], [groups * k, n], [groups * m], [groups * n]),
            (3, 2): ([groups, m, k], [k, groups * n], [groups, m], [groups * n]),
        }[ranks]
        by_columns = [1, 0] if ranks[1] == 2 else [0, 2, 1]
        a, b = tensor("*", shapes[0]), tensor("*", shapes[1], mostly(choices, by_columns, None))
        if is_scaled:
            sa, sb = (tensor("float32", shape, values=(0.5, 2.0)) for shape in shapes[2:])
            out = named(mostly(choices, "bfloat16", "float16", None))
            yield case("_scaled_grouped_mm", FP8, a, b, sa, sb, ends, None, None, out)
        else:
            call = case("_grouped_mm", choices.choice(("bfloat16", *FLOATS)), a, b, ends)
            yield from (call, call | {"captured": True})


def attention(choices):
    for _ in range(400):
        size = choices.choice((8, 16, 20, 32, 64, 64, 128, 256, 320))
        batch, heads, shared = choices.choice((1, 2)), 4, choices.choice((1, 1, 1, 2))
        queries = choices.choice((1, 7, 16, 33))
        keys = choices.choice((queries, queries, 24))
        order = choices.choice(([0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 1, 3], [2, 0, 1, 3]))
        q = tensor("*", [batch, heads, queries, size], order, (-1.0, 1.0))
        k = tensor("*", [batch, heads // shared, keys, size], order, (-1.1, 1.1))
        v = tensor("*", [batch, heads // shared, keys, mostly(choices, size, 32)], order)
        mask = choices.choice((None, None, None, "bool", "*"))
        mask = mask and tensor(mask, [batch, 1, queries, keys], values=(-1.0, 3.0))
        is_causal = not mask and choices.random() < 0.5
        options = {"scale": choices.choice((None, 0.3)), "enable_gqa": shared > 1}
        dtype = choices.choice(("bfloat16", "bfloat16", "float16", "float16", "float32", "float64"))
        more = {"backends": [choices.choice(BACKENDS)]} if choices.random() < 0.6 else {}
        arguments = q, k, v, mask, 0.0, is_causal
        call = case("scaled_dot_product_attention", dtype, *arguments, **options) | more
        yield from (call, call | {"grad": 3})
        yield case("_fused_sdp_choice", dtype, *arguments, **options) | more


def memory_formats(choices):
    for _ in range(60):
        orders = [choices.choice(([0, 1, 2, 3], [0, 2, 3, 1])) for _ in range(2)]
        groups, dtype = choices.choice((1, 1, 8)), choices.choice(FLOATS)
        x, w = tensor("*", [2, 8, 6, 6], orders[0]), tensor("*", [8, 8 // groups, 3, 3], orders[1])
        is_transposed, channels = choices.random() < 0.3, tensor("*", [8], values=(0.5, 2.0))
        steps = [1, 1], [1, 1], [1, 1], is_transposed, [0, 0], groups
        for call in (
            case("convolution", dtype, x, w, channels, *steps),
            case("batch_norm", dtype, x, channels, channels, None, None, True, 0.1, 1e-5, True),
            case("group_norm", dtype, x, 2, channels, channels),
            case("max_pool2d", dtype, x, [2, 2]),
            case("upsample_nearest2d", dtype, x, [12, 12]),
            case("reflection_pad2d", dtype, x, [1, 1, 1, 1]),
        ):
            yield call | choices.choice(({}, {"grad": 1}))


SOURCES = (
    *(conversions, divisions_by_zero, ties, products, scaled_products, grouped_products),
    *(attention, memory_formats),
)
