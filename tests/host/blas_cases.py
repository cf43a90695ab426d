"""Seeded calls of cuBLAS and cuBLASLt. Each is a call that works, with up to two changes."""

F16, BF16, F32, F64 = "float16", "bfloat16", "float32", "float64"
I8, I32, E4M3, E5M2 = "int8", "int32", "float8_e4m3fn", "float8_e5m2"
TYPES = (F16, BF16, F32, F64, I8, I32, E4M3, E5M2)
COMPUTES = (
    *("16F", "16F_PEDANTIC", "32F", "32F_PEDANTIC", "32F_FAST_16F", "32F_FAST_16BF"),
    *("32F_FAST_TF32", "64F", "64F_PEDANTIC", "32I", "32I_PEDANTIC"),
)
# The type of both inputs and of the result, the compute type, and the type of alpha and beta.
WIDE = (
    *((F16, F16, "16F", F16), (F16, F16, "32F", F32), (BF16, BF16, "32F", F32)),
    *((F16, F32, "32F", F32), (BF16, F32, "32F", F32), (F32, F32, "32F", F32)),
    *((F32, F32, "32F_FAST_TF32", F32), (F64, F64, "64F", F64)),
    *((I8, I32, "32I", I32), (I8, F32, "32F", F32)),
)
# The types of C and D for inputs of 8-bit floats.
AFTER_FP8 = ((BF16, BF16), (BF16, BF16), (F16, F16), (F32, F32), (BF16, E4M3), (F16, E4M3))
# The scale modes of A and B.
SCALE_MODES = (
    *(("OUTER_VEC", "OUTER_VEC"), ("VEC128", "VEC128")),
    *(("VEC128", "BLK128x128"), ("BLK128x128", "VEC128")),
)
FORMS = ("Ex", "Ex", "StridedBatchedEx", "BatchedEx")
PLAIN = {F16: "Hgemm", F32: "Sgemm", F64: "Dgemm"}

CHANGES = {
    "compute": COMPUTES,
    **dict.fromkeys(("a", "b", "d"), TYPES),
    **dict.fromkeys(("m", "n", "k"), (0, 1, 2, 3, 4, 8, 12, 17, 24)),
    **dict.fromkeys(("op_a", "op_b"), (0, 1, 2)),
    **dict.fromkeys(("pad_a", "pad_b", "pad_d"), (-1, 1, 2, 4, 8, 16)),
    **dict.fromkeys(("offset_a", "offset_b", "offset_d"), (1, 2, 4, 8, 16)),
    "pointer_mode": (1,),
    "alpha": (0, 2),
}
GEMM_CHANGES = CHANGES | {"m": (-1, 0, 1, 3, 4, 17), "op_a": (0, 1, 2, 7), "batches": (0, 3)}
LT_CHANGES = CHANGES | {
    **dict.fromkeys(("c", "scale_type", "bias_type"), TYPES),
    **dict.fromkeys(("order_a", "order_b", "order_d"), (1,)),
    **dict.fromkeys(("scale_a", "scale_b"), (None, "SCALAR", "OUTER_VEC", "VEC32_UE8M0")),
    **dict.fromkeys(("scale_c", "scale_d", "amax", "fast_accum", "lacks_bias"), (True,)),
    "epilogue": ("RELU", "BIAS", "RELU_BIAS", "GELU", "GELU_BIAS"),
    "pointer_mode": (1, 2, 3, 4),
    "batches": (2, 3),
    "batches_a": (2,),
}


def base_of(choices):
    shape = {name: choices.choice((16, 32, 48, 64)) for name in "mnk"}
    a, d, compute, scale = choices.choice(WIDE)
    ops = (1, 0) if a == I8 else (choices.randrange(2), choices.randrange(2))
    types = {"a": a, "b": a, "d": d, "compute": compute, "scale_type": scale}
    return shape | types | {"op_a": ops[0], "op_b": ops[1], "beta": choices.choice((0, 0, 1))}


def changed(choices, case, changes):
    names = choices.sample(sorted(changes), choices.choice((0, 1, 1, 1, 1, 2)))
    return case | {name: choices.choice(changes[name]) for name in names}


def gemm_case(choices):
    case = base_of(choices) | {"call": f"Gemm{choices.choice(FORMS)}"}
    changes = GEMM_CHANGES
    if case["a"] == case["d"] == case["scale_type"] and case["a"] in PLAIN and choices.randrange(2):
        case["call"] = PLAIN[case["a"]] + choices.choice(("", "Batched", "StridedBatched"))
        changes = {
            name: changes[name] for name in changes if name not in ("a", "b", "d", "compute")
        }
        # The forms with "Ex" do not check for a negative count, and launch an undefined grid.
        changes["batches"] = (-1, 0, 3)
    return changed(choices, case | {"batches": 2}, changes)


def lt_case(choices):
    case = base_of(choices) | {"call": "LtMatmul"}
    case["c"] = case["d"]
    if choices.random() < 0.5:
        a, b = choices.choice(((E4M3, E4M3), (E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3)))
        c, d = choices.choice(AFTER_FP8)
        case |= {"a": a, "b": b, "c": c, "d": d, "compute": "32F", "scale_type": F32}
        case |= {"op_a": 1, "op_b": 0, "scale_a": "SCALAR", "scale_b": "SCALAR"}
        if c == d and choices.random() < 0.4:
            case["scale_a"], case["scale_b"] = choices.choice(SCALE_MODES)
            case["k"] = choices.choice((128, 256))
            case[choices.choice("mn")] = choices.choice((32, 160))
    elif case["d"] == I32 and choices.randrange(2):
        case |= {"c": I8, "d": I8, "scale_type": choices.choice((I32, F32))}
    if case["a"] != I8 and choices.random() < 0.3:
        case["epilogue"] = "BIAS"
    return changed(choices, case, LT_CHANGES)


def cases(choices, count):
    return [choices.choice((gemm_case, lt_case, lt_case))(choices) for _ in range(count)]
