"""Answers the runtime's questions, and records what it reports.

A message is a line of tab-separated fields: `?` or `!` for whether it waits for a reply, its kind,
and the arguments of the method of that name. A reply is one line. Where it is numbers, the first
is an error code.
"""

import hashlib
import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TextIO

from kernelgate.binary.names import demangle
from kernelgate.errors import KernelgateError
from kernelgate.virtual.device import Device
from kernelgate.virtual.modules import Function, Module
from kernelgate.virtual.record import Gap, Problem, Record, Site
from kernelgate.virtual.rules import Error, Kernel, Launch, Refusal, error_name

_DEATHS = {"": 0, "trap": Error.LaunchFailure, "assert": Error.Assert}
_HOLLOW = Refusal(0, "hollow-kernel", "is hollow here: its body is compiled out, or only traps")
# torch starts these on its own, and does without them when they find no driver that they know.
_PROBES = ("libcupti", "libcufile")


class _Ruling(NamedTuple):
    reply: str
    function: Function
    refusal: Refusal | None
    # For a launch: its line of launches.jsonl, less the end.
    line: str = ""


def _numbers(*values: int) -> str:
    return " ".join(str(int(value)) for value in values)


def _line(name: str, library: str, image: str, launch: Launch, shared: int, error: int) -> str:
    fields = {"kernel": demangle(name), "symbol": name, "library": library, "image": image or None}
    sizes = {"grid": launch.grid, "block": launch.block, "shared_memory": shared}
    optional = {"cluster": launch.cluster, "error": error and error_name(error)}
    return json.dumps(fields | sizes | {k: v for k, v in optional.items() if v})[:-1]


def hollow_problem(name: str, library: str, site: Site) -> Problem | None:
    """A kernel with no parameter is empty on purpose."""
    return None if demangle(name).endswith("()") else Problem(name, library, _HOLLOW, site)


class Judge:
    """Not thread-safe. `process` is whatever tells the sender of the message in hand apart."""

    def __init__(self, device: Device, log: TextIO) -> None:
        self.record, self.process = Record(), object()
        self._device, self._target, self._log = device, device.target, log
        # Ids count from one.
        self._module_ids: dict[tuple[bytes, str], int] = {}
        self._modules: dict[int, Module | None] = {}
        self._functions: dict[int, Function] = {}
        self._rulings: dict[tuple[str, str, str], _Ruling] = {}
        self._ends: dict[tuple[str, ...], str] = {}

    def handle(self, kind: str, fields: list[str]) -> str:
        if kind in ("attributes", "clusters", "launch", "occupancy", "set"):
            return self._rule(kind, *fields).reply
        self.record.asked |= kind in ("attribute", "hello", "properties")
        return getattr(self, f"on_{kind}")(*fields) or ""

    # The device.

    def on_hello(self) -> None:
        pass

    def on_name(self) -> str:
        return self._device.name

    def on_uuid(self) -> str:
        return self._device.uuid.hex()

    def on_memory(self) -> str:
        return _numbers(0, self._device.memory)

    def on_attribute(self, key: str) -> str:
        value = self._device.attributes.get(int(key))
        return _numbers(Error.InvalidValue) if value is None else _numbers(0, value)

    def on_properties(self, cuda_major: str) -> str:
        return self._device.properties(int(cuda_major)).hex()

    def on_error(self, code: str) -> str:
        name = error_name(int(code)).removeprefix("cudaError")
        return (
            "CUDA_ERROR" + re.sub("[A-Z]", r"_\g<0>", name).upper() if int(code) else "CUDA_SUCCESS"
        )

    # Kernels.

    def add_module(self, data: bytes, library: str) -> str:
        key = hashlib.sha256(data).digest(), library
        number = self._module_ids.setdefault(key, len(self._module_ids) + 1)
        if number not in self._modules:
            try:
                module = Module(data, library, self._target)
                gap = "LTO code, or an image of an unknown kind" * module.is_opaque
            except KernelgateError as error:
                module, gap = None, f"device code that it cannot read ({error})"
            self._modules[number] = None if gap else module
            self.record.gaps += [Gap(gap, library)] * bool(gap)
        return _numbers(int(self._rule("load", str(number), "").reply), number)

    def on_kernel(self, module: str, name: str) -> str:
        found = self._modules[int(module)]
        function = found.function(name) if found else Function(name, "", None, ())
        self._functions[len(self._functions) + 1] = function
        return _numbers(0 if function.image else Error.SymbolNotFound, len(self._functions))

    def _rule(self, kind: str, which: str, numbers: str) -> _Ruling:
        key = kind, which, numbers
        if key not in self._rulings:
            self._rulings[key] = self._make_ruling(kind, which, [*map(int, numbers.split())])
        return self._rulings[key]

    def _kernel(self, kind: str, which: str) -> Kernel:
        if kind == "load":
            module = self._modules[int(which)]
            known = (module.library, module.image, module.built) if module else ("", None, ())
            return Kernel(self._target, Function("", *known))
        number, opted_in, _, *cluster, large = map(int, which.split())
        return Kernel(
            self._target,
            self._functions[number],
            opted_in=None if opted_in < 0 else opted_in,
            set_cluster=tuple(cluster) if min(cluster) > 0 else (),
            large_clusters=large > 0,
        )

    def _make_ruling(self, kind: str, which: str, numbers: list[int]) -> _Ruling:
        kernel = self._kernel(kind, which)
        function, refusal, answer, line = kernel.function, kernel.absence, list[int](), ""
        if not function.built:
            return _Ruling(_numbers(Error.NotSupported), function, None)
        if kind == "attributes":
            answer = kernel.attributes()
        elif kind == "occupancy":
            answer = [kernel.blocks_per_sm(*numbers)]
        elif kind == "set":
            refusal = refusal or kernel.refuse_setting(*numbers)
        elif kind != "load":
            grid, block, cluster = (tuple(numbers[at : at + 3]) for at in (0, 3, 7))
            launch = Launch(
                grid, block, numbers[6], cluster * any(cluster), bool(numbers[10]), numbers[11]
            )
            if kind == "clusters":
                answer = [kernel.active_clusters(launch), kernel.max_cluster]
            else:
                refusal, answer = kernel.refuse_launch(launch), [_DEATHS[function.bounds.dies_by]]
                shared, image = launch.shared + function.bounds.shared_memory, function.image
                error = refusal.error if refusal else 0
                line = _line(
                    function.name, function.library, str(image or ""), launch, shared, error
                )
                line += ', "hollow": true' * function.hollow
        return _Ruling(_numbers(refusal.error if refusal else 0, *answer), function, refusal, line)

    # What happened.

    def on_did(self, kind: str, which: str, numbers: str, *where: str) -> None:
        _, function, refusal, line = self._rule(kind, which, numbers)
        name, library, site = function.name, function.library, Site.parse(where)
        if line:
            self._launched(name, library, line, site)
        if refusal:
            self.record.add(Problem(name, library, refusal, site, bool(line)), self.process)
        elif function.hollow and (problem := hollow_problem(name, library, site)):
            self.record.add(problem, self.process)
        elif line:
            self.record.accepted(name, site, self.process)

    def _launched(self, name: str, library: str, line: str, site: Site) -> None:
        key = site.op, site.file, site.line, site.test
        if key not in self._ends:
            known = {"op": site.op, "file": site.file, "line": int(site.line or 0)}
            known["test"] = site.test
            pairs = (f', "{name}": {json.dumps(value)}' for name, value in known.items() if value)
            self._ends[key] = "".join(pairs) + "}\n"
            self.record.ops.add(site.op)
        self._log.write(line + self._ends[key])
        self.record.launches[library, name] += 1
        self.record.total += 1
        self.record.sites.setdefault((library, name), site)

    def on_saw(self, kind: str, name: str, library: str, numbers: str, *where: str) -> None:
        """On a real GPU, whose answer is the verdict."""
        error, *sizes, shared = map(int, numbers.split())
        launch, site = Launch(tuple(sizes[:3]), tuple(sizes[3:]), shared), Site.parse(where)
        if kind == "launch":
            self._launched(name, library, _line(name, library, "", launch, shared, error), site)
        if error:
            problem = Problem(name, library, self._explain(error, launch), site, kind == "launch")
            self.record.add(problem, self.process)
        else:
            self.record.accepted(name, site, self.process)

    def _explain(self, error: int, launch: Launch) -> Refusal:
        if error == Error.NoKernelImageForDevice:
            return Refusal(error, "no-image", "has no image here")
        asks, allowed = (
            f"asks for {launch.shared:,} bytes of shared memory",
            self._target.chip.shared,
        )
        if launch.shared > allowed:
            return Refusal(error, "shared-memory", f"{asks}, and {self._target} allows {allowed:,}")
        blocks, threads = math.prod(launch.grid), math.prod(launch.block)
        return Refusal(
            error, "launch-limit", f"{asks} and {blocks:,} blocks of {threads:,} threads"
        )

    def on_lacks(self, name: str, what: str, asked: str, allowed: str, *where: str) -> None:
        """Triton compares with the device's limits itself, and so never asks the driver."""
        reason = f"asks for {int(asked):,} {what}, and {self._target} allows {int(allowed):,}"
        code = "shared-memory" if "shared" in what else "launch-limit"
        refusal = Refusal(Error.LaunchOutOfResources, code, reason)
        self.record.add(Problem(name, "", refusal, Site.parse(where), False), self.process)

    def on_unmodelled(self, name: str, library: str, entry: str, *where: str) -> None:
        gap = Gap(name, library, entry, Site.parse(where)._replace(call=""))
        if gap not in self.record.gaps and not Path(library).name.startswith(_PROBES):
            self.record.gaps.append(gap)

    def on_exhausted(self, *_: str) -> None:
        self.record.out_of_memory = True

    def on_untraced(self) -> None:
        self.record.untraced = True

    def on_called(self, op: str) -> None:
        self.record.ops.add(op)

    def on_uncomputed(self, what: str) -> None:
        self.record.uncomputed.add(what)

    # Tests, and uncaught exceptions.

    def on_raised(self, text: str, by_values: str) -> None:
        self.record.exception, self.record.unjudged_exit = text, text * (by_values == "True")

    def on_failed(self, test: str, error: str) -> None:
        self.record.failed_tests[test] = error

    def on_unjudged(self, test: str) -> None:
        self.record.unjudged_tests.append(test)

    def on_forgive(self, test: str) -> None:
        for problem in self.record.of_test(test):
            problem.forgiven = True

    def on_verdict(self, test: str) -> str:
        """A library's own runtime fails once, and remembers that, so it spoils later tests too."""
        errors = [p for p in self.record.of_test(test) if p.severity == "error" and not p.claimed]
        for problem in errors:
            problem.claimed = True
        gaps = [gap for gap in self.record.gaps if gap.site.test == test]
        lasting = [replace(gap, site=Site()) for gap in self.record.gaps if gap.is_own_runtime]
        lists = {"refused": errors, "gaps": gaps, "lasting": lasting}
        return json.dumps({name: list(map(str, each)) for name, each in lists.items()})
