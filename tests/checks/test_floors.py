import struct

import pytest

from kernelgate.binary.elf import Elf
from kernelgate.binary.fatbin import read_containers
from workshop import KERNEL, MACHINE, TORCH, toolkit

pytestmark = pytest.mark.compiles

NEW_GLIBC = "#include <unistd.h>\nint f() { return gettid(); }"
OLD_GLIBC = "#include <unistd.h>\nint f() { return getpid(); }"


def floors(run):
    return {floor.name: (floor.needs, floor.claims) for floor in run.report.inventories[0].floors}


def test_glibc(shop):
    def audit(source, *options, tag=f"py3-none-manylinux_2_28_{MACHINE}"):
        wheel = shop.wheel({"tiny/_C.so": shop.cxx(source)}, tag=tag)
        return shop.kernelgate("audit", wheel, "--target=sm90", *options)

    run = audit(NEW_GLIBC, "--glibc=2.28")
    assert "gettid needs glibc 2.30" in run.only("sm90", "symbols", "glibc-too-new").message
    assert (run.code, floors(run)["glibc"]) == (1, ("2.30", "2.28"))
    over_its_tag = audit(NEW_GLIBC)
    assert over_its_tag.only("sm90", "symbols", "glibc-too-new", "warning").subject == "gettid"
    assert over_its_tag.code == 0
    audit(OLD_GLIBC, "--glibc=2.28").assert_clean()
    audit(NEW_GLIBC, "--glibc=2.30", tag=f"py3-none-linux_{MACHINE}").assert_clean()


@pytest.mark.parametrize(
    ("function", "code"), [("cuGreenCtxCreate", 1), ("cuTensorMapEncodeTiled", 0)]
)
def test_driver_function(shop, function, code):
    source = f'extern "C" int {function}(); int f() {{ return {function}(); }}'
    library = shop.cxx(source, f"-L{toolkit()}/lib/stubs", "-lcuda")
    run = shop.kernelgate("audit", library, "--driver=535", "--target=sm90")
    assert (run.code, floors(run)["driver"][0]) == (code, "550" if code else "525")
    messages = [f.message for f in run.findings("sm90", "symbols") if f.code == "driver-too-old"]
    assert messages == (
        ["cuGreenCtxCreate needs driver 550 or newer, and --driver is 535."] if code else []
    )


def test_cuda_runtime_sets_a_driver_floor(shop):
    run = shop.kernelgate("audit", shop.nvcc(), "--driver=570", "--target=sm90")
    assert run.only("sm90", "symbols", "driver-too-old").subject == "libcudart.so.13"


@pytest.mark.parametrize(
    ("python", "torch", "needs"),
    [
        ("PyType_GetName", "aoti_torch_get_dim", ("stable ABI 3.11", "stable ABI")),
        ("PyFrame_GetBack", "_ZN3c108demangleB5cxx11EPKc", ("one release", "one release")),
    ],
)
def test_python_and_torch_abi(shop, python, torch, needs):
    source = "".join(
        f'extern "C" void {name}(); auto use_{name} = {name};' for name in (python, torch)
    )
    wheel = shop.wheel(
        {"tiny/_C.so": shop.cxx(source, torch=True)}, ["torch>=2.10"], f"cp39-abi3-linux_{MACHINE}"
    )
    run = shop.kernelgate("audit", wheel, "--target=sm90")
    run.assert_clean()
    assert (floors(run)["Python"], floors(run)["torch"]) == (
        (needs[0], "cp39-abi3"),
        (needs[1], ">=2.10"),
    )


@pytest.mark.parametrize(
    ("picked", "passed_over"),
    [
        (f"tiny/lib_cuda{TORCH.cuda.replace('.', '')}.so", "tiny/lib_cuda118.so"),
        ("tiny/sm90/ops.so", "tiny/sm100/ops.so"),
    ],
)
def test_the_build_that_the_package_picks_sets_the_minimum(shop, picked, passed_over):
    def audit(*sources):
        files = dict(zip((picked, passed_over), map(shop.cxx, sources), strict=True))
        return shop.kernelgate("audit", shop.wheel(files), "--target=sm90", "--glibc=2.28")

    run = audit(NEW_GLIBC, OLD_GLIBC)
    assert run.only("sm90", "symbols", "glibc-too-new").library == picked
    assert floors(run)["glibc"][0] == "2.30"
    audit(OLD_GLIBC, NEW_GLIBC).assert_clean()


def test_a_cxxabi_version_counts_towards_libstdcxx(shop):
    """Sized deallocation came with GCC 5, whose GLIBCXX is 3.4.21."""
    run = shop.kernelgate("audit", shop.cxx("void f(int* p) { delete p; }"), "--target=sm90")
    assert floors(run)["libstdc++"][0] == "3.4.21"


def without_runtime(shop, *flags, images=("sm_90",)):
    """Device code alone, so that libcudart sets no minimum."""
    return shop.cxx("", shop.nvcc(KERNEL, images, "-c", *flags, name="k.o"))


def test_zstd_needs_driver_550(shop):
    def audit(mode):
        library = without_runtime(shop, f"--compress-mode={mode}", "-Xfatbin=-compress-all")
        run = shop.kernelgate("audit", library, "--driver=535", "--target=sm90")
        return [f.message for f in run.findings("sm90", "symbols") if f.code == "driver-too-old"]

    assert audit("size") == [
        "device code compressed with zstd needs driver 550 or newer, and --driver is 535."
    ]
    assert audit("speed") == []


@pytest.mark.parametrize(
    ("version", "needs", "statuses"),
    [
        ((8, 8), "575", ["fail", "pass", "pass"]),
        ((9, 4), "615", ["fail", "pass", "pass"]),
        ((11, 0), "newer than 620", ["fail", "fail", "error"]),
    ],
)
def test_the_driver_line_counts_the_ptx_that_a_target_gets(shop, version, needs, statuses):
    library = without_runtime(shop, "--compress-mode=none", images=["sm_90", "compute_90"])
    data = bytearray(library.read_bytes())
    (container,) = read_containers(Elf(library))
    at = container.offset + 16
    while data[at] != 1:
        at += sum(struct.unpack_from("<IQ", data, at + 4))
    struct.pack_into("<HH", data, at + 24, *version[::-1])
    library.write_bytes(data)
    runs = [
        shop.kernelgate("audit", library, "--target=121,90", f"--driver={n}")
        for n in (570, 620, 700)
    ]
    assert [run.row("images") for run in runs] == [[status, "pass"] for status in statuses]
    assert floors(runs[0])["driver"][0] == needs
    assert "driver" not in [floor.name for floor in runs[0].report.inventories[1].floors]


def test_a_driver_function_that_is_newer_than_the_tables(shop):
    source = 'extern "C" int cuFuture(); int f() { return cuFuture(); }'
    driver = shop.cxx('extern "C" int cuFuture() { return 0; }', name="libcuda.so.1")
    library = shop.cxx(source, f"-L{driver.parent}", "-l:libcuda.so.1")
    old, new = (
        shop.kernelgate("audit", library, f"--driver={n}", "--target=90") for n in (580, 700)
    )
    assert "a driver newer than 620" in old.only("sm90", "symbols", "driver-too-old").message
    assert (new.code, new.row("symbols")) == (3, ["error"])
