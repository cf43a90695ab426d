"""SM100's tensor memory: each kernel with a fault and without."""

import re

import pytest

from hardware.sanitizer import FOLDER, cases_of, marked_lines, twins

pytestmark = pytest.mark.compiles
WORDS = {
    "multiplies_before_a_store_is_waited_for": "no tcgen05.wait::st",
    "loads_before_its_own_store_is_waited_for": "no tcgen05.wait::st stands between them",
    "multiplies_with_no_barrier_after_the_loads": "no barrier or wait for an mbarrier",
    "releases_the_sums_before_the_load_is_waited_for": "no tcgen05.wait::ld",
    "frees_while_a_product_runs": "no wait for the mbarrier of a tcgen05.commit",
    "pipelines_two_warps_without_the_first_fence": "tcgen05.fence",
    "cluster_multiplies_while_the_peer_loads": "writes its peer block's tensor memory",
    "adds_to_fresh_columns": "has enable-input-d set",
    "multiplies_an_unwritten_a_in_columns": "an A in tensor memory that nothing has written",
    "keeps_a_padding_row_of_a": "at offset 3,136 of the shared variable `a`",
    "leaves_the_scales_of_b_out_of_a_quarter": "scale factors in tensor memory",
    "multiplies_with_unwritten_metadata": "sparsity metadata in tensor memory",
    "allocates_past_512_columns": "its own block holds 512",
    "names_the_lanes_of_another_warp": "warp 0 may reach only lanes 0 to 31",
    "cluster_allocates_without_its_peer": "its peer block to take part in tcgen05.alloc",
}


def test_each_fault_is_one_error_at_its_line_and_its_twin_is_clean(shop):
    source = twins((FOLDER / "tensor_memory.cu").read_text())
    names = list(cases_of(source))
    program = shop.program(source, ["sm_100a", "compute_100a"], "-lineinfo", "-w")
    healthy, faulty = (shop.execute("sm100", program, bad) for bad in (0, 1))
    assert (healthy.report.cells[0].findings, healthy.report.cells[0].evidence) == ((), "emulated")
    assert healthy.stdout == "".join(f"{name}\tcudaSuccess\n" for name in names)
    findings = faulty.findings("sm100", "launch")
    assert [each.subject for each in findings] == names, faulty.stderr
    for finding in findings:
        marked = marked_lines(finding.subject, source)
        named = {int(each) for each in re.findall(r"code\.cu:(\d+)", finding.message)}
        assert (finding.code in marked, named) == (True, set(marked.values())), finding.message
        assert WORDS.get(finding.subject, "") in finding.message


def test_each_fault_in_gluon_is_found_and_its_twin_is_clean(shop):
    source = (FOLDER / "gluon_tensor_memory.py").read_text()
    healthy, faulty = (shop.python("sm100", source, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert (healthy.report.cells[0].findings, healthy.report.cells[0].evidence) == ((), "emulated")
    assert [(each.subject, each.code) for each in faulty.findings("sm100", "launch")] == [
        ("loads_before_the_wait", "data-race"),
        ("adds_to_fresh_columns", "uninitialised-read"),
        ("stores_over_the_a_of_a_running_product", "data-race"),
        ("frees_while_a_product_runs", "data-race"),
        ("loads_before_a_copy_ends", "data-race"),
        ("multiplies_an_unwritten_a", "uninitialised-read"),
        ("multiplies_with_unwritten_scales", "uninitialised-read"),
    ], faulty.stderr
