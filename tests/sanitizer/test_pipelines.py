"""Asynchronous copies and products, each with a fault and without."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hardware.sanitizer import marked_lines
from workshop import ROOT, toolkit

pytestmark = [pytest.mark.compiles, pytest.mark.xdist_group("pipelines")]
SOURCE = Path(__file__).with_name("pipelines.cu").read_text()
NAMES = dict(
    zip(
        ("90", "100"),
        (re.findall(r" X\((\w+)\)", line) for line in re.findall("#define CASES.*", SOURCE)),
        strict=True,
    )
)
WORDS = {
    "reads_before_the_phase_completes": "of the shared variable `tile` while the asynchronous write of thread (0, 0, 0)",
    "expects_too_many_bytes": "was told to expect 16 bytes more than have come",
    "overwrites_what_wgmma_reads": "while the asynchronous read of",
    "leaks_tensor_memory": "ends with 32 columns not freed",
    "reads_sums_too_early": "reads tensor memory while",
}


@pytest.mark.parametrize("arch", NAMES)
def test_each_fault_is_one_error_at_its_line_and_its_twin_is_clean(shop, arch):
    program = shop.program(SOURCE, [f"sm_{arch}a", f"compute_{arch}a"], "-lineinfo")
    healthy, faulty = (shop.execute(f"sm{arch}", program, bad) for bad in (0, 1))
    assert (healthy.report.cells[0].findings, healthy.report.cells[0].evidence) == ((), "emulated")
    assert healthy.stdout == "".join(f"{name}\tcudaSuccess\n" for name in NAMES[arch])
    findings = faulty.findings(f"sm{arch}", "launch")
    assert [each.subject for each in findings] == NAMES[arch], faulty.stderr
    for finding in findings:
        marked = marked_lines(finding.subject, SOURCE)
        named = {int(each) for each in re.findall(r"code\.cu:(\d+)", finding.message)}
        assert (finding.code in marked, named) == (True, set(marked.values())), finding.message
        assert WORDS.get(finding.subject, "") in finding.message


@pytest.mark.parametrize(
    ("instruction", "has", "lacks"),
    [
        ("wgmma.fence.sync.aligned;", "90a", "121a"),
        ("wgmma.fence.sync.aligned;", "90a", "90"),
        ("tcgen05.fence::before_thread_sync;", "100f", "121a"),
        ("{ .reg .b32 r; mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32 {r, r, r, r}, {r, r, r, r}, {r, r}, {r, r, r, r}; }", "121a", "100a"),
        ("barrier.cluster.arrive; barrier.cluster.wait;", "90", "89"),
    ],
)  # fmt: skip
def test_an_instruction_that_the_target_lacks_is_refused_as_ptxas_refuses_it(
    shop, instruction, has, lacks
):
    for arch in (has, lacks):
        ptx = shop.write(
            "k.ptx",
            f".version 8.8\n.target sm_{arch}\n.address_size 64\n.entry kernel(.param .u64 p) {{ .reg .b64 a; ld.param.u64 a, [p]; {instruction} st.global.u8 [a], 1; ret; }}",
        )
        ptxas = subprocess.run(
            [toolkit() / "bin/ptxas", f"-arch=sm_{arch}", ptx], cwd=shop.folder, capture_output=True
        )
        script = "import sys; from isa.driver import *; launch(open('k.ptx').read(), 1, 32, to_device(np.zeros(1)))"
        run = shop.execute(
            f"sm{arch.rstrip('af')}",
            sys.executable,
            "-c",
            script,
            env={"PYTHONPATH": f"{ROOT / 'harness'}:{ROOT / 'tests'}"},
        )
        codes = [each.code for each in run.report.cells[0].findings]
        assert (bool(ptxas.returncode), codes) == (
            (False, []) if arch == has else (True, ["unsupported-instruction"])
        ), run.stderr
