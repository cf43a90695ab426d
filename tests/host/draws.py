"""Seeded calls of torch's random functions, and some of the numbers that each gives."""

import torch

FLOATS = "float16", "bfloat16", "float32", "float64"
INTEGERS = "uint8", "int32", "int64", "float32"
# The larger shapes need several values of each of an H100's threads, and then several steps.
SHAPES = [], [1], [3, 5], [257], [4, 3, 70], [300, 1001], [2, 700, 1000]
CALLS = {
    "rand": lambda x, a, b: torch.rand_like(x),
    "uniform": lambda x, a, b: x.uniform_(a, a + b),
    "randn": lambda x, a, b: torch.randn(x.shape, dtype=x.dtype, device=x.device),
    "normal": lambda x, a, b: x.normal_(a, b),
    "exponential": lambda x, a, b: x.exponential_(b),
    "randint": lambda x, a, b: torch.randint(a, a + b, x.shape, dtype=x.dtype, device=x.device),
    "random": lambda x, a, b: x.random_(b),
}


def cases(choices):
    found = []
    for name in list(CALLS) * 24:
        dtype = choices.choice(INTEGERS if name in ("randint", "random") else FLOATS)
        a, b = choices.uniform(-3, 3), choices.uniform(0.1, 4)
        if name in ("randint", "random"):
            bits = {"uint8": 7, "int32": 30, "int64": 61, "float32": 20}[dtype]
            a = choices.randrange(0 if dtype == "uint8" else -100, 100)
            b = choices.randrange(1, 2 ** choices.choice([3, bits]))
        found.append(
            {"call": name, "dtype": dtype, "shape": choices.choice(SHAPES), "a": a, "b": b}
            | {"seed": choices.choice([0, 42, 2**63 + 5]), "earlier": choices.randrange(3)}
            | {"is_transposed": choices.random() < 0.3}
        )
    return found


def tolerance(case):
    """A GPU's fast `log` and `sin` are off by about 2^-21, which may also change a rounding."""
    epsilon = 0 if "int" in case["dtype"] else torch.finfo(getattr(torch, case["dtype"])).eps
    if case["call"] in ("randn", "normal", "exponential"):
        return {"rel": max(epsilon, 1e-12), "abs": 1e-12 if case["dtype"] == "float64" else 3e-5}
    # The CPU has no fused multiply-add that is wider than a double.
    is_fused = (case["call"], case["dtype"]) == ("uniform", "float64")
    return {"rel": 0, "abs": 8 * epsilon * is_fused}


def answer(case):
    torch.manual_seed(case["seed"])
    for _ in range(case["earlier"]):
        torch.rand(9, device="cuda")
    x = torch.empty(case["shape"], dtype=getattr(torch, case["dtype"]), device="cuda")
    x = x.transpose(0, -1) if case["is_transposed"] else x
    drawn = CALLS[case["call"]](x, case["a"], case["b"]).cpu().flatten()
    values = drawn[:: len(drawn) // 23 + 1].tolist()
    return {"values": values, "offset": torch.cuda.default_generators[0].get_offset()}
