"""Makes a call of `blas_cases.py` through ctypes, and gives its status and a summary of D."""

import ctypes
import functools
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

import torch

from host.aten_calls import UNIFORM, summary_of_values

TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "int8": 3,
    "int32": 10,
    "bfloat16": 14,
    "float8_e4m3fn": 28,
    "float8_e5m2": 29,
}
COMPUTES = {
    "16F": 64,
    "16F_PEDANTIC": 65,
    "32F": 68,
    "32F_PEDANTIC": 69,
    "64F": 70,
    "64F_PEDANTIC": 71,
    "32I": 72,
    "32I_PEDANTIC": 73,
    "32F_FAST_16F": 74,
    "32F_FAST_16BF": 75,
    "32F_FAST_TF32": 77,
}
FACTORS = {"16F": "float16", "32F": "float32", "64F": "float64", "32I": "int32"}
EPILOGUES = {"DEFAULT": 1, "RELU": 2, "BIAS": 4, "RELU_BIAS": 6, "GELU": 32, "GELU_BIAS": 36}
SCALE_MODES = {"SCALAR": 0, "VEC32_UE8M0": 2, "OUTER_VEC": 3, "VEC128": 4, "BLK128x128": 5}
# The values of cublasLtMatmulDescAttributes_t, cublasLtMatrixLayoutAttribute_t and
# cublasLtMatmulPreferenceAttributes_t.
POINTER_MODE, TRANSA, TRANSB, EPILOGUE, BIAS_POINTER = 2, 3, 4, 7, 8
SCALE_POINTERS, AMAX_D_POINTER, FAST_ACCUM, BIAS_DATA_TYPE, A_SCALE_MODE = 17, 21, 25, 26, 31
ORDER, BATCH_COUNT, STRIDED_BATCH_OFFSET = 1, 5, 6
MAX_WORKSPACE_BYTES, MIN_ALIGNMENT_A_BYTES = 1, 5
WORKSPACE, MOST_BATCHES, MOST_SCALES = 32 << 20, 3, 1024


@functools.cache
def libraries():
    major = torch.version.cuda.partition(".")[0]
    workspace = torch.empty(WORKSPACE, dtype=torch.uint8, device="cuda")
    blas, lt = (ctypes.CDLL(f"lib{name}.so.{major}") for name in ("cublas", "cublasLt"))
    handle = c_void_p()
    assert not blas.cublasCreate_v2(byref(handle))
    return blas, lt, handle, workspace


def on_device(values, dtype):
    named = getattr(torch, dtype)
    return values.to(named).view(torch.uint8).cuda().view(named)


def drawn(count, dtype, seed):
    """Returns small values that every type holds exactly."""
    whole = (torch.from_numpy(UNIFORM[seed * 999 : seed * 999 + count]) * 9).floor() - 4
    return on_device(whole if "int" in dtype else whole / 2, dtype)


def address(tensor):
    return c_void_p(tensor.data_ptr())


class Matrix:
    def __init__(self, case, name, rows, columns):
        like = "d" if name == "c" else name
        self.type = case[name]
        self.rows, self.columns = (columns, rows) if case.get(f"op_{name}") else (rows, columns)
        self.order = case.get(f"order_{like}", 0)
        inner, outer = (self.columns, self.rows) if self.order else (self.rows, self.columns)
        self.leading = max(inner, 1) + case.get(f"pad_{like}", 0)
        self.stride = -(-max(self.leading, inner, 1) * max(outer, 1) // 256) * 256
        offset = case.get(f"offset_{like}", 0)
        size = offset + self.stride * MOST_BATCHES
        self.tensor = drawn(size, self.type, ord(name))[offset:]
        starts = [self.tensor[at * self.stride :].data_ptr() for at in range(MOST_BATCHES)]
        self.pointers = torch.tensor(starts).cuda()

    def gemm_arguments(self, call):
        is_strided = "Strided" in call
        start = address(self.pointers if "Batched" in call and not is_strided else self.tensor)
        typed = [TYPES[self.type]] if call.endswith("Ex") else []
        return [start, *typed, self.leading, *([c_int64(self.stride)] if is_strided else [])]


def factor(value, dtype, is_on_device):
    """Returns enough values for a vector of factors. Only the first of them is `value`."""
    values = torch.full((MOST_SCALES,), float(value))
    values[1::2] *= 2
    return on_device(values, dtype) if is_on_device else values.to(getattr(torch, dtype))


def gemm(case, a, b, d):
    blas, _, handle, _ = libraries()
    call, mode = case["call"], case.get("pointer_mode", 0)
    blas.cublasSetPointerMode_v2(handle, mode)
    dtype = FACTORS[case["compute"][:3]]
    alpha, beta = (factor(case.get(name, 1), dtype, mode) for name in ("alpha", "beta"))
    words = [handle, *(case[name] for name in ("op_a", "op_b", "m", "n", "k")), address(alpha)]
    words += [*a.gemm_arguments(call), *b.gemm_arguments(call), address(beta)]
    words += [*d.gemm_arguments(call), *([case["batches"]] if "Batched" in call else [])]
    words += [COMPUTES[case["compute"]], -1] if call.endswith("Ex") else []
    status = getattr(blas, f"cublas{call}{'_v2' if call in ('Sgemm', 'Dgemm') else ''}")(*words)
    torch.cuda.synchronize()
    return [status], []


def set_all(setter, described, attributes):
    for name, value in attributes.items():
        word = c_int(value) if isinstance(value, int) else value
        if status := setter(described, name, byref(word), c_size_t(ctypes.sizeof(word))):
            return status
    return 0


def layout_of(lt, matrix, batches):
    layout, sizes = c_void_p(), map(c_int64, (matrix.rows, matrix.columns, matrix.leading))
    assert not lt.cublasLtMatrixLayoutCreate(byref(layout), TYPES[matrix.type], *sizes)
    attributes = {ORDER: matrix.order, BATCH_COUNT: batches}
    attributes[STRIDED_BATCH_OFFSET] = c_int64(matrix.stride)
    assert not set_all(lt.cublasLtMatrixLayoutSetAttribute, layout, attributes)
    return layout


def attributes_of(case, kept):
    """Returns a product's attributes, and adds the tensors that they point to to `kept`."""
    epilogue = case.get("epilogue", "DEFAULT")
    attributes = {TRANSA: case["op_a"], TRANSB: case["op_b"], EPILOGUE: EPILOGUES[epilogue]}
    attributes[POINTER_MODE] = case.get("pointer_mode", 0)
    if "BIAS" in epilogue and not case.get("lacks_bias"):
        is_bf16 = "float8" in case["a"] and case["c"] != "float16"
        usual = "bfloat16" if is_bf16 else case["c"]
        kept["bias"] = drawn(MOST_SCALES, case.get("bias_type", usual), 1)
        attributes[BIAS_POINTER] = address(kept["bias"])
    if "bias_type" in case:
        attributes[BIAS_DATA_TYPE] = TYPES[case["bias_type"]]
    for at, name in enumerate("abcd"):
        if mode := case.get(f"scale_{name}"):
            kept[name] = 2 ** (drawn(MOST_SCALES * MOST_BATCHES, "int32", at) % 3 - 2.0)
            attributes[SCALE_POINTERS + at] = address(kept[name])
            if SCALE_MODES.get(mode):
                attributes[A_SCALE_MODE + at] = SCALE_MODES[mode]
    if case.get("amax"):
        kept["amax"] = torch.zeros(1, device="cuda")
        attributes[AMAX_D_POINTER] = address(kept["amax"])
    if case.get("fast_accum"):
        attributes[FAST_ACCUM] = ctypes.c_int8(1)
    return attributes


def heuristic_status(lt, handle, described, matrices, layouts):
    preference, count, found = c_void_p(), c_int(), (ctypes.c_char * 96)()
    lt.cublasLtMatmulPreferenceCreate(byref(preference))
    starts = (each.tensor.data_ptr() | 256 for each in matrices)
    wishes = {MIN_ALIGNMENT_A_BYTES + at: start & -start for at, start in enumerate(starts)}
    wishes[MAX_WORKSPACE_BYTES] = c_size_t(WORKSPACE)
    assert not set_all(lt.cublasLtMatmulPreferenceSetAttribute, preference, wishes)
    words = handle, described, *layouts, preference, 1, found, byref(count)
    return lt.cublasLtMatmulAlgoGetHeuristic(*words) or (0 if count.value else -1)


def matmul(case, a, b, d):
    _, lt, handle, workspace = libraries()
    described, kept, scale_type = c_void_p(), {}, case["scale_type"]
    kinds = COMPUTES[case["compute"]], TYPES[scale_type]
    status = lt.cublasLtMatmulDescCreate(byref(described), *kinds)
    attributes = attributes_of(case, kept)
    if status := status or set_all(lt.cublasLtMatmulDescSetAttribute, described, attributes):
        return [status], []
    matrices = a, b, Matrix(case, "c", case["m"], case["n"]), d
    batches = [case.get("batches_a", case.get("batches", 1)), *[case.get("batches", 1)] * 3]
    layouts = [layout_of(lt, *pair) for pair in zip(matrices, batches, strict=True)]
    mode = case.get("pointer_mode", 0)
    alpha = factor(case.get("alpha", 1), scale_type, mode > 0)
    beta = factor(case["beta"], scale_type, mode in (1, 2))
    pairs = [(address(each.tensor), layout) for each, layout in zip(matrices, layouts, strict=True)]
    words = [address(alpha), *pairs[0], *pairs[1], address(beta), *pairs[2], *pairs[3], None]
    statuses = [
        heuristic_status(lt, handle, described, matrices, layouts),
        lt.cublasLtMatmul(handle, described, *words, address(workspace), c_size_t(WORKSPACE), None),
    ]
    torch.cuda.synchronize()
    return statuses, [kept["amax"]] if "amax" in kept else []


def outcome(case):
    m, n, k = (case[name] for name in "mnk")
    a, b, d = Matrix(case, "a", m, k), Matrix(case, "b", k, n), Matrix(case, "d", m, n)
    statuses, more = (matmul if case["call"] == "LtMatmul" else gemm)(case, a, b, d)
    results = [] if statuses[-1] else [d.tensor, *more]
    return {"statuses": statuses, "values": [summary_of_values(each) for each in results]}


def answer(case):
    """With misaligned pointers in its arrays, a product may succeed and have wrong values."""
    call = case["call"]
    try:
        result = outcome(case)
        if "Batched" in call and "Strided" not in call and any("offset" in key for key in case):
            twin = outcome(case | {"call": call.replace("Batched", "StridedBatched")})
            if result["values"] and twin["values"] and result != twin:
                return {"raises": "wrong values"}
    except RuntimeError as error:
        return {"raises": "a CUDA error", "says": str(error).partition("\n")[0], "is_fatal": True}
    return result
