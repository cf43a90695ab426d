"""The virtual sm90 against what a real one answered."""

import tomllib

import pytest

from kernelgate.cuda.targets import Target
from kernelgate.cuda.versions import parse
from workshop import ROOT, TORCH

pytestmark = pytest.mark.compiles
HARDWARE = ROOT / "tests/hardware"


@pytest.fixture(scope="module")
def probe(module_shop):
    return module_shop.program((HARDWARE / "launches.cu").read_text())


@pytest.mark.parametrize(("table", "arguments"), [("launches", []), ("corners", ["corners"])])
def test_every_row_gets_the_real_answer(shop, probe, table, arguments):
    run = shop.execute("sm90", probe, *arguments)
    assert run.stdout.splitlines() == (HARDWARE / f"sm90/{table}.tsv").read_text().splitlines()
    hollow = [f.subject for f in run.findings("sm90", "launch") if f.code == "hollow-kernel"]
    assert hollow == ["asserts" if arguments else "traps"]


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("captures", {"capture-broken", "bad-copy", "launch-limit"}),
        ("misuse", {"capture-broken", "bad-copy", "launch-limit", "cuda-after-fork"}),
    ],
)
def test_every_misuse_gets_the_real_answer(shop, name, codes):
    program = shop.program((HARDWARE / f"{name}.cu").read_text(), ["sm_90", "compute_90"], "-ldl")
    run = shop.execute("sm90", program)
    assert run.stdout.splitlines() == (HARDWARE / f"sm90/{name}.tsv").read_text().splitlines()
    assert {finding.code for finding in run.findings("sm90", "launch")} == codes


def test_graphs_pools_pitches_occupancy_and_batches_get_the_real_answers(shop):
    source = (HARDWARE / "engines.cu").read_text()
    run = shop.execute("sm90", shop.program(source, ["sm_90", "compute_90"], "-lcublas"))
    assert run.stdout.splitlines() == (HARDWARE / "sm90/engines.tsv").read_text().splitlines()
    codes = {finding.code for finding in run.findings("sm90", "launch")}
    assert codes == {"bad-copy", "capture-broken", "launch-limit", "shared-memory"}


def test_ptx_is_judged_as_its_cubin_is_but_for_registers(shop):
    program = shop.program((HARDWARE / "launches.cu").read_text(), ["compute_90"])
    rows = (HARDWARE / "sm90/launches.tsv").read_text().splitlines()
    run = shop.execute("sm100", program)
    differing = set(rows) - set(run.stdout.splitlines())
    assert differing == {"254 registers a thread, block 257\tcudaErrorLaunchOutOfResources"}
    assert {launch["image"] for launch in run.launches} == {"compute_90"}


def test_attributes_and_properties(shop):
    rows = [
        line.split("\t") for line in (HARDWARE / "sm90/attributes.tsv").read_text().splitlines()
    ]
    fields = {
        "sharedMemPerBlock": 8,
        "maxGridSize[2]": 7,
        "minor": 76,
        "major": 75,
        "multiProcessorCount": 16,
        "l2CacheSize": 38,
        "maxThreadsPerMultiProcessor": 39,
        "sharedMemPerMultiprocessor": 81,
        "sharedMemPerBlockOptin": 97,
        "reservedSharedMemPerBlock": 111,
        "gpuDirectRDMAWritesOrdering": 118,
        "clusterLaunch": 120,
    }
    asks = "".join(
        f'cudaDeviceGetAttribute(&v, {name}, 0); printf("%d ", v);' for name, *_ in rows[1:]
    )
    reads = "".join(f'printf("%ld ", (long)p.{field});' for field in fields)
    program = shop.program(
        "#include <cstdio>\nint main() { int v; struct { cudaDeviceProp p; long end = 7; } s;"
        f"auto& p = s.p; cudaGetDeviceProperties(&p, 0); {asks} {reads} return s.end != 7; }}"
    )
    values = {int(key): value for _, key, value in rows[1:]}
    run = shop.execute("sm90", program)
    assert run.stdout.split() == [*values.values(), *(values[key] for key in fields.values())]
    assert run.only("sm90", "launch", "nothing-launched", "warning")


def test_resident_blocks_agree_with_the_toolkits_calculator(shop):
    """This holds for every GPU, including those of which there is no recording."""
    table = tomllib.loads((ROOT / "harness/kernelgate/data/gpus.toml").read_text())
    # The calculator takes a GPU that is newer than itself for the first of its generation.
    known = (name for name, row in table.items() if parse(row["cuda"]) <= parse(TORCH.cuda))
    names = [name.removeprefix("sm") for name in known]
    assert {"75", "90", "100", "121"} <= set(names)
    asks = "".join(
        f'p.computeMajor = {int(n) // 10}; p.computeMinor = {int(n) % 10}; cudaOccMaxBlocksPerMultiprocessor(&v, &p); printf("%d ", v);'
        for n in names
    )
    program = shop.program(
        f"#include <cstdio>\n#include <cuda_occupancy.h>\nint main() {{ cudaOccDeviceProp p; int v; {asks} }}"
    )
    blocks = [str(Target(int(name)).chip.blocks) for name in names]
    assert shop.execute("sm90", program).stdout.split() == blocks
