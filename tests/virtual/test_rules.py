"""The launch rules and the device server, on kernels that are described and never compiled."""

import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.binary.launch_bounds import Bounds
from kernelgate.cuda.attributes import Attribute
from kernelgate.cuda.device import Device
from kernelgate.cuda.targets import Image, Target
from kernelgate.virtual.guest.protocol import messages, wire
from kernelgate.virtual.guest.protocol.messages import Extent, KernelState, Shape, Site
from kernelgate.virtual.host.device_server import DeviceServer
from kernelgate.virtual.host.jit import Emulation, Jit
from kernelgate.virtual.host.modules import Function
from kernelgate.virtual.host.rules import Error, FuncAttribute, LaunchConfig, LoadedKernel
from kernelgate.virtual.host.settings import read_settings

ONE = (1, 1, 1)
PTX = b""".version 8.0
.target sm_90
.address_size 64
.visible .entry fill(.param .u64 p) { .reg .b64 %r; ld.param.u64 %r, [p]; st.global.u64 [%r], %r; ret; }
"""


def kernel(arch=90, registers=32, bounds=None, **settings):
    function = Function(
        "k", "lib.so", Image(arch), (Image(arch),), False, registers, bounds or Bounds()
    )
    return LoadedKernel(Target(arch), function, **settings)


def launch(grid=ONE, block=(32, 1, 1), shared=0, **more):
    return LaunchConfig(grid, block, shared, **more)


@pytest.mark.parametrize(
    ("subject", "largest", "too_much", "error"),
    [
        (kernel(), launch(block=(1024, 1, 1)), launch(block=(1025, 1, 1)), Error.InvalidValue),
        (kernel(), launch(block=(32, 32, 1)), launch(block=(32, 33, 1)), Error.InvalidValue),
        (kernel(), launch(block=(1, 1, 64)), launch(block=(1, 1, 65)), Error.InvalidValue),
        (kernel(), launch((1, 65535, 1)), launch((1, 65536, 1)), Error.InvalidValue),
        (kernel(), launch(runtime=12), launch((0, 1, 1), runtime=12), Error.InvalidConfiguration),
        (kernel(), launch(shared=49152), launch(shared=49153), Error.InvalidValue),
        (kernel(bounds=Bounds(shared_memory=1024)), launch(shared=48128), launch(shared=48129), Error.InvalidValue),
        (kernel(opted_in=100_000), launch(shared=100_000), launch(shared=100_001), Error.InvalidValue),
        (kernel(bounds=Bounds(max_threads=128)), launch(block=(128, 1, 1)), launch(block=(129, 1, 1)), Error.InvalidValue),
        (kernel(registers=254), launch(block=(256, 1, 1)), launch(block=(257, 1, 1)), Error.LaunchOutOfResources),
        (kernel(), launch((8, 1, 1), cluster=(8, 1, 1)), launch((16, 1, 1), cluster=(16, 1, 1)), Error.InvalidClusterSize),
        (kernel(large_clusters=True), launch((16, 1, 1), cluster=(16, 1, 1)), launch((17, 1, 1), cluster=(17, 1, 1)), Error.InvalidClusterSize),
        (kernel(), launch((4, 1, 1), cluster=(2, 1, 1)), launch((3, 1, 1), cluster=(2, 1, 1)), Error.InvalidClusterSize),
        (kernel(80), launch(cluster=ONE), launch((2, 1, 1), cluster=(2, 1, 1)), Error.InvalidClusterSize),
        (kernel(), launch((132 * 32, 1, 1), cooperative=True), launch((132 * 32 + 1, 1, 1), cooperative=True), Error.CooperativeLaunchTooLarge),
    ],
)  # fmt: skip
def test_each_limit_admits_its_edge_and_refuses_one_more(subject, largest, too_much, error):
    assert subject.refuse_launch(largest) is None
    assert subject.refuse_launch(too_much).error == error


@pytest.mark.parametrize(
    ("arch", "most"), [(75, 65536), (90, 232448), (100, 232448), (121, 101376)]
)
def test_the_opt_in_ends_at_the_chips_shared_memory(arch, most):
    assert kernel(arch).refuse_setting(FuncAttribute.MaxDynamicSharedMemorySize, most) is None
    refusal = kernel(arch).refuse_setting(FuncAttribute.MaxDynamicSharedMemorySize, most + 1)
    assert (refusal.code, f"allows {most:,}" in refusal.reason) == ("shared-memory", True)


class Process:
    """Sends what the C library would send."""

    def __init__(self, arch):
        self.log = io.StringIO()
        self.server = DeviceServer(
            Device(Target(arch)),
            self.log,
            Jit(Emulation(False), Path(), read_settings({})),
            lambda _: "",
        )
        module = self.server.handle(messages.LoadModule(len(PTX), "lib.so"), payload=PTX).module
        found = self.server.handle(messages.FindKernel(module, "fill"))
        self.kernel = KernelState(found.value, -1, Extent(-1, -1, -1), -1)

    def opt_in(self, size, site):
        question = messages.SetAttribute(
            self.kernel, FuncAttribute.MaxDynamicSharedMemorySize, size
        )
        decision = self.server.handle(question)
        if decision.error:
            self.server.handle(messages.LaunchEvent(decision.decision_id, site))

    def launch(self, site):
        shape = Shape(Extent(2, 1, 1), Extent(32, 1, 1), 0, Extent(0, 0, 0), False, 13)
        decision = self.server.handle(messages.TryLaunch(self.kernel, shape)).decision
        self.server.handle(
            messages.LaunchEvent(decision.decision_id, site, messages.LaunchStatus.NO_CODE)
        )
        return decision.error

    @property
    def problems(self):
        return [(p.refusal.code, p.severity) for p in self.server.record.problems.values()]


def test_a_launch_is_logged_with_its_site_and_needs_an_image():
    site, fits, old = (
        Site("t.py::it (call)", "a::b", "1", "", "t.py", "7"),
        Process(100),
        Process(80),
    )
    assert (fits.launch(site), old.launch(site)) == (0, Error.NoKernelImageForDevice)
    assert (fits.problems, old.problems) == ([], [("no-image", "error")])
    line = json.loads(fits.log.getvalue())
    assert [line[key] for key in ("image", "grid", "op", "line", "test")] == ["compute_90", [2, 1, 1], "a::b", 7, "t.py::it"]  # fmt: skip


def test_the_log_says_which_image_a_kernel_gets_and_why(caplog):
    caplog.set_level("INFO", "kernelgate")
    Process(100).launch(Site())
    Process(80)
    chosen, ptx, absent = (
        e.message for e in caplog.records if e.name.endswith(("validator", "sources"))
    )
    assert "fill in lib.so: sm100 gets the compute_90 image" in chosen
    assert "because no cubin runs there" in chosen
    assert ptx == "The PTX for the compute_90 image in lib.so is that image itself."
    assert absent == "fill in lib.so: sm80 runs none of its images (compute_90)."


@pytest.mark.parametrize(
    ("kind", "then", "severity"), [("", "1", "note"), ("", "2", "error"), ("setup", "2", "warning")]
)
def test_a_refused_opt_in_is_forgiven_only_if_the_same_call_then_launches(kind, then, severity):
    process = Process(121)
    process.opt_in(150_000, Site(op="a::b", call="1", kind=kind))
    process.launch(Site(op="a::b", call=then))
    assert process.problems == [("shared-memory", severity)]


def test_a_test_is_told_of_its_own_refusal_once():
    process = Process(80)
    process.launch(Site("first (call)"))
    facts = "call", "passed", "", 0, messages.Thrown(), False, False, False, False
    reviews = [
        process.server.handle(messages.Review(t, *facts)) for t in ("other", "first", "first")
    ]
    assert [len(review.faults) for review in reviews] == [0, 1, 0]


@given(st.text(), st.integers(-(2**63), 2**63 - 1), st.booleans())
def test_a_message_is_one_line_and_keeps_its_fields_apart(text, number, flag):
    sent = messages.Saw(
        flag, text, "lib", number, Extent(1, 2, 3), Extent(4, 5, 6), 7, Site(op=text, line="9")
    )
    kind, _, fields = wire.encode_message(sent).partition("\t")
    plain = text.replace("\t", " ").replace("\n", " ").replace("\0", "")
    assert (kind, "\n" in fields) == ("saw", False)
    assert wire.decode(messages.Saw, fields) == sent._replace(
        kernel=plain, site=Site(op=plain, line="9")
    )


def test_a_dgx_spark_reaches_pageable_memory_and_has_no_gpudirect_rdma():
    asked = Attribute.PAGEABLE_MEMORY_ACCESS, Attribute.GPU_DIRECT_RDMA_SUPPORTED
    values = {arch: [Device(Target(arch)).attributes[each] for each in asked] for arch in (90, 121)}
    assert values == {90: [0, 1], 121: [1, 0]}
