"""Draws the cases of the runtime and the driver from the steps of `runtime_steps.py`."""

import re
import tomllib
from pathlib import Path

from host import runtime_steps as steps

EXPORTS = Path(__file__).parents[2] / "harness/kernelgate/virtual/native/exports.toml"
VERSIONS = (3020, 10000, 11030, 11080, 12000, 12020, 12030, 12050, 12080, 13000)
STEPS_IN_A_CASE = 36


def lines(*topics):
    return [line for topic in topics for line in topic.strip().splitlines()]


def entry_points(choices):
    """Returns steps that look up the driver's modelled functions, also by names with a suffix."""
    table = tomllib.loads(EXPORTS.read_text())
    names = re.findall(r"\bcu[A-Z]\w+", str([table["modelled"], table["accepted"]]))
    for _ in range(STEPS_IN_A_CASE):
        name, version = choices.choice(names), choices.choice(VERSIONS)
        name = re.sub(r"_v\d$", "", name) if choices.random() < 0.9 else name
        yield choices.choice(
            (
                f"cuGetProcAddress_v2 '{name} >own {version} {{0|0|0|1|2|9}} ?i",
                f"cuGetProcAddress '{name} >own {version} 0",
                f"cudaGetDriverEntryPointByVersion '{name} >own {version} {{0|0|2}} ?i",
            )
        )


def expand(step, thread, choices):
    while found := re.search(r"\{([^{}]*)\}", step):
        step = step[: found.start()] + choices.choice(found[1].split("|")) + step[found.end() :]
    step = step.replace("#", choices.choice("01")).replace("@", str(thread))
    step = re.sub("%", lambda _: choices.choice("01"), step)
    # Braces are taken by the choices, so PTX has `<` and `>` for them.
    step = re.sub(r"\(\)<(\S*)>", r"(){\1}", step)
    return [f"{thread} {call}" for call in step.split("; ")]


ON_RESOURCES = steps.STREAMS, steps.MEMORY, steps.MAPPINGS, steps.POOLS, steps.FUNCTIONS
EVERYTHING = lines(*ON_RESOURCES, steps.DEVICES, steps.MODULES, steps.GRAPHS, steps.LIMITS)
START = lines(steps.SETUP, "cudaGraphCreate >graph0 0")
# Each kind of case has its first steps, the steps to draw from, and the threads to draw from.
KINDS = (
    ([], lines(steps.CONTEXTS, steps.CONTEXTS, steps.DEVICES), "0001"),
    (["cuInit 0"], lines(steps.CONTEXTS), "0001"),
    ([], lines(steps.NVML), "0"),
    (START, lines(steps.DEVICES, steps.LIMITS, steps.LIMITS, steps.LIMITS), "0"),
    *((START, lines(topic), "000000001") for topic in (*ON_RESOURCES, steps.MEMORY)),
    (START, lines(steps.FUNCTIONS), "0"),
    (START, lines(steps.MAPPINGS, steps.ACCESSES), "0"),
    (START, lines(steps.CAPTURES), "0000001"),
    (START, lines(steps.GRAPHS), "0"),
    (START, lines(steps.MODULES), "00001"),
    ([*START, steps.FAULT], EVERYTHING, "0001"),
)
# One more kind looks up entry points, and two more use a new thread for each step.
KIND_COUNT = len(KINDS) + 3


def from_new_threads(choices):
    """Returns a case that shows which calls need a context, and which make one current."""
    calls = [call for step in START for call in expand(step, "0", choices)]
    made = "cudaMalloc >mem# 4096; cudaMallocHost >pinned# 4096; cudaMemPoolCreate >pool# [iiii 1 0 1 0 ]"
    for slot in "01":
        calls += expand(made.replace("#", slot), "0", choices)
    for thread in range(1, STEPS_IN_A_CASE):
        first, *rest = expand(choices.choice(EVERYTHING), thread, choices)
        calls += [first, f"{thread} cuCtxGetDevice ?i", *rest]
    return calls


def one_case(at, choices):
    kind = at % KIND_COUNT
    if kind == len(KINDS):
        return [call for step in entry_points(choices) for call in expand(step, "0", choices)]
    if kind > len(KINDS):
        return from_new_threads(choices)
    first, pool, threads = KINDS[kind]
    pool = pool + lines(steps.ERRORS) * ("nvml" not in pool[0])
    calls = [call for step in first for call in expand(step, "0", choices)]
    for _ in range(STEPS_IN_A_CASE):
        calls += expand(choices.choice(pool), choices.choice(threads), choices)
    return calls


def cases(choices, count):
    return [one_case(at, choices) for at in range(count)]
