import subprocess
import sys

import pytest

from workshop import ROOT, toolkit

pytestmark = pytest.mark.compiles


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
