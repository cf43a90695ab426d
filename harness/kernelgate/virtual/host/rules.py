"""The rules for whether the driver accepts a launch, and for what it reports about a kernel.

`tests/hardware/sm90` holds a real GPU's answers. The other targets differ in their figures alone.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from kernelgate.binary.launch_bounds import Dim
from kernelgate.cuda.device import (
    DEFAULT_SHARED,
    MAX_BLOCK,
    MAX_GRID,
    MAX_THREADS,
    REGISTERS,
    WARP,
)
from kernelgate.cuda.targets import Target
from kernelgate.virtual.guest.protocol.messages import FunctionAttributes
from kernelgate.virtual.host import occupancy
from kernelgate.virtual.host.modules import Function

_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16
_DEFAULT_CARVEOUT, _ALL_SHARED = -1, 100


class FuncAttribute(IntEnum):
    """Kernel attributes, named as in CUDA without the prefix `cudaFuncAttribute`."""

    MaxDynamicSharedMemorySize = 8
    PreferredSharedMemoryCarveout = 9
    RequiredClusterWidth = 11


class Error(IntEnum):
    """CUDA's error codes, named without the prefix `cudaError`."""

    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidKernelImage = 200
    NoKernelImageForDevice = 209
    InvalidPtx = 218
    UnsupportedPtxVersion = 222
    InvalidResourceHandle = 400
    SymbolNotFound = 500
    LaunchOutOfResources = 701
    Assert = 710
    LaunchFailure = 719
    CooperativeLaunchTooLarge = 720
    NotSupported = 801
    InvalidClusterSize = 912


@dataclass(frozen=True)
class Refusal:
    error: int
    # The finding's code, and what was asked for beside what the target allows.
    code: str
    reason: str


@dataclass(frozen=True)
class LaunchConfig:
    grid: Dim
    block: Dim
    # The bytes of dynamic shared memory.
    shared: int
    cluster: Dim = ()
    cooperative: bool = False
    # The major version of the CUDA runtime that made the launch, or zero for the driver API.
    runtime: int = 0
    preferred_cluster: Dim = ()


def _show(dim: Dim) -> str:
    return "x".join(map(str, dim))


def explain(target: Target, error: int, launch: LaunchConfig) -> Refusal:
    """Returns a likely reason for a real GPU's refusal, which comes with only an error code."""
    if error == Error.NoKernelImageForDevice:
        return Refusal(error, "no-image", "has no image here")
    shared, allowed = f"{launch.shared:,} bytes of shared memory", target.chip.shared
    if launch.shared > allowed:
        return Refusal(
            error, "shared-memory", f"asks for {shared}, and {target} allows {allowed:,}"
        )
    shape = f"a grid of {_show(launch.grid)}, a block of {_show(launch.block)}"
    return Refusal(error, "launch-limit", f"asks for {shape} and {shared}")


@dataclass(frozen=True)
class LoadedKernel:
    """A kernel on a target, with the attributes that host code has set on it."""

    target: Target
    function: Function
    opted_in: int | None = None
    set_cluster: Dim = ()
    large_clusters: bool = False
    carveout: int = _DEFAULT_CARVEOUT
    cache_config: int = 0
    cluster_policy: int = 0

    @property
    def absence(self) -> Refusal | None:
        if self.function.image:
            return None
        built = ", ".join(map(str, self.function.built))
        chosen = self.target.choose(self.function.built)
        why = f"its file's {chosen} image lacks it" if chosen else f"it is built for {built}"
        return Refusal(Error.NoKernelImageForDevice, "no-image", f"has no image here: {why}")

    @property
    def _static(self) -> int:
        return self.function.bounds.shared_memory

    @property
    def _max_dynamic(self) -> int:
        return DEFAULT_SHARED - self._static if self.opted_in is None else self.opted_in

    @property
    def cluster(self) -> Dim:
        return self.function.bounds.cluster or self.set_cluster

    @property
    def _warps_by_registers(self) -> int:
        return occupancy.warps_by_registers(self.function.registers)

    @property
    def max_cluster(self) -> int:
        most = _LARGEST_CLUSTER if self.large_clusters else _PORTABLE_CLUSTER
        declared = self.function.bounds.max_cluster or most
        return min(most, declared) if self.target.has_clusters else 0

    def attributes(self) -> FunctionAttributes:
        image, bounds = self.function.image, self.function.bounds
        declared = bounds.max_threads or math.prod(bounds.block or [MAX_THREADS])
        built = image.arch if image else 0
        width, height, depth = self.cluster or (0, 0, 0)
        return FunctionAttributes(
            max_threads_per_block=min(MAX_THREADS, declared, self._warps_by_registers * WARP),
            shared_size_bytes=self._static,
            local_size_bytes=bounds.local_memory,
            num_regs=self.function.registers,
            ptx_version=built,
            binary_version=self.target.arch if image and image.ptx else built,
            max_dynamic_shared_size_bytes=self._max_dynamic,
            preferred_shared_memory_carveout=self.carveout,
            cluster_size_must_be_set=int(bounds.needs_cluster),
            required_cluster_width=width,
            required_cluster_height=height,
            required_cluster_depth=depth,
            non_portable_cluster_size_allowed=int(self.large_clusters),
            cluster_scheduling_policy_preference=self.cluster_policy,
        )

    def blocks_per_sm(self, threads: int, shared: int, carveout: int = _ALL_SHARED) -> int:
        """Returns the most that fit. A launch may get more shared memory than it prefers."""
        if shared > max(self._max_dynamic, DEFAULT_SHARED - self._static):
            return 0
        registers, barriers = self.function.registers, self.function.bounds.barriers
        total = self._static + shared
        return occupancy.blocks_per_sm(self.target, threads, registers, barriers, total, carveout)

    @property
    def preferred_carveout(self) -> int:
        by_config = occupancy.CARVEOUT_OF_CACHE_CONFIG[self.cache_config]
        return by_config if self.carveout == _DEFAULT_CARVEOUT else self.carveout

    def shared_on_sm(self, carveout: int) -> int:
        least = self._static + self.target.reserved_shared
        return occupancy.shared_on_sm(self.target, carveout, least)

    def error_of_cluster_query(self, launch: LaunchConfig) -> int:
        if launch.cluster and not all(launch.cluster):
            return Error.InvalidClusterSize
        if not all((*launch.grid, *launch.block)):
            return Error.InvalidValue
        is_given = launch.cluster or self.cluster
        return Error.InvalidClusterSize if is_given and self._cluster_fault(launch) else 0

    def largest_cluster(self, launch: LaunchConfig) -> int:
        fits = self.blocks_per_sm(math.prod(launch.block), launch.shared)
        return self.max_cluster if fits else 0

    def active_clusters(self, launch: LaunchConfig) -> int:
        """Returns an upper bound on the number of clusters that can be resident at once.

        A real chip may hold fewer, since it cannot form a cluster across its groups of SMs.
        """
        blocks = self.target.chip.sms * self.blocks_per_sm(math.prod(launch.block), launch.shared)
        return blocks // math.prod(launch.cluster or self.cluster)

    def resident_blocks(self, launch: LaunchConfig) -> int:
        """Returns an upper bound on the number of blocks that can be resident at once.

        The registers set no limit where their number is not known, as for PTX.
        """
        per_sm = self.blocks_per_sm(math.prod(self._block_of(launch)), launch.shared)
        cluster = math.prod(launch.cluster or self.cluster)
        return max(self.target.chip.sms * per_sm // cluster, 1) * cluster

    def _block_of(self, launch: LaunchConfig) -> Dim:
        bounds = self.function.bounds
        return bounds.block if bounds.blocks_are_clusters else launch.block

    def _too_much_shared(self, dynamic: int) -> str:
        parts = f" ({dynamic:,} dynamic and {self._static:,} static)" if self._static else ""
        return f"asks for {dynamic + self._static:,} bytes of shared memory{parts}"

    def refuse_setting(self, attribute: int, value: int) -> Refusal | None:
        allowed = self.target.chip.shared
        fits = 0 <= value <= allowed - self._static
        if attribute == FuncAttribute.MaxDynamicSharedMemorySize and not fits:
            reason = f"{self._too_much_shared(value)}, and {self.target} allows {allowed:,}"
            return Refusal(Error.InvalidValue, "shared-memory", reason)
        if attribute == FuncAttribute.PreferredSharedMemoryCarveout and not -1 <= value <= 100:
            return Refusal(Error.InvalidValue, "launch-limit", f"asks for a carveout of {value}%")
        axis, built = attribute - FuncAttribute.RequiredClusterWidth, self.function.bounds.cluster
        if 0 <= axis < len(built) and value != built[axis]:
            reason = f"sets its cluster's size, and was built for {_show(built)}"
            return Refusal(Error.InvalidValue, "launch-limit", reason)
        return None

    def refuse_launch(self, launch: LaunchConfig) -> Refusal | None:
        return self.absence or next(self._faults(launch), None)

    def _faults(self, launch: LaunchConfig) -> Iterator[Refusal]:
        bounds, target = self.function.bounds, self.target
        block = self._block_of(launch)
        threads, blocks = math.prod(block), math.prod(launch.grid)
        # Since CUDA 13, the runtime has no separate error code for a bad grid or block.
        shape = Error.InvalidConfiguration if 0 < launch.runtime < 13 else Error.InvalidValue
        for name, asked, most in (("grid", launch.grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not all(0 < size <= limit for size, limit in zip(asked, most, strict=True)):
                reason = f"asks for a {name} of {_show(asked)}, and {target} allows 1x1x1 to "
                yield Refusal(shape, "launch-limit", reason + _show(most))
        asks = f"asks for {threads:,} threads a block"
        if threads > MAX_THREADS:
            yield Refusal(shape, "launch-limit", f"{asks}, and {target} allows {MAX_THREADS:,}")
        if threads > (bounds.max_threads or threads):
            reason = f"{asks}, and its launch bounds allow {bounds.max_threads:,}"
            yield Refusal(Error.InvalidValue, "launch-limit", reason)
        if block != (bounds.block or block):
            reason = f"asks for a block of {_show(block)}, and was built for {_show(bounds.block)}"
            yield Refusal(Error.InvalidValue, "launch-limit", reason)
        if reason := self._cluster_fault(launch) or self._preferred_cluster_fault(launch):
            yield Refusal(Error.InvalidClusterSize, "launch-limit", reason)
        if launch.shared > self._max_dynamic:
            allowed = self._max_dynamic + self._static
            limit = "without opting in" if self.opted_in is None else "as it opted in to"
            short = f"may have {allowed:,} {limit}; {target} allows {target.chip.shared:,}"
            opt_in = FuncAttribute.MaxDynamicSharedMemorySize
            yield self.refuse_setting(opt_in, launch.shared) or Refusal(
                Error.InvalidValue,
                "shared-memory",
                f"{self._too_much_shared(launch.shared)}, and {short}",
            )
        if threads > (fit := self._warps_by_registers * WARP):
            reason = (
                f"{asks} with {self.function.registers} registers each, and the {REGISTERS:,} "
                f"registers of {target} hold {fit:,} such threads"
            )
            yield Refusal(Error.LaunchOutOfResources, "launch-limit", reason)
        resident = target.chip.sms * self.blocks_per_sm(threads, launch.shared)
        if launch.cooperative and blocks > resident:
            reason = f"asks for {blocks:,} cooperative blocks, and {target} holds {resident:,}"
            yield Refusal(Error.CooperativeLaunchTooLarge, "launch-limit", reason)

    def _cluster_fault(self, launch: LaunchConfig) -> str:
        bounds, cluster = self.function.bounds, launch.cluster or self.cluster
        if not cluster:
            return "needs a cluster size, and is given none" if bounds.needs_cluster else ""
        asks, size = f"asks for a cluster of {_show(cluster)}", math.prod(cluster)
        if any(own and own != given for own, given in zip(self.cluster, cluster, strict=False)):
            return f"{asks}, and was built for {_show(self.cluster)}"
        if size > 1 and not self.target.has_clusters:
            return f"{asks}, and {self.target} has no clusters"
        if not 0 < size <= max(self.max_cluster, 1):
            return f"{asks}, and {self.target} allows it 1 to {self.max_cluster} blocks"
        uneven = any(total % part for total, part in zip(launch.grid, cluster, strict=True))
        if uneven and not bounds.blocks_are_clusters:
            return f"{asks}, which does not divide its grid of {_show(launch.grid)}"
        return ""

    def _preferred_cluster_fault(self, launch: LaunchConfig) -> str:
        """Returns what is wrong with the launch's preferred cluster size, or an empty string.

        SM90 accepts a preferred cluster of any size, even past the launch bounds, although CUDA's
        headers do not allow that.
        """
        preferred, cluster = launch.preferred_cluster, launch.cluster or self.cluster or (1, 1, 1)
        if not preferred:
            return ""
        asks = f"prefers a cluster of {_show(preferred)}"
        if any(not size or size % part for size, part in zip(preferred, cluster, strict=True)):
            return f"{asks}, which is no multiple of its cluster of {_show(cluster)}"
        if any(total % size for total, size in zip(launch.grid, preferred, strict=True)):
            return f"{asks}, which does not divide its grid of {_show(launch.grid)}"
        return ""
