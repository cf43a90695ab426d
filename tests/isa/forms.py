"""Kernels that apply forms to edge values and random ones, on a GPU or on the emulator."""

import functools
import hashlib
import itertools
import random
import re
from collections import Counter

import numpy as np

from emulated import HEAD

CASES, THREADS, CELL, PER_KERNEL = 2048, 64, 16, 24
OPERAND = re.compile(r"([<>])(\w+)")
# The bits of the exponent and of the mantissa.
FLOATS = {
    "f16": (5, 10),
    "bf16": (8, 7),
    "f32": (8, 23),
    "f64": (11, 52),
    "e4m3": (4, 3),
    "e5m2": (5, 2),
}
_PLAIN = {"amount": 32, "lane": 32, "step": 32, "angle": 32, "tf32": 32, "pred": 32}
_EDGES = 32


def width(kind):
    name, _, count = kind.partition("x")
    bits = sum(FLOATS[name]) + 1 if name in FLOATS else _PLAIN.get(name) or int(name[1:])
    return bits * int(count or 1)


def _float_edges(exponent, mantissa):
    one, top = 2 ** (exponent - 1) - 1, 2**exponent - 1
    infinity = top << mantissa

    def power(n):
        return min(max(one + n, 1), top - 1) << mantissa

    half = 1 << mantissa - 1
    both = [
        0,
        1,
        (1 << mantissa) - 1,
        1 << mantissa,
        power(0),
        power(0) + 1,
        power(0) - 1,
        power(-1),
    ]
    both += [power(0) + half, infinity - 1, infinity, infinity + half + 1]
    positive = [
        infinity + 1,
        power(1) + half // 2,
        power(31),
        power(63),
        power(16) - 1,
        power(8) - 1,
        power(-24),
    ]
    sign = 1 << exponent + mantissa
    return [*both, *(each | sign for each in both), *positive, power(31) | sign]


def _random_float(rng, exponent, mantissa):
    """Mostly near 1 or a narrower format's ends, and often a tie when rounded."""
    one, top = 2 ** (exponent - 1) - 1, 2**exponent - 1
    spread = rng.choice([2, 2, 10, 28, 66, 150, top])
    field = min(max(one + rng.randint(-spread, spread), 0), top - 1)
    dropped = rng.choice([0, rng.randrange(mantissa)])
    digits = (rng.getrandbits(mantissa) | 1) >> dropped << dropped
    return (
        (rng.getrandbits(1) << exponent | field) << mantissa
        | digits
        | (rng.random() < 0.1) << dropped
    )


def _integer_edges(bits):
    ends = [2**n + step for n in (7, 8, 15, 16, 23, 24, 31, 32, 63) for step in (-1, 0)]
    return [
        each % 2**bits
        for each in (
            0,
            1,
            2,
            3,
            -1,
            -2,
            -128,
            -129,
            -32768,
            -32769,
            -(2**31),
            2**24 + 1,
            2**53 + 1,
            1 - 2**63,
            *ends,
        )
    ]


def _random_integer(rng, bits):
    dropped = rng.choice([0, rng.randrange(bits)])
    size = rng.getrandbits(rng.choice([bits, rng.randint(1, bits)])) >> dropped << dropped
    return rng.choice([size, -size]) % 2**bits


def _source(kind, rng):
    """Returns a type's edge values, and a function that gives a random one."""
    if kind in FLOATS:
        return _float_edges(*FLOATS[kind]), lambda: _random_float(rng, *FLOATS[kind])
    if kind == "angle":
        return _float_edges(8, 23), lambda: int(
            np.float32(rng.uniform(-3.2, 3.2) * rng.choice([1, 1, 30])).view(np.uint32)
        )
    small = {
        "pred": [0, 1],
        "lane": range(32),
        "step": [each % 2**32 for each in range(-15, 17)],
        "amount": [*range(0, 66, 3), 1, 16, 31, 32, 64, 255, 256, 257, 2**31, 2**32 - 1],
    }
    if kind in small:
        return list(small[kind]), lambda: rng.choice(small[kind])
    return _integer_edges(width(kind)), lambda: _random_integer(rng, width(kind))


@functools.cache
def column(kind, position):
    """The first two inputs go through all pairs of edge values, and then all are random."""
    if kind.endswith("x2"):
        low = column(kind[:-2], position)
        return [a | b << width(kind) // 2 for a, b in zip(low, low[::-1], strict=True)]
    rng = random.Random(f"{kind} {position}")
    edges, draw = _source(kind, rng)
    chosen = (
        at // _EDGES**position if position < 2 else rng.randrange(_EDGES) for at in range(_EDGES**2)
    )
    values = [edges[at % _EDGES % len(edges)] for at in chosen]
    return values + [draw() for _ in range(CASES - len(values))]


def operands(form, mark):
    return [kind for found, kind in OPERAND.findall(form) if found == mark]


def _register(kind):
    return (
        "pred" if kind == "pred" else kind if kind in ("f32", "f64") else f"b{max(width(kind), 16)}"
    )


def _statements(form, inputs, first_output):
    """All on one line, so that ptxas names the form that it refuses."""
    before, after, seen = [], [], Counter()

    def name(found):
        mark, kind = found.groups()
        register, raw = f"{'x' if mark == '<' else 'y'}{seen[mark]}", _register(kind)
        before.append(f".reg .{raw} {register};")
        if mark == "<":
            place = f"[%in+{inputs.setdefault((kind, seen[mark]), len(inputs)) * CASES * CELL}]"
            test = f"ld.global.b32 %t, {place}; setp.ne.b32 {register}, %t, 0;"
            before.append(test if kind == "pred" else f"ld.global.{raw} {register}, {place};")
        else:
            place = f"[%out+{(first_output + seen[mark]) * CASES * CELL}]"
            choice = f"selp.b32 %t, 1, 0, {register}; st.global.b32 {place}, %t;"
            after.append(choice if kind == "pred" else f"st.global.{raw} {place}, {register};")
        seen[mark] += 1
        return register

    body = re.sub(r"\[([GSLgsl])\]", r"[%\1]", OPERAND.sub(name, form))
    return " ".join(["{", *before, f"{body};", *after, "}"])


_START = """.visible .entry forms(.param .u64 in, .param .u64 out, .param .u64 own) {
.reg .b64 %in, %out, %at, %G, %S, %L, %g, %s, %l; .reg .b32 %t, %i, %n, %group;
.shared .align 32 .b8 shared[2048]; .local .align 32 .b8 local[32];
ld.param.u64 %in, [in]; ld.param.u64 %out, [out]; ld.param.u64 %g, [own];
mov.u32 %i, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %t, THREAD; mad.lo.u32 %i, %i, %n, %t;
mul.wide.u32 %at, %i, 16; add.u64 %in, %in, %at; add.u64 %out, %out, %at;
mad.wide.u32 %g, %i, 32, %g; cvta.to.global.u64 %G, %g;
mov.u64 %S, shared; mad.wide.u32 %S, %t, 32, %S; cvta.shared.u64 %s, %S;
mov.u64 %L, local; cvta.local.u64 %l, %L;
and.b32 %t, %t, 24; shl.b32 %group, 255, %t;
"""
FIRST_LINE = (HEAD + _START).count("\n") + 1


def write(forms, alone=False, head=HEAD):
    """Returns the PTX and the inputs that it reads. `alone` gives each case a block of one thread."""
    inputs = {}
    starts = itertools.accumulate((len(operands(form, ">")) for form in forms), initial=0)
    lines = [_statements(form, inputs, start) for form, start in zip(forms, starts, strict=False)]
    return head + _START.replace("THREAD", "0" if alone else "%tid.x") + "\n".join(
        [*lines, "}"]
    ), list(inputs)


def _aligned(*shape):
    size = int(np.prod(shape))
    raw = np.zeros(size + 32, np.uint8)
    return raw[-raw.ctypes.data % 32 :][:size].reshape(shape)


@functools.cache
def _cells(kind, position):
    data = b"".join(each.to_bytes(CELL, "little") for each in column(kind, position))
    return np.frombuffer(data, np.uint8).reshape(CASES, CELL)


def results(forms, launch, alone=False, head=HEAD):
    """Returns the bytes of each form's outputs in each case."""
    ptx, wanted = write(forms, alone, head)
    kinds = [operands(form, ">") for form in forms]
    inputs, outputs = (
        _aligned(len(wanted) + 1, CASES, CELL),
        _aligned(sum(map(len, kinds)), CASES, CELL),
    )
    for at, each in enumerate(wanted):
        inputs[at] = _cells(*each)
    threads = 1 if alone else THREADS
    launch(ptx, "forms", CASES // threads, threads, inputs, outputs, _aligned(CASES, 32))
    rows = iter(outputs)
    return [[next(rows)[:, : max(width(kind), 16) // 8] for kind in own] for own in kinds]


def batches(forms):
    return [forms[at : at + PER_KERNEL] for at in range(0, len(forms), PER_KERNEL)]


def fingerprint(arrays):
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:10]


def is_approximate(form):
    return bool(re.search(r"\.(approx|full)\b", form))


def sample(output):
    """What is recorded of an approximate form: edge values, and an eighth of the rest."""
    return np.concatenate([output[:_EDGES], output[_EDGES + 1 :: 9]])
