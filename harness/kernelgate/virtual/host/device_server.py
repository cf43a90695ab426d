"""The device server, which answers the runtime's questions and records what it reports.

`guest/protocol/messages.py` defines the questions and the reports.
"""

import contextlib
import io
import json
import logging
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, TextIO

from kernelgate.binary.names import demangle, takes_nothing
from kernelgate.cuda.device import Device
from kernelgate.cuda.error_names import driver_error_name
from kernelgate.cuda.targets import Image
from kernelgate.errors import KernelgateError
from kernelgate.support import disk
from kernelgate.support.cache import using_the_cache
from kernelgate.support.text import listing
from kernelgate.virtual.guest.protocol import messages, wire
from kernelgate.virtual.guest.protocol.messages import (
    ErrorCode,
    GapKind,
    LaunchStatus,
    Number,
    Site,
    Text,
    Use,
)
from kernelgate.virtual.host.faults import describe_fault, describe_race
from kernelgate.virtual.host.gaps import Gap
from kernelgate.virtual.host.jit import Jit
from kernelgate.virtual.host.misuses import describe_misuse
from kernelgate.virtual.host.modules import Function
from kernelgate.virtual.host.outcomes import NO_TESTS, Accepts, Outcomes
from kernelgate.virtual.host.reasons import REASONS, Reason
from kernelgate.virtual.host.record import BadCall, KernelFault, Problem, Record
from kernelgate.virtual.host.rules import Error, LaunchConfig, Refusal, explain
from kernelgate.virtual.host.selection import Selector
from kernelgate.virtual.host.sources.made_cubins import find_nvjitlink
from kernelgate.virtual.host.validator import LaunchValidator, log_line

_log = logging.getLogger(__name__)
_HOLLOW = Refusal(0, "hollow-kernel", "is hollow here: its body is compiled out, or only traps")
# These libraries look for a driver on their own, and do without one that they do not recognise.
_PROBES = ("libcupti", "libcufile", "libnvrtc", "libnvJitLink", "libnvvm")
_UNHOOKED = "aten in C++ programs, or in a Python that was started with -I, -E or -S"


def hollow_problem(name: str, library: str, site: Site) -> Problem | None:
    return None if takes_nothing(demangle(name)) else Problem(name, library, _HOLLOW, site)


def _test_name(running: str) -> str:
    """Returns the running test's name without the phase that pytest adds, such as " (call)"."""
    return running.rpartition(" (")[0]


def _without_phase(site: Site) -> Site:
    return site._replace(test=_test_name(site.test)) if site.test else site


class DeviceServer:
    """Handles each kind of message in its method `on_KIND`, one at a time but for compiles."""

    def __init__(
        self,
        device: Device,
        log: TextIO,
        jit: Jit,
        accepts: Accepts,
        selector: Selector | None = None,
    ) -> None:
        self._selector, self._has_left_out = selector, False
        self.record, self._jit = Record(emulates=jit.emulation.is_on), jit
        self.outcomes = Outcomes(self.record, accepts)
        self._device, self._target, self._launch_log = device, device.target, log
        self._validator = validator = LaunchValidator(device.target, jit)
        self._lock, self._connected, jit.unlocked = threading.Lock(), 0, self._unlocked
        self._ends: dict[tuple[str, ...], str] = {}
        # The sender of the message that is being handled, and the bytes that came with that
        # message.
        self._process: Hashable = None
        self._payload = b""
        self.on_find_kernel = validator.find_kernel
        self.on_list_kernels = validator.list_kernels
        self.on_get_parameter = validator.get_parameter
        self.on_get_attributes = validator.get_attributes
        self.on_set_attribute = validator.set_attribute
        self.on_occupancy = validator.occupancy
        self.on_clusters = validator.clusters
        self.on_try_launch = validator.try_launch
        self.on_get_variable = validator.get_variable
        # The kernel that Triton is compiling in each process.
        self._compiling: dict[Hashable, str] = {}
        # Each process's last fault in a kernel.
        self._faults: dict[Hashable, KernelFault] = {}
        self._handlers: dict[type, Callable[[Any], Any]] = {
            each: getattr(self, f"on_{wire.kind_of(each)}")
            for each in messages.FROM_C | messages.FROM_GUEST
        }

    def handle(self, message: Any, process: Hashable = None, payload: bytes = b"") -> Any:
        """Handles a message and returns the reply. `process` is any key for the sender."""
        with self._lock:
            self._process, self._payload = process, payload
            return self._handlers[type(message)](message) or ErrorCode()

    @contextlib.contextmanager
    def _unlocked(self) -> Iterator[None]:
        own = self._process, self._payload
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
            self._process, self._payload = own

    @contextlib.contextmanager
    def connected(self, process: Hashable) -> Iterator[None]:
        """Notes that a process is connected during the block."""
        with self._lock:
            self._connected += 1
            self._jit.is_shared = self._connected > 1
        try:
            yield
        finally:
            with self._lock:
                self._connected -= 1
                self._jit.is_shared = self._connected > 1
                self.outcomes.process_ended(process)

    def finish(self) -> None:
        """Fills in the record, once every process has ended."""
        self.outcomes.finish()
        self.record.lines = self._jit.coverage()
        self.record.uses.name_kernels(self._validator.kernels_decided_on())

    def progress(self) -> list[str]:
        """Returns phrases that say what the command is doing. Any thread may call this."""
        names = list(filter(None, self._compiling.copy().values()))
        return [*self.outcomes.progress(), *([f"compiling {listing(names, 2)}"] if names else [])]

    def failed(self, kind: str, error: Exception, process: Hashable) -> None:
        """Records an exception that a message of this kind caused in kernelgate's own process."""
        _log.debug("The message `%s` could not be handled.", kind, exc_info=error)
        site = Site(test=self.outcomes.running_in(process))
        if isinstance(error, KernelgateError):
            gap = Gap(str(error), site=site, kind=GapKind.MACHINE)
        elif isinstance(error, OSError) and (error.filename or disk.is_full(error)):
            remedy = disk.REMEDY if disk.is_full(error) else "Check KERNELGATE_CACHE, or delete it."
            gap = Gap(
                f"A file could not be used: {error}. {remedy}", site=site, kind=GapKind.MACHINE
            )
        else:
            what = f"handle the message `{kind}` ({type(error).__name__}: {error})"
            lines = "".join(traceback.format_exception(error))
            gap = Gap(what, site=site, kind=GapKind.INTERNAL, is_lasting=True, traceback=lines)
        with self._lock:
            self.record.add_gap(gap)

    # Questions about the device and about device code.

    def on_hello(self, _: messages.Hello) -> None:
        self.record.asked = True

    def on_device_name(self, _: messages.DeviceName) -> Text:
        return Text(0, self._device.name)

    def on_device_uuid(self, question: messages.DeviceUuid) -> Text:
        return Text(0, self._device.uuid_of(question.number).hex())

    def on_device_memory(self, _: messages.DeviceMemory) -> Number:
        return Number(0, self._device.memory)

    def on_device_attribute(self, question: messages.DeviceAttribute) -> Number:
        self.record.asked = True
        value = self._device.attributes.get(question.attribute)
        return Number(Error.InvalidValue, 0) if value is None else Number(0, value)

    def on_device_properties(self, question: messages.DeviceProperties) -> Text:
        self.record.asked = True
        return Text(0, self._device.properties(question.cuda_major, question.number).hex())

    def on_driver_error_name(self, question: messages.DriverErrorName) -> Text:
        name = driver_error_name(question.code)
        return Text(0 if name else Error.InvalidValue, name)

    def on_load_module(self, question: messages.LoadModule) -> messages.ModuleReply:
        reply, gap = self._validator.load_module(question, self._payload)
        if gap:
            site = Site(test=self.outcomes.running_in(self._process))
            self.record.add_gap(Gap(gap, question.library, site=site, is_lasting=True))
        return reply

    def on_find_linker(self, _: messages.FindLinker) -> Text:
        return Text(0, find_nvjitlink())

    @using_the_cache()
    def on_made_cubin(self, event: messages.MadeCubin) -> None:
        cubin, *inputs = map(io.BytesIO(self._payload).read, map(int, event.sizes.split()))
        self._jit.finder.note_cubin(cubin, inputs, self._target)

    def on_get_variant(self, question: messages.GetVariant) -> messages.VariantReply:
        return self._jit.describe(question.id)

    # Reports of what has happened.

    def on_launch_event(self, event: messages.LaunchEvent) -> None:
        self.record.asked |= self.record.is_virtual
        function, refusal, line, variant_id = self._validator[event.decision_id]
        name, library, site = function.name, function.library, _without_phase(event.site)
        if site.test:
            self.record.uses.graph[Use.TEST + site.test].add(f"{Use.LAUNCH}{event.decision_id}")
        for test in self.outcomes.tests_behind(self._process):
            self.record.uses.graph[Use.TEST + test].add(Use.UNKNOWN)
        if event.is_replay and event.status == LaunchStatus.RAN:
            return
        reason = REASONS["refused"] if refusal else self._note_status(event, function, variant_id)
        if event.is_replay:
            return
        if line:
            self._launched(name, library, line, site, reason.why if reason else "")
        if not site.file and library.endswith("/libtorch_cuda.so"):
            self.on_unmodelled(messages.Unmodelled(_UNHOOKED, library, site=event.site))
        if refusal:
            self.record.add(Problem(name, library, refusal, site, bool(line)), self._process)
        elif function.hollow and (problem := hollow_problem(name, library, site)):
            self.record.add(problem, self._process)
        elif line:
            self.record.accepted(name, site, self._process)

    def _note_status(
        self, event: messages.LaunchEvent, function: Function, variant_id: int
    ) -> Reason | None:
        key, site = (function.library, function.name), _without_phase(event.site)
        if event.status == LaunchStatus.RAN:
            self.record.ran[key] += 1
            self.record.families |= self._jit.families(variant_id)
            return None
        reason = self._jit.reason(variant_id, LaunchStatus(event.status))
        if event.status not in (LaunchStatus.AFTER_FAULT, LaunchStatus.LEFT_OUT):
            self.record.not_run[(*key, reason)] += 1
            self.record.not_run_in.setdefault((*key, reason), {})[site.test] = None
            self.outcomes.note_unrun(site.test, function.name, event.has_fallback)
            if site.file and not event.has_fallback:
                self.record.uncomputed.add(site.op or f"{site.file}:{site.line}")
        return reason

    def on_faulted(self, event: messages.Faulted) -> None:
        function = self._validator[event.decision_id].function
        # A kernel that only traps is already on record as hollow.
        if not (function.hollow and hollow_problem(function.name, function.library, event.site)):
            event = event._replace(site=_without_phase(event.site))
            fault = self.record.add_fault(describe_fault(self._jit.scene(event.variant_id), event))
            if event.error:
                self._faults[self._process] = fault

    def on_raced(self, event: messages.Raced) -> None:
        second = event.second._replace(site=_without_phase(event.second.site))
        race = describe_race(self._jit.scene, event._replace(second=second))
        if isinstance(race, KernelFault):
            self.record.add_fault(race)
        elif not self.record.fewer_checks:
            self.record.add(race, self._process)

    def on_not_loaded(self, event: messages.NotLoaded) -> None:
        _log.info("The compiled kernel %s did not load: %s", event.library, event.cause)

    def on_noticed(self, _: messages.Noticed) -> None:
        if fault := self._faults.pop(self._process, None):
            fault.noticed = True

    def _launched(self, name: str, library: str, line: str, site: Site, why: str) -> None:
        """Logs and counts one launch. `why` says why it was not run, and is empty if it ran."""
        key = site.op, site.file, site.line, site.test, why
        if key not in self._ends:
            known = {"op": site.op, "file": site.file, "line": int(site.line or 0)}
            known |= {"test": site.test, "why": why}
            pairs = (f', "{name}": {json.dumps(value)}' for name, value in known.items() if value)
            self._ends[key] = f', "ran": {json.dumps(not why)}' + "".join(pairs) + "}\n"
            self.record.ops.add(site.op)
        self._launch_log.write(line + self._ends[key])
        self.record.launches[library, name] += 1
        self.record.total += 1
        self.outcomes.note_launch(self._process, site.test, (library, name), ran=not why)
        self.record.sites.setdefault((library, name), site)

    def on_saw(self, event: messages.Saw) -> None:
        """Records a launch or an opt-in on a real GPU, whose own answer decides the verdict."""
        name, library, site = event.kernel, event.library, _without_phase(event.site)
        config = LaunchConfig(tuple(event.grid), tuple(event.block), event.shared)
        if event.launched:
            line = log_line(Function(name, library, None, ()), config, event.error)
            self._launched(name, library, line, site, REASONS["refused"].why if event.error else "")
        if event.error:
            refusal = explain(self._target, event.error, config)
            self.record.add(Problem(name, library, refusal, site, event.launched), self._process)
        else:
            self.record.accepted(name, site, self._process)

    def on_refused(self, event: messages.Refused) -> None:
        refusal, site = Refusal(event.error, event.code, event.reason), _without_phase(event.site)
        self.record.add(BadCall(event.call, event.library, refusal, site), self._process)

    def on_misused(self, event: messages.Misused) -> None:
        own = event.own._replace(site=_without_phase(event.own.site))
        self.record.add(describe_misuse(event._replace(own=own)), self._process)

    def on_lacks(self, event: messages.Lacks) -> None:
        """Records a Triton kernel that exceeds a limit of the device.

        Triton compares with the device's limits itself, and so never asks the driver.
        """
        asks = f"asks for {event.asked:,} {event.unit}"
        code = "shared-memory" if event.is_shared_memory else "launch-limit"
        refusal = Refusal(0, code, f"{asks}, and {self._target} allows {event.allowed:,}")
        problem = Problem(event.kernel, "", refusal, _without_phase(event.site), launched=False)
        self.record.add(problem, self._process)

    def on_unmodelled(self, event: messages.Unmodelled) -> None:
        site = _without_phase(event.site)._replace(call="")
        # Only a copy of the CUDA runtime asks the driver for its private tables.
        kind = GapKind.STATIC_RUNTIME if event.name == "cuGetExportTable" else GapKind(event.kind)
        if not Path(event.library).name.startswith(_PROBES):
            self.record.add_gap(Gap(event.name, event.library, event.entry, site, kind))

    def on_configs_disagree(self, event: messages.ConfigsDisagree) -> None:
        refusal = Refusal(0, "configs-disagree", event.reason)
        problem = Problem(event.kernel, "", refusal, _without_phase(event.site))
        self.record.add(problem, self._process)

    def on_internal_error(self, event: messages.InternalError) -> None:
        site = _without_phase(event.site)._replace(call="")
        lines = json.loads(event.traceback or '""')
        self.record.add_gap(Gap(event.what, site=site, kind=GapKind.INTERNAL, traceback=lines))

    def on_exhausted(self, event: messages.Exhausted) -> None:
        self.outcomes.note_exhausted(
            _test_name(event.test), event.needed > self._target.chip.gib << 30
        )

    def on_untraced(self, _: messages.Untraced) -> None:
        self.record.untraced = True

    def on_torch_started(self, event: messages.TorchStarted) -> None:
        images = filter(None, map(Image.parse, event.images.split()))
        if event.images and not self._target.choose(images):
            self.record.unfit_torch = event.version

    def on_scenario_loaded(self, _: messages.ScenarioLoaded) -> None:
        self.record.note_loaded()

    def on_called(self, event: messages.Called) -> None:
        self.record.ops.add(event.op)

    def on_called_on_cpu(self, event: messages.CalledOnCpu) -> None:
        self.record.ops_on_cpu.add(event.op)

    def on_uncomputed(self, event: messages.Uncomputed) -> None:
        self.record.uncomputed.add(event.what)

    def on_read_uncomputed(self, event: messages.ReadUncomputed) -> None:
        self.outcomes.note_read(self._process, _test_name(event.test))

    def on_is_emulated(self, _: messages.IsEmulated) -> Number:
        return Number(0, self.record.is_emulated)

    def on_cpu_lacks(self, event: messages.CpuLacks) -> None:
        self.record.cpu_lacks.add(event.text)

    def on_cpu_failed(self, event: messages.CpuFailed) -> None:
        lines = json.loads(event.traceback or '""')
        _log.debug("The CPU implementation of %s has raised:\n%s", event.op, lines)
        self.record.cpu_errors.setdefault(event.op, event.error)

    # Tests, and uncaught exceptions.

    def on_raised(self, event: messages.Raised) -> None:
        if not event.test:
            self.record.exception = event.error

    def on_pytest_started(self, event: messages.PytestStarted) -> None:
        self.outcomes.pytest_started(self._process, event.is_nested)

    def on_describe_file(self, question: messages.DescribeFile) -> messages.FileReply:
        return self._selector.describe(question.path) if self._selector else messages.FileReply(0)

    def on_used(self, event: messages.Used) -> None:
        self.record.uses.add(event)

    def on_select(self, question: messages.Select) -> messages.SelectReply:
        left_out = self._selector.left_out(question) if self._selector else ()
        self._has_left_out |= bool(left_out)
        return messages.SelectReply(0, tuple(left_out))

    def on_collected(self, event: messages.Collected) -> None:
        self.outcomes.collected(self._process, event.tests)

    def on_case_started(self, event: messages.CaseStarted) -> None:
        self.outcomes.started(self._process, event.test)

    def on_compiling(self, event: messages.Compiling) -> None:
        self._compiling[self._process] = event.kernel

    def on_review(self, question: messages.Review) -> messages.ReviewReply:
        return self.outcomes.review(self._process, question)

    def on_pytest_ended(self, event: messages.PytestEnded) -> Number:
        # A shard or a change may rightly have no test to run.
        status = 0 if event.status == NO_TESTS and self._has_left_out else event.status
        self.outcomes.pytest_ended(self._process, status)
        return Number(0, status)

    def on_faults_of(self, question: messages.FaultsOf) -> messages.FaultsReply:
        errors = (p for p in self.record.of_test(question.test) if p.severity == "error")
        return messages.FaultsReply(0, tuple(problem.identity for problem in errors))
