"""Deletes one barrier, fence or wait at a time from other people's kernels. `-s` shows the survivors.

Each suite's launches are recorded on each target. A seeded sample of the instructions that they
execute is deleted, and the launch runs again with every check on. `redundancy.py` says which of
those instructions were not needed.

The mutants that survive are missing proxy fences and an exit during a last bulk store, which CUTLASS
or Triton rely on; `griddepcontrol.wait`s that guard nothing in their program; last barriers, which
the warps' exit opens too; and an exit before a peer's last arrival.
"""

import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from mutants import sample
from workloads import SOURCES, Workload

pytestmark = pytest.mark.real
TARGETS = ("sm90", "sm100", "sm121")
LEAST_MUTANTS, LEAST_SHARE = 300, 0.95


def without_repeats(workloads):
    """Yields each workload's launches, but for those whose PTX an earlier target has run too."""
    seen = set()
    for workload in workloads:
        launches = workload.recorded()
        assert launches, workload
        yield [each for each in launches if each.ptx not in seen]
        seen.update(each.ptx for each in launches)


def judged_in_full(workload, mutant):
    """A wait for the kernel before can only be missed where that kernel runs too."""
    if mutant.mnemonic != "griddepcontrol.wait":
        return mutant
    return replace(mutant, is_found=workload.races_with(mutant.ptx))


def test_nearly_every_mutant_that_is_not_redundant_is_found(shop, downloads):
    workloads = [Workload(shop, downloads, suite, each) for suite in SOURCES for each in TARGETS]
    launches, mutants = list(without_repeats(workloads)), []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for workload, drawn in zip(workloads, pool.map(sample, launches), strict=True):
            own = [judged_in_full(workload, each) for each in drawn]
            print(f"\n{workload.suite} on {workload.target}: {Counter(m.outcome for m in own)}")
            for each in own:
                if each.outcome == "missed":
                    print(f"    missed: {each.mnemonic} in {each.kernel}, at {each.place}")
            mutants += own
    counts = Counter(each.outcome for each in mutants)
    print(f"\nin all: {counts}")
    assert len(mutants) >= LEAST_MUTANTS
    # A redundant mutant that is found is a false alarm, or else shows the proof to be unsound.
    assert [each.place for each in mutants if each.is_found and each.is_redundant] == []
    assert counts["found"] >= LEAST_SHARE * (counts["found"] + counts["missed"])
