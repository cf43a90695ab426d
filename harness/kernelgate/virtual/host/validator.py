"""Answers the runtime's questions about device code by the rules in `rules.py`, each once."""

import hashlib
import json
import logging
from collections.abc import Hashable
from typing import NamedTuple

from kernelgate.binary.names import demangle
from kernelgate.cuda.error_names import error_name
from kernelgate.cuda.targets import Target
from kernelgate.errors import CannotCheckError, CorruptError
from kernelgate.support.cache import using_the_cache
from kernelgate.virtual.guest.protocol import messages
from kernelgate.virtual.guest.protocol.messages import Decision, KernelState, Shape
from kernelgate.virtual.host.assembly import refuse_load
from kernelgate.virtual.host.jit import Jit
from kernelgate.virtual.host.modules import Function, Module
from kernelgate.virtual.host.rules import Error, LaunchConfig, LoadedKernel, Refusal

_log = logging.getLogger(__name__)
_TRAP_ERRORS = {"": 0, "trap": Error.LaunchFailure, "assert": Error.Assert}


class StoredDecision(NamedTuple):
    """What goes on record if host code acts on an answer."""

    function: Function
    refusal: Refusal | None
    # A launch's line of launches.jsonl, without the last fields, which the device server adds.
    line: str = ""
    variant_id: int = 0


def log_line(function: Function, config: LaunchConfig, error: int) -> str:
    fields = {
        "kernel": demangle(function.name),
        "symbol": function.name,
        "library": function.library,
        "image": function.image and str(function.image),
        "grid": config.grid,
        "block": config.block,
        "shared_memory": config.shared + function.bounds.shared_memory,
    }
    more = {
        "cluster": config.cluster,
        "hollow": function.hollow,
        "error": error and error_name(error),
    }
    return json.dumps(fields | {name: value for name, value in more.items() if value})[:-1]


class LaunchValidator:
    """Decides on loads and launches. Modules, functions and decisions have ids, from one up."""

    def __init__(self, target: Target, jit: Jit) -> None:
        self._target, self._jit = target, jit
        self._module_ids: dict[Hashable, int] = {}
        # The modules by id. An unreadable module is None, and one whose loading raised is absent.
        self._modules: dict[int, Module | None] = {}
        self._functions: list[tuple[Function, Module | None]] = []
        self._decisions: list[StoredDecision] = []

    def kernels_decided_on(self) -> dict[int, tuple[Module | None, str]]:
        """Returns the module and the name of each decision's kernel, by the decision's id."""
        modules = {id(function): module for function, module in self._functions}
        decided = enumerate((each.function for each in self._decisions), 1)
        return {n: (modules[id(each)], each.name) for n, each in decided if id(each) in modules}

    def __getitem__(self, number: int) -> StoredDecision:
        return self._decisions[number - 1]

    @using_the_cache()
    def load_module(
        self, question: messages.LoadModule, data: bytes
    ) -> tuple[messages.ModuleReply, str]:
        """Loads a module. Returns the reply, and any reason why the module is not modelled."""
        fingerprint, gap = hashlib.sha256(data).hexdigest(), ""
        key = fingerprint, question.library
        number = self._module_ids.setdefault(key, len(self._module_ids) + 1)
        if number not in self._modules:
            # Reading a module compiles what --fast or a JIT build has deferred.
            with self._jit.unlocked():
                module, gap = self._read(question, data)
            self._modules.setdefault(number, module)
        module = self._modules[number]
        known = (module.library, module.image, module.built) if module else ("", None, ())
        whole = LoadedKernel(self._target, Function("", *known))
        try:
            refusal = refuse_load(module) if module else None
        except CannotCheckError as error:
            unknown = Decision(Error.UnsupportedPtxVersion, decision_id=0)
            gap = f"PTX that is newer than any known driver. {str(error).rstrip('.')}"
            return messages.ModuleReply(unknown, number), gap
        return messages.ModuleReply(self._decide(whole, refusal), number), gap

    def _read(self, question: messages.LoadModule, data: bytes) -> tuple[Module | None, str]:
        built, complete = self._jit.emulation.built_ptx, self._jit.emulation.complete
        data = complete(data, self._jit.deferred) if complete else data
        try:
            module = Module(data, question.library, self._target, built, question.triton_cache)
            _ = module.built_ptx
        except CorruptError as error:
            _log.debug("Device code in %s could not be read.", question.library, exc_info=True)
            return None, f"device code that it cannot read ({error})"
        if module.is_opaque:
            return None, "LTO code, or an image of an unknown kind"
        return module, ""

    @using_the_cache()
    def find_kernel(self, question: messages.FindKernel) -> messages.Number:
        module, name = self._modules.get(question.module), question.name
        function = module.function(name) if module else Function(name, "", None, ())
        self._functions.append((function, module))
        if module and _log.isEnabledFor(logging.INFO):
            _log.info("%s in %s: %s", demangle(name), module.library, module.explain(function))
        return messages.Number(0 if function.image else Error.SymbolNotFound, len(self._functions))

    @using_the_cache()
    def list_kernels(self, question: messages.ListKernels) -> messages.Text:
        module = self._modules.get(question.module)
        return messages.Text(0, " ".join(module.all_kernels) if module else "")

    def get_parameter(self, question: messages.GetParameter) -> messages.ParameterReply:
        function, module = self._functions[question.kernel_id - 1]
        places = self._jit.parameters(module, function.name) if module else None
        if places is None:
            return messages.ParameterReply(Error.NotSupported)
        if question.number >= len(places):
            return messages.ParameterReply(Error.InvalidValue)
        return messages.ParameterReply(0, *places[question.number])

    def get_attributes(self, question: messages.GetAttributes) -> messages.AttributesReply:
        kernel = self._kernel(question.kernel)
        return messages.AttributesReply(self._decide(kernel), kernel.attributes())

    def set_attribute(self, question: messages.SetAttribute) -> Decision:
        kernel = self._kernel(question.kernel)
        return self._decide(kernel, kernel.refuse_setting(question.attribute, question.value))

    def occupancy(self, question: messages.Occupancy) -> messages.OccupancyReply:
        kernel = self._kernel(question.kernel)
        asked, carveout = (question.threads, question.dynamic_shared), kernel.preferred_carveout
        return messages.OccupancyReply(
            self._decide(kernel),
            blocks=kernel.blocks_per_sm(*asked, carveout),
            shared_on_sm=kernel.shared_on_sm(carveout),
            most_blocks=kernel.blocks_per_sm(*asked),
        )

    def clusters(self, question: messages.Clusters) -> messages.ClustersReply:
        kernel, config = self._kernel(question.kernel), _config(question.shape)
        if error := kernel.error_of_cluster_query(config):
            return messages.ClustersReply(self._decide(kernel), 0, 0, error)
        active, largest = kernel.active_clusters(config), kernel.largest_cluster(config)
        return messages.ClustersReply(self._decide(kernel), active, largest)

    def try_launch(self, question: messages.TryLaunch) -> messages.LaunchReply:
        kernel, config = self._kernel(question.kernel), _config(question.shape)
        refusal = kernel.refuse_launch(config)
        trap_error = _TRAP_ERRORS[kernel.function.bounds.dies_by]
        module = self._functions[question.kernel.id - 1][1]
        variant_id = 0
        if module and kernel.function.image and not refusal:
            variant_id = self._jit.id_of(module, kernel.function, config.block)
            refusal = self._jit.refusal(variant_id)
        line = log_line(kernel.function, config, refusal.error if refusal else 0)
        cluster = config.cluster or kernel.cluster or (0, 0, 0)
        decision = self._decide(kernel, refusal, line, variant_id)
        resident = 0 if refusal else kernel.resident_blocks(config)
        return messages.LaunchReply(
            decision, trap_error, variant_id, messages.Extent(*cluster), resident
        )

    def get_variable(self, question: messages.GetVariable) -> messages.VariableReply:
        return self._jit.variable(self._modules.get(question.module), question.name)

    def _kernel(self, state: KernelState) -> LoadedKernel:
        return LoadedKernel(
            self._target,
            self._functions[state.id - 1][0],
            opted_in=None if state.dynamic_shared < 0 else state.dynamic_shared,
            set_cluster=tuple(max(n, 0) for n in state.cluster) if max(state.cluster) > 0 else (),
            large_clusters=state.large_clusters > 0,
            carveout=state.carveout,
            cache_config=state.cache_config,
            cluster_policy=state.cluster_policy,
        )

    def _decide(
        self,
        kernel: LoadedKernel,
        refusal: Refusal | None = None,
        line: str = "",
        variant_id: int = 0,
    ) -> Decision:
        """Stores a decision, and returns it as a reply with its id.

        A kernel with no image is refused for that, whatever else is wrong but its PTX.
        """
        if kernel.function.built:
            if not refusal or refusal.error != Error.InvalidPtx:
                refusal = kernel.absence or refusal
            self._decisions.append(StoredDecision(kernel.function, refusal, line, variant_id))
            return Decision(refusal.error if refusal else 0, len(self._decisions))
        # The kernel's module could not be read, which is on record as a gap.
        return Decision(Error.NotSupported, decision_id=0)


def _config(shape: Shape) -> LaunchConfig:
    return LaunchConfig(
        grid=tuple(shape.grid),
        block=tuple(shape.block),
        shared=shape.dynamic_shared,
        cluster=tuple(shape.cluster) if any(shape.cluster) else (),
        cooperative=shape.cooperative,
        runtime=shape.runtime,
        preferred_cluster=tuple(shape.preferred_cluster) if any(shape.preferred_cluster) else (),
    )
