"""Asynchronous instructions, clusters, groups and sparse products: each kernel with a fault and without."""

import re

import pytest

from hardware.sanitizer import (
    FOLDER,
    ON_SM90,
    cases_of,
    marked_lines,
    pipelines,
    twins,
    with_another_error,
)

pytestmark = pytest.mark.compiles
WORDS = {
    "reads_before_the_phase_completes": "of the shared variable `tile` while the asynchronous write of thread (0, 0, 0)",
    "expects_too_many_bytes": "was told to expect 16 bytes more than have come",
    "overwrites_what_wgmma_reads": "while the asynchronous read of",
    "names_one_place_twice": "the sparsity metadata 0x5, for which PTX leaves the sums undefined",
    "leaks_tensor_memory": "ends with 32 columns not freed",
    "reads_sums_too_early": "reads tensor memory while",
    "cluster_reads_too_early": "of the shared variable `tile`",
    "cluster_reads_a_block_that_has_exited": "block 1 of its cluster, which may have exited",
    "cluster_exits_while_it_is_read": "block 1 of its cluster, which may have exited",
    "cluster_overruns_the_other_block": "4 bytes of shared memory",
}

# What a GPU makes of these depends on its timing, or on what its shared memory held before.
UP_TO_CHANCE = {
    "expects_one_of_two_tiles",
    "forgets_to_initialise_an_mbarrier",
    "cluster_reads_a_block_that_has_exited",
}


@pytest.mark.parametrize(
    ("arch", "source"),
    [
        ("90", ON_SM90["pipelines"]),
        ("100", pipelines("100")),
        ("90", ON_SM90["groups"]),
        ("90", twins((FOLDER / "sparse.cu").read_text())),
    ],
    ids=["sm90 pipelines", "sm100 pipelines", "groups", "sparse products"],
)
def test_each_fault_is_one_error_at_its_line_and_its_twin_is_clean(shop, arch, source):
    names = list(cases_of(source))
    program = shop.program(source, [f"sm_{arch}a", f"compute_{arch}a"], "-lineinfo")
    healthy, faulty = (shop.execute(f"sm{arch}", program, bad) for bad in (0, 1))
    assert (healthy.report.cells[0].findings, healthy.report.cells[0].evidence) == ((), "emulated")
    assert healthy.stdout == "".join(f"{name}\tcudaSuccess\n" for name in names)
    findings = faulty.findings(f"sm{arch}", "launch")
    assert [each.subject for each in findings] == names, faulty.stderr
    for finding in findings:
        marked = marked_lines(finding.subject, source)
        named = {int(each) for each in re.findall(r"code\.cu:(\d+)", finding.message)}
        assert (finding.code in marked, named) == (True, set(marked.values())), finding.message
        assert WORDS.get(finding.subject, "") in finding.message
    if source in ON_SM90.values():
        assert with_another_error(faulty.stdout) == UP_TO_CHANCE.intersection(names)
