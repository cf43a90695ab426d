"""Seeded kernels in which two warps or two blocks access memory in every pattern of addresses.

The sanitizer has quicker ways for some patterns. Each must give the verdict of a plain comparison
of the elements that the two sides access.
"""

import itertools
import random
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.compiles
KERNELS = 90
# Each pattern's index as CUDA and as Python, and the lanes that take part. `one` is a parameter, so
# that the compiler does not know those addresses.
PATTERNS = {
    "lane": (lambda lane: lane, 32),
    "lane * one": (lambda lane: lane, 32),
    "lane + 3": (lambda lane: lane + 3, 32),
    "lane * 2": (lambda lane: lane * 2, 32),
    "lane ^ one": (lambda lane: lane ^ 1, 32),
    "lane + 0": (lambda lane: lane, 5),
    "lane % 16 + lane / 16 * 40 * one": (lambda lane: lane % 16 + lane // 16 * 40, 32),
}
# A store to one address would race with itself.
FOR_LOADS = PATTERNS | {"7": (lambda lane: 7, 32), "lane % 16": (lambda lane: lane % 16, 32)}
STATEMENTS = {
    "load": "sum += at[{index}];",
    "store": "at[{index}] = {value} + lane + 50 * side;",
    "atomic": "atomicAdd(at + ({index}), 1);",
}
# The first round is in memory of each side's own, and lets the sanitizer meet each instruction.
KERNEL = """
__global__ void {name}(int* global, int* sums, int one) {{
  __shared__ int shared[768];
  for (int each = threadIdx.x; each < 768; each += blockDim.x) shared[each] = 0;
  int lane = threadIdx.x % 32, side = blockIdx.x + threadIdx.x / 32, sum = 0;
#pragma unroll 1
  for (int round = 0; round <= one; round++) {{
    __syncthreads();
    int* at = {space} + (round ? 0 : 256 + 256 * side);
    {body}
  }}
  sums[32 * side + lane] = sum;
}}
"""
MAIN = """
int main() {{
  int *global, *sums;
  cudaMalloc(&global, 4096), cudaMalloc(&sums, 256);
  {launches}
  return cudaDeviceSynchronize();
}}
"""


class Step(NamedTuple):
    side: int
    # The number of barriers before the step.
    phase: int
    kind: str
    start: int
    pattern: str

    @property
    def elements(self):
        index, lanes = FOR_LOADS[self.pattern]
        return {self.start + index(lane) for lane in range(lanes)}

    def races_with(self, other):
        commutes = self.kind == other.kind != "store"
        is_concurrent = self.side != other.side and self.phase == other.phase
        return is_concurrent and not commutes and bool(self.elements & other.elements)

    def source(self, number):
        index = f"{self.start} + ({self.pattern})"
        statement = STATEMENTS[self.kind].format(index=index, value=1000 * (number + 1))
        return f"if (side == {self.side} && lane < {FOR_LOADS[self.pattern][1]}) {statement}"


def draw_steps(draw, space):
    steps, phase = [], 0
    # A side with atomics has nothing else, since only the last write to an element is remembered.
    kinds = [draw.choice([["atomic"], *[["load", "load", "store"]] * 3]) for _ in range(2)]
    for side in draw.sample([0, 0, 1, 1], 4):
        kind = draw.choice(kinds[side])
        patterns = ["lane"] * 5 + list(FOR_LOADS if kind == "load" else PATTERNS)
        steps.append(Step(side, phase, kind, draw.choice([0, 32, 64]), draw.choice(patterns)))
        phase += space == "shared" and draw.random() < 0.15
    return steps


def body_of(steps):
    lines = []
    for number, (step, after) in enumerate(zip(steps, [*steps[1:], steps[-1]], strict=True)):
        lines += step.source(number), "__syncthreads();" * (after.phase - step.phase)
    return " __syncwarp();\n    ".join(lines)


@pytest.mark.parametrize(("space", "shape"), [("shared", "1, 64"), ("global", "2, 32")])
def test_a_race_is_found_where_the_elements_overlap_and_nowhere_else(shop, space, shape):
    draw = random.Random(space)
    kernels = {f"kernel_{number}": draw_steps(draw, space) for number in range(KERNELS)}
    sources = [
        KERNEL.format(name=name, space=space, body=body_of(steps))
        for name, steps in kernels.items()
    ]
    launches = "\n  ".join(
        f"cudaMemset(global, 0, 4096), {name}<<<{shape}>>>(global, sums, 1);" for name in kernels
    )
    program = shop.program("".join(sources) + MAIN.format(launches=launches), ["compute_90"])
    racing = {
        name
        for name, steps in kernels.items()
        if any(one.races_with(other) for one, other in itertools.combinations(steps, 2))
    }
    assert KERNELS / 4 < len(racing) < KERNELS * 3 / 4
    cell = shop.execute("sm90", program).report.cells[0]
    found = {(each.subject, each.code) for each in cell.findings}
    wrong = found ^ {(name, "data-race") for name in racing}
    assert ([(each, kernels[each[0]]) for each in wrong], cell.evidence) == ([], "emulated")
