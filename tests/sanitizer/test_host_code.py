"""Faults of host code: with the device's memory, with pinned memory, in graphs and across devices."""

import re
import signal
import sys

import pytest

from hardware.sanitizer import FOLDER, cases_of, host_program, marked_lines

pytestmark = pytest.mark.compiles
WORDS = {
    "reads_device_memory": "The host reads device memory (in reads_device_memory at ",
    "writes_to_a_pools_memory": "The host writes device memory",
    "reads_a_copy_too_early": "that cudaMemcpyAsync (in reads_a_copy_too_early at ",
    "reuses_a_staging_buffer": ") reads, with no wait for that asynchronous copy",
    "launches_on_the_default_stream_in_a_capture": "that the captured add(int*, int const*) (in ",
    "captures_nothing": "goes to the default stream while another stream is being captured",
}
# Each case's error, the code of its finding, and some of that finding's words.
ILLEGAL, INVALID = "cudaErrorIllegalAddress", "cudaErrorInvalidResourceHandle"
NO_PEER = "writes memory of device 0 from device 1, which has no peer access to it"
ON_TWO_DEVICES = {
    "uses_another_devices_pointer": (ILLEGAL, "illegal-address", NO_PEER),
    "has_disabled_peer_access": (ILLEGAL, "illegal-address", NO_PEER),
    "uses_another_devices_pool": (ILLEGAL, "illegal-address", "to which its pool gives no access"),
    "uses_another_devices_mapping": (ILLEGAL, "illegal-address", "has given device 1 no access"),
    "writes_a_read_only_mapping": (ILLEGAL, "illegal-address", "device 0 only read access"),
    "shares_what_all_devices_reach": (ILLEGAL, "illegal-address", NO_PEER),
    "multiplies_another_devices_matrix": ("cudaErrorIllegalAddress", "illegal-address", NO_PEER),
    "launches_on_another_devices_stream": (INVALID, "launch-limit", "a stream of device 0, while"),
    "launches_another_devices_function": ("cudaSuccess", "launch-limit", "loaded on device 1"),
    "records_another_devices_event": (INVALID, "launch-limit", "an event of device 1 on a stream"),
    "times_events_of_two_devices": (INVALID, "launch-limit", "device 0 and one of device 1"),
    "opts_in_on_one_device": ("cudaErrorInvalidValue", "shared-memory", "100,000 bytes"),
}
LIBRARY = """
__global__ void twice_kernel(float* out, const float* in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
extern "C" void twice(float* out, float* in, cudaStream_t s) { twice_kernel<<<1, 32, 0, s>>>(out, in); }
extern "C" int first(const float* values) { return values[0]; }
"""


def on_two_devices(shop, *command, env=None):
    return shop.kernelgate("exec", "--target=sm90", "--devices=2", "--", *command, env=env)


def lines_in(finding, file):
    return {int(each) for each in re.findall(rf"{file}:(\d+)", finding.message)}


@pytest.mark.parametrize("target", ["sm90", "sm121"])
def test_each_fault_is_one_error_at_its_lines_and_its_twin_is_clean(shop, target):
    source = host_program("host_code.cu")
    program = shop.program(source, ["compute_90"], "-lineinfo", "-g")
    codes = cases_of(source)
    healthy, faulty = (shop.execute(target, program, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert healthy.stdout == "".join(f"{name}\tcudaSuccess\n" for name in codes)
    assert faulty.stdout == healthy.stdout
    found = {each.line: each for each in faulty.findings(target, "launch")}
    marks = {name: marked_lines(name, source) for name in codes}
    assert sorted(found) == [marks[name][code] for name, code in codes.items()], faulty.stderr
    for name, code in codes.items():
        finding = found[marks[name][code]]
        assert (finding.code, lines_in(finding, "code.cu")) == (code, set(marks[name].values()))
        assert WORDS.get(name, "") in finding.message


def test_another_devices_memory_stream_event_and_opt_in_get_cudas_errors(shop):
    program = shop.program(host_program("devices.cu"), ["compute_90"], "-lineinfo", "-lcublas")
    healthy, faulty = (on_two_devices(shop, program, bad) for bad in (0, 1))
    healthy.assert_clean()
    assert healthy.stdout == "".join(f"{name}\tcudaSuccess\n" for name in ON_TWO_DEVICES)
    errors = dict(line.split("\t") for line in faulty.stdout.splitlines())
    assert errors == {name: error for name, (error, _, _) in ON_TWO_DEVICES.items()}
    findings = faulty.findings("sm90", "launch")
    for finding, (_, code, words) in zip(findings, ON_TWO_DEVICES.values(), strict=True):
        assert (finding.code, words in finding.message) == (code, True), finding.message


def test_under_torch_each_fault_fails_its_test_at_its_lines_and_its_twin_passes(shop):
    source = (FOLDER / "host_in_torch.py").read_text()
    env = {"LIBRARY": shop.nvcc(LIBRARY, ["compute_90"], "-lineinfo")}
    file = shop.write("test_it.py", source)
    run = on_two_devices(shop, sys.executable, "-m", "pytest", "-v", file, env=env)
    marks, name = {}, ""
    for number, line in enumerate(source.splitlines(), 1):
        name = line[4:].partition("(")[0] if line.startswith("def test_") else name
        if "  # " in line:
            marks.setdefault(name, {})[line.rpartition("  # ")[2]] = number
    passed = re.findall(r"::(\w+)\[(\w+)\] PASSED", run.stdout)
    assert passed == [(name, "healthy") for name in marks], run.stdout
    found = {}
    for finding in run.findings("sm90", "launch"):
        (test,) = finding.tests
        found.setdefault(test, []).append((finding.code, lines_in(finding, "test_it.py")))
    assert found == {
        f"test_it.py::{name}[faulty]": [(*(lines.keys() - {"other"}), set(lines.values()))]
        for name, lines in marks.items()
    }
    assert "The host reads device memory (in first, " in run.stdout


def test_a_segmentation_fault_of_the_programs_own_reaches_its_handler_and_ends_it(shop):
    script = """
        import ctypes, faulthandler, subprocess
        driver, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert not driver.cuInit(0)
        assert not driver.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0)
        assert not driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(64))
        faulthandler.enable()
        subprocess.run(["true"])
        print(ctypes.string_at(memory, 1), flush=True)
        assert not driver.cuMemFree_v2(memory)
        ctypes.string_at(memory, 1)
    """
    run = shop.python("sm90", script)
    found = {each.code: each for each in run.report.cells[0].findings}
    assert (found["illegal-address"].line, run.stdout.startswith("b'")) == (8, True)
    assert found["command-failed"].subject == f"signal {signal.SIGSEGV:d}"
    assert re.search(
        r'Fatal Python error: Segmentation fault.*script.py", line 10', run.stderr, re.S
    )
