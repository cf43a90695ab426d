"""Faults in graphs, pools and pitched memory, each beside its healthy twin."""

from collections import Counter
from pathlib import Path

import pytest

pytestmark = pytest.mark.compiles
BETWEEN_NODES = "in another node of the graph, with no path of edges between them"
FAULTS = {
    "missing_edge": ("data-race", BETWEEN_NODES),
    "missing_edge_to_a_child": ("data-race", f"a memset writes {BETWEEN_NODES}"),
    "captured_fork_too_early": ("data-race", BETWEEN_NODES),
    "free_node_does_not_wait": ("data-race", f"a free writes {BETWEEN_NODES}"),
    "graph_memory_is_unwritten": ("uninitialised-read", "nothing has written"),
    "after_a_free_node": ("illegal-address", "freed"),
    "update_past_the_limit": ("shared-memory", "sm121 allows 101,376"),
    "update_to_an_overrun": ("illegal-address", "past its end"),
    "cudaGraphLaunch": ("illegal-address", "runs a node that reads"),
    "after_a_free_to_a_pool": ("illegal-address", "freed"),
    "row_past_the_last": ("illegal-address", "past its end"),
    "width_in_place_of_the_pitch": ("uninitialised-read", "nothing has written"),
    "cublasSgemmBatched": ("illegal-address", "writes 64 bytes at offset 196"),
}


@pytest.fixture(scope="module")
def program(module_shop):
    source = Path(__file__).with_name("engine_faults.cu").read_text()
    return module_shop.program(source, ["compute_90"], "-lcublas", "-lineinfo")


def test_the_healthy_twins_pass_and_each_launch_of_a_node_is_logged(shop, program):
    run = shop.execute("sm121", program)
    run.assert_clean()
    logged = Counter(
        (launch["kernel"].partition("(")[0], launch["shared_memory"])
        for launch in run.launches
        if launch["ran"]
    )
    assert logged["missing_edge_to_a_child", 0] == 4
    assert (logged["update_past_the_limit", 0], logged["update_past_the_limit", 101376]) == (0, 2)


def test_each_fault_is_found(shop, program):
    found = shop.execute("sm121", program, "faulty").findings("sm121", "launch")
    codes = sorted((finding.subject, finding.code) for finding in found)
    assert codes == sorted((name, code) for name, (code, _) in FAULTS.items())
    for finding in found:
        assert FAULTS[finding.subject][1] in finding.message


def test_torchs_async_allocator_has_true_figures_and_replays_its_graphs(shop):
    script = """
        import torch

        x = torch.ones(1000, device="cuda")
        print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved() >> 20)
        del x
        torch.cuda.empty_cache()
        print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
        x = torch.ones(1000, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = (x * 2 + 1).clone()
        for value in (3, 4):
            x.fill_(value)
            graph.replay()
            print(y.sum().item())
    """
    run = shop.python("sm90", script, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert run.stdout.split() == ["4000", "32", "0", "0", "7000.0", "9000.0"], run.stderr
    assert not run.findings("sm90", "launch", "error")
