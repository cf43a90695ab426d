"""The name, memory size, attributes and properties that the virtual GPU reports."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import cached_property

from kernelgate.cuda.attributes import Attribute as A
from kernelgate.cuda.properties import pack
from kernelgate.cuda.targets import Target
from kernelgate.errors import InputError
from kernelgate.support.parallel import memory

MAX_BLOCK, MAX_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
MAX_THREADS, REGISTERS, DEFAULT_SHARED, WARP = 1024, 65536, 49152, 32
MAX_DEVICES = 8

_LAST_ATTRIBUTE = A.ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED
# `_FEATURES` and `_FIGURES` hold an H200's values of attributes that no launch rule depends on.
_FEATURES = (
    A.GPU_OVERLAP,
    A.CAN_MAP_HOST_MEMORY,
    A.CONCURRENT_KERNELS,
    A.ECC_ENABLED,
    A.UNIFIED_ADDRESSING,
    A.CAN_TEX2D_GATHER,
    A.STREAM_PRIORITIES_SUPPORTED,
    A.GLOBAL_L1_CACHE_SUPPORTED,
    A.LOCAL_L1_CACHE_SUPPORTED,
    A.MANAGED_MEMORY,
    A.CONCURRENT_MANAGED_ACCESS,
    A.COMPUTE_PREEMPTION_SUPPORTED,
    A.CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    A.COOPERATIVE_LAUNCH,
    A.COOPERATIVE_MULTI_DEVICE_LAUNCH,
    A.HOST_REGISTER_SUPPORTED,
    A.VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    A.HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
    A.SPARSE_CUDA_ARRAY_SUPPORTED,
    A.READ_ONLY_HOST_REGISTER_SUPPORTED,
    A.TIMELINE_SEMAPHORE_INTEROP_SUPPORTED,
    A.MEMORY_POOLS_SUPPORTED,
    A.GPU_DIRECT_RDMA_SUPPORTED,
    A.CAN_USE_64_BIT_STREAM_MEM_OPS,
    A.CAN_USE_STREAM_WAIT_VALUE_NOR,
    A.IPC_EVENT_SUPPORTED,
    A.HOST_MEMORY_POOLS_SUPPORTED,
)
_FIGURES = {
    A.TOTAL_CONSTANT_MEMORY: 65536,
    A.MAX_PITCH: 2**31 - 1,
    A.CLOCK_RATE: 1980000,
    A.TEXTURE_ALIGNMENT: 512,
    A.SURFACE_ALIGNMENT: 512,
    A.MEMORY_CLOCK_RATE: 3201000,
    A.GLOBAL_MEMORY_BUS_WIDTH: 6016,
    A.L2_CACHE_SIZE: 62914560,
    A.ASYNC_ENGINE_COUNT: 3,
    A.TEXTURE_PITCH_ALIGNMENT: 32,
    A.SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: 2,
    A.MAX_PERSISTING_L2_CACHE_SIZE: 39321600,
    A.MAX_ACCESS_POLICY_WINDOW_SIZE: 2**27,
    A.GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS: 1,
    A.GPU_DIRECT_RDMA_WRITES_ORDERING: 100,
    A.MEMPOOL_SUPPORTED_HANDLE_TYPES: 9,
}
_LIMITS = {
    A.MAX_THREADS_PER_BLOCK: MAX_THREADS,
    **dict(zip((A.MAX_BLOCK_DIM_X, A.MAX_BLOCK_DIM_Y, A.MAX_BLOCK_DIM_Z), MAX_BLOCK, strict=True)),
    **dict(zip((A.MAX_GRID_DIM_X, A.MAX_GRID_DIM_Y, A.MAX_GRID_DIM_Z), MAX_GRID, strict=True)),
    A.MAX_SHARED_MEMORY_PER_BLOCK: DEFAULT_SHARED,
    A.WARP_SIZE: WARP,
    A.MAX_REGISTERS_PER_BLOCK: REGISTERS,
    A.MAX_REGISTERS_PER_MULTIPROCESSOR: REGISTERS,
}
# These features arrived with thread block clusters, in SM90.
_HOPPER_FEATURES = (
    A.CLUSTER_LAUNCH,
    A.DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
    A.TENSOR_MAP_ACCESS_SUPPORTED,
    A.UNIFIED_FUNCTION_POINTERS,
)
# Where NVIDIA has published that a GPU differs from those, by its arch.
_PUBLISHED = {
    121: {
        A.GPU_DIRECT_RDMA_SUPPORTED: 0,
        A.GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS: 0,
        A.GPU_DIRECT_RDMA_WRITES_ORDERING: 0,
        A.PAGEABLE_MEMORY_ACCESS: 1,
        A.PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: 1,
    }
}


@dataclass(frozen=True)
class Device:
    target: Target
    # How many such devices the virtual machine has.
    count: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_DEVICES:
            raise InputError(f"Cannot have {self.count} devices. Ask for 1 to {MAX_DEVICES}.")

    @property
    def name(self) -> str:
        return f"NVIDIA {self.target.chip.like} (virtual)"

    def uuid_of(self, number: int) -> bytes:
        return hashlib.sha256(self.name.encode() + bytes(number)).digest()[:16]

    @cached_property
    def memory(self) -> int:
        """The memory size that each device reports, in bytes.

        Device memory is really the host's, and servers fill all that is reported. By default the
        devices therefore share at most half of the host's memory.
        """
        given = os.environ.get("KERNELGATE_VIRTUAL_GIB", "").strip()
        if given and not re.fullmatch(r"\d{1,6}(\.\d+)?", given):
            raise InputError(f"KERNELGATE_VIRTUAL_GIB is {given!r}. Write a number, such as 16.")
        share = memory() // 2 // self.count
        return int(float(given) * 2**30) if given else min(self.target.chip.gib << 30, share)

    @cached_property
    def attributes(self) -> dict[int, int]:
        """The value of every attribute that the driver knows. An attribute not set here is zero."""
        target, chip = self.target, self.target.chip
        given = {
            **dict.fromkeys(_FEATURES, 1),
            **dict.fromkeys(_HOPPER_FEATURES, int(target.has_clusters)),
            **_FIGURES,
            **_LIMITS,
            A.COMPUTE_CAPABILITY_MAJOR: target.arch // 10,
            A.COMPUTE_CAPABILITY_MINOR: target.arch % 10,
            A.MULTIPROCESSOR_COUNT: chip.sms,
            A.MAX_THREADS_PER_MULTIPROCESSOR: chip.threads,
            A.MAX_BLOCKS_PER_MULTIPROCESSOR: chip.blocks,
            A.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: chip.shared + target.reserved_shared,
            A.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: chip.shared,
            A.RESERVED_SHARED_MEMORY_PER_BLOCK: target.reserved_shared,
            A.MEM_SYNC_DOMAIN_COUNT: 4 if target.has_clusters else 1,
            # A GPU that ships with only one kind of CPU shares that CPU's memory.
            A.INTEGRATED: int(bool(target.host)),
            **_PUBLISHED.get(target.arch, {}),
        }
        zeros = dict.fromkeys(range(1, _LAST_ATTRIBUTE + 1), 0)
        return zeros | {int(key): value for key, value in given.items()}

    def properties(self, cuda_major: int, number: int = 0) -> bytes:
        attributes = self.attributes | {A.PCI_BUS_ID: number}
        return pack(cuda_major, self.name, self.uuid_of(number), self.memory, attributes)
