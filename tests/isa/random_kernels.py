"""Seeded CUDA kernels whose threads part and meet in every way, and whose results are defined.

They use unsigned arithmetic alone, so every compiler and GPU must give the same bytes.
"""

import random

import numpy as np

BLOCKS = [
    (64, 1, 1),
    (16, 4, 1),
    (7, 5, 2),
    (96, 1, 1),
    (8, 8, 2),
    (50, 1, 1),
    (32, 3, 1),
    (2, 24, 1),
]
GRID, WORDS, KERNELS = (3, 2, 1), 1024, 96
PRELUDE = """
typedef unsigned u32; typedef unsigned long long u64;
__device__ __noinline__ u32 mix(u32 a, u32 b) { for (u32 i = 0; i < (a & 3); i++) b = b * 33 + i; return a & 8 ? b : a ^ b; }
__device__ __noinline__ u32 down(u32 n, u32 v) { return n ? down(n - 1, v * 3 + n) ^ n : v; }
__device__ __noinline__ u32 total(u32 mask, u32 v) { return __reduce_add_sync(mask, v); }
__constant__ u32 table[8] = {3, 1, 4, 1, 5, 9, 2, 6};
"""
_START = """
extern "C" __global__ void NAME(const u32 *in, u32 *out, u32 *sums, u32 n, int back) {
  __shared__ u32 tile[128];
  u32 size = blockDim.x * blockDim.y * blockDim.z, own[4] = {1, 2, 3, 4};
  u32 t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), lane = t % 32;
  u32 g = (blockIdx.y * gridDim.x + blockIdx.x) * size + t;
  u32 a = in[g], b = g, c = n, d = threadIdx.x, m0 = size - (t - lane) < 32 ? (1u << size % 32) - 1 : ~0u;
  out += g * 4;
"""
_LEAVES = "a b c d a b c d t g n threadIdx.x threadIdx.y blockIdx.x lane 1u 3u 32u 77u 0xfffffff0u 0x7ffffff5u"
_FORMS = (
    *("({} + {})", "({} + {})", "({} - {})", "({} * {})", "({} ^ {})", "({} & {})", "({} | {})"),
    *(
        "({} << 2)",
        "({} >> 3)",
        "(u32)((int){} >> 2)",
        "({} >> ({} & 31))",
        "({} / ({} | 1))",
        "({} % 24u)",
    ),
    *(
        "min({}, {})",
        "({} < {} ? {} : {})",
        "(u32)(((u64){} * 8 + {}) >> 7)",
        "(u32)(((long long)(int){} * 4) >> 20)",
    ),
    *(
        "in[{} % 1024]",
        "in[g + 3]",
        "in[(int)t + back + 64]",
        "in[2 * t + 1]",
        "in[threadIdx.y * 16 + threadIdx.x]",
    ),
    *(
        "((const uint4 *)in)[t].z",
        "(u32)((const unsigned char *)in)[g]",
        "own[{} & 3]",
        "table[{} & 7]",
    ),
    *("mix({}, {})", "down({} & 3, {})"),
)


class _Writer:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), 0
        self.exits = self.rng.random() < 0.4

    def value(self, depth=2):
        if not depth or self.rng.random() < 0.2:
            return self.rng.choice(_LEAVES.split())
        return self.rng.choice(_FORMS).format(*(self.value(depth - 1) for _ in range(4)))

    def test(self):
        forms = (
            "({} & 1)",
            "({} & 4)",
            "({} < {})",
            "(t < 20 + {} % 3)",
            "(blockIdx.x & 1)",
            "(lane == 5)",
        )
        return self.rng.choice(forms).format(self.value(1), self.value(1))

    def block(self, depth, mask, jumps=()):
        return (
            "{\n"
            + "\n".join(self.statement(depth, mask, jumps) for _ in range(self.rng.randint(1, 3)))
            + "\n}"
        )

    def statement(self, depth, mask, jumps=()):
        """`mask` names the lanes that are here, if that is known. `jumps` may leave a loop."""
        self.count += 1
        pick, x, k = self.rng.choice, self.rng.choice("abcd"), self.count
        kinds = [
            "set",
            "set",
            "store",
            *(["jump"] if jumps else []),
            *(["meet"] * 2 if mask else []),
        ]
        kinds += ["exit"] if self.exits and self.rng.random() < 0.3 else []
        kinds += (
            ["if", "if", "loop", "loop", "switch", *(["both", "together"] if mask else [])]
            if depth
            else []
        )
        match pick(kinds):
            case "set":
                return f"{x} {pick(['=', '+=', '^='])} {self.value()};"
            case "store":
                return pick(
                    [
                        f"own[{self.value(1)} & 3] += {x};",
                        f"atomicAdd(sums + {self.value(1)} % 8, {x});",
                    ]
                )
            case "jump":
                return f"if {self.test()} {pick(jumps)};"
            case "exit":
                return f"if ({self.test()} && {self.test()}) {{ out[0] = a + b; return; }}"
            case "meet":
                return f"{mask} = __ballot_sync({mask}, 1); {x} += {self.collective(mask)};"
            case "if" if mask:
                split = f"bool p{k} = {self.test()}; u32 m{k} = __ballot_sync({mask}, p{k}), e{k} = {mask} & ~m{k};"
                return f"{{ {split} if (p{k}) {self.block(depth - 1, f'm{k}')} else {self.block(depth - 1, f'e{k}')} }}"
            case "if":
                return f"if {self.test()} {self.block(depth - 1, '', jumps)} else {self.block(depth - 1, '', jumps)}"
            case "both":
                sides = (
                    f"{{ {self.block(depth - 1, '')} {x} += __ballot_sync({mask}, {self.test()}); }}"
                    for _ in "ab"
                )
                return f"if {self.test()} " + " else ".join(sides)
            case "together":
                head = f"for (u32 i{k} = 0, n{k} = {self.value(1)} % 4, m{k} = {mask}; m{k} = __ballot_sync(m{k}, i{k} < n{k}), i{k} < n{k}; i{k}++)"
                return f"{head} {self.block(depth - 1, f'm{k}')}"
            case "switch":
                cases = (
                    f"case {at}: {self.block(depth - 1, '')} {pick(['break;', ''])}"
                    for at in range(4)
                )
                return f"switch ({self.value(1)} % 5) {{ {' '.join(cases)} }}"
        head = pick(
            [
                f"u32 i{k} = 0, n{k} = {self.value(1)} % 5; i{k} < n{k}; i{k}++",
                f"u32 i{k} = t; i{k} < n; i{k} += size",
            ]
        )
        body = self.block(depth - 1, "", ("break", "continue", f"goto after{k}"))
        return f"for ({head}) {{ {x} += in[i{k}]; {body} }} {x} ^= 5; after{k}:;"

    def collective(self, mask):
        forms = (
            f"__reduce_max_sync({mask}, {{}})",
            f"__match_any_sync({mask}, {{}} & 3)",
            f"total({mask}, {{}})",
        )
        return self.rng.choice([*forms, f"__shfl_sync({mask}, {{}}, __ffs({mask}) - 1)"]).format(
            self.value(1)
        )

    def kernel(self, name):
        parts = [_START.replace("NAME", name)]
        for _ in range(4):
            parts.append(self.statement(3, "m0"))
            if not self.exits and self.rng.random() < 0.5:
                parts.append(
                    f"tile[t] = a ^ c; __syncthreads(); b += tile[{self.value(1)} % size];"
                )
                parts.append(f"d += __syncthreads_count({self.test()});")
        return "\n".join([*parts, "*(uint4 *)out = {a, b, c, d + own[a & 3]};", "}"])


def source(seeds):
    return PRELUDE + "\n".join(_Writer(seed).kernel(f"random{seed}") for seed in seeds)


def results(ptx, seed, launch):
    rng = random.Random(seed)
    given = np.array([rng.getrandbits(32) for _ in range(WORDS)], np.uint32)
    out, sums = np.zeros(WORDS * 4, np.uint32), np.zeros(8, np.uint32)
    launch(
        ptx,
        f"random{seed}",
        GRID,
        BLOCKS[seed % len(BLOCKS)],
        given,
        out,
        sums,
        np.uint32(150),
        np.int32(-40),
    )
    return out, sums
