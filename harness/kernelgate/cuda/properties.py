"""The layout of `cudaDeviceProp`, and the attribute that each of its fields repeats."""

import ctypes
from collections.abc import Mapping
from ctypes import c_char, c_int, c_size_t, c_ubyte
from typing import Any, NamedTuple

from kernelgate.cuda.attributes import Attribute as A


class _Field(NamedTuple):
    name: str
    kind: Any
    # The attribute that the field repeats, or one for each element of an array. With None, the
    # field is zero unless `pack` sets it by name.
    holds: A | tuple[A, ...] | None = None
    # The only CUDA major that has this field, or None if both 12 and 13 have it.
    only_in: int | None = None


_FIELDS = (
    _Field("name", c_char * 256),
    _Field("uuid", c_ubyte * 16),
    _Field("luid", c_char * 8),
    _Field("luidDeviceNodeMask", c_int),
    _Field("totalGlobalMem", c_size_t),
    _Field("sharedMemPerBlock", c_size_t, A.MAX_SHARED_MEMORY_PER_BLOCK),
    _Field("regsPerBlock", c_int, A.MAX_REGISTERS_PER_BLOCK),
    _Field("warpSize", c_int, A.WARP_SIZE),
    _Field("memPitch", c_size_t, A.MAX_PITCH),
    _Field("maxThreadsPerBlock", c_int, A.MAX_THREADS_PER_BLOCK),
    _Field("maxThreadsDim", c_int * 3, (A.MAX_BLOCK_DIM_X, A.MAX_BLOCK_DIM_Y, A.MAX_BLOCK_DIM_Z)),
    _Field("maxGridSize", c_int * 3, (A.MAX_GRID_DIM_X, A.MAX_GRID_DIM_Y, A.MAX_GRID_DIM_Z)),
    _Field("clockRate", c_int, A.CLOCK_RATE, only_in=12),
    _Field("totalConstMem", c_size_t, A.TOTAL_CONSTANT_MEMORY),
    _Field("major", c_int, A.COMPUTE_CAPABILITY_MAJOR),
    _Field("minor", c_int, A.COMPUTE_CAPABILITY_MINOR),
    _Field("textureAlignment", c_size_t, A.TEXTURE_ALIGNMENT),
    _Field("texturePitchAlignment", c_size_t, A.TEXTURE_PITCH_ALIGNMENT),
    _Field("deviceOverlap", c_int, A.GPU_OVERLAP, only_in=12),
    _Field("multiProcessorCount", c_int, A.MULTIPROCESSOR_COUNT),
    _Field("kernelExecTimeoutEnabled", c_int, A.KERNEL_EXEC_TIMEOUT, only_in=12),
    _Field("integrated", c_int, A.INTEGRATED),
    _Field("canMapHostMemory", c_int, A.CAN_MAP_HOST_MEMORY),
    _Field("computeMode", c_int, A.COMPUTE_MODE, only_in=12),
    _Field("maxTexture1D", c_int),
    _Field("maxTexture1DMipmap", c_int),
    _Field("maxTexture1DLinear", c_int, only_in=12),
    _Field("maxTexture2D", c_int * 2),
    _Field("maxTexture2DMipmap", c_int * 2),
    _Field("maxTexture2DLinear", c_int * 3),
    _Field("maxTexture2DGather", c_int * 2),
    _Field("maxTexture3D", c_int * 3),
    _Field("maxTexture3DAlt", c_int * 3),
    _Field("maxTextureCubemap", c_int),
    _Field("maxTexture1DLayered", c_int * 2),
    _Field("maxTexture2DLayered", c_int * 3),
    _Field("maxTextureCubemapLayered", c_int * 2),
    _Field("maxSurface1D", c_int),
    _Field("maxSurface2D", c_int * 2),
    _Field("maxSurface3D", c_int * 3),
    _Field("maxSurface1DLayered", c_int * 2),
    _Field("maxSurface2DLayered", c_int * 3),
    _Field("maxSurfaceCubemap", c_int),
    _Field("maxSurfaceCubemapLayered", c_int * 2),
    _Field("surfaceAlignment", c_size_t, A.SURFACE_ALIGNMENT),
    _Field("concurrentKernels", c_int, A.CONCURRENT_KERNELS),
    _Field("ECCEnabled", c_int, A.ECC_ENABLED),
    _Field("pciBusID", c_int, A.PCI_BUS_ID),
    _Field("pciDeviceID", c_int, A.PCI_DEVICE_ID),
    _Field("pciDomainID", c_int, A.PCI_DOMAIN_ID),
    _Field("tccDriver", c_int, A.TCC_DRIVER),
    _Field("asyncEngineCount", c_int, A.ASYNC_ENGINE_COUNT),
    _Field("unifiedAddressing", c_int, A.UNIFIED_ADDRESSING),
    _Field("memoryClockRate", c_int, A.MEMORY_CLOCK_RATE, only_in=12),
    _Field("memoryBusWidth", c_int, A.GLOBAL_MEMORY_BUS_WIDTH),
    _Field("l2CacheSize", c_int, A.L2_CACHE_SIZE),
    _Field("persistingL2CacheMaxSize", c_int, A.MAX_PERSISTING_L2_CACHE_SIZE),
    _Field("maxThreadsPerMultiProcessor", c_int, A.MAX_THREADS_PER_MULTIPROCESSOR),
    _Field("streamPrioritiesSupported", c_int, A.STREAM_PRIORITIES_SUPPORTED),
    _Field("globalL1CacheSupported", c_int, A.GLOBAL_L1_CACHE_SUPPORTED),
    _Field("localL1CacheSupported", c_int, A.LOCAL_L1_CACHE_SUPPORTED),
    _Field("sharedMemPerMultiprocessor", c_size_t, A.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    _Field("regsPerMultiprocessor", c_int, A.MAX_REGISTERS_PER_MULTIPROCESSOR),
    _Field("managedMemory", c_int, A.MANAGED_MEMORY),
    _Field("isMultiGpuBoard", c_int, A.MULTI_GPU_BOARD),
    _Field("multiGpuBoardGroupID", c_int, A.MULTI_GPU_BOARD_GROUP_ID),
    _Field("hostNativeAtomicSupported", c_int, A.HOST_NATIVE_ATOMIC_SUPPORTED),
    _Field(
        "singleToDoublePrecisionPerfRatio",
        c_int,
        A.SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO,
        only_in=12,
    ),
    _Field("pageableMemoryAccess", c_int, A.PAGEABLE_MEMORY_ACCESS),
    _Field("concurrentManagedAccess", c_int, A.CONCURRENT_MANAGED_ACCESS),
    _Field("computePreemptionSupported", c_int, A.COMPUTE_PREEMPTION_SUPPORTED),
    _Field("canUseHostPointerForRegisteredMem", c_int, A.CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    _Field("cooperativeLaunch", c_int, A.COOPERATIVE_LAUNCH),
    _Field("cooperativeMultiDeviceLaunch", c_int, A.COOPERATIVE_MULTI_DEVICE_LAUNCH, only_in=12),
    _Field("sharedMemPerBlockOptin", c_size_t, A.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    _Field(
        "pageableMemoryAccessUsesHostPageTables",
        c_int,
        A.PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    ),
    _Field("directManagedMemAccessFromHost", c_int, A.DIRECT_MANAGED_MEM_ACCESS_FROM_HOST),
    _Field("maxBlocksPerMultiProcessor", c_int, A.MAX_BLOCKS_PER_MULTIPROCESSOR),
    _Field("accessPolicyMaxWindowSize", c_int, A.MAX_ACCESS_POLICY_WINDOW_SIZE),
    _Field("reservedSharedMemPerBlock", c_size_t, A.RESERVED_SHARED_MEMORY_PER_BLOCK),
    _Field("hostRegisterSupported", c_int, A.HOST_REGISTER_SUPPORTED),
    _Field("sparseCudaArraySupported", c_int, A.SPARSE_CUDA_ARRAY_SUPPORTED),
    _Field("hostRegisterReadOnlySupported", c_int, A.READ_ONLY_HOST_REGISTER_SUPPORTED),
    _Field("timelineSemaphoreInteropSupported", c_int, A.TIMELINE_SEMAPHORE_INTEROP_SUPPORTED),
    _Field("memoryPoolsSupported", c_int, A.MEMORY_POOLS_SUPPORTED),
    _Field("gpuDirectRDMASupported", c_int, A.GPU_DIRECT_RDMA_SUPPORTED),
    _Field("gpuDirectRDMAFlushWritesOptions", c_int, A.GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS),
    _Field("gpuDirectRDMAWritesOrdering", c_int, A.GPU_DIRECT_RDMA_WRITES_ORDERING),
    _Field("memoryPoolSupportedHandleTypes", c_int, A.MEMPOOL_SUPPORTED_HANDLE_TYPES),
    _Field("deferredMappingCudaArraySupported", c_int, A.DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED),
    _Field("ipcEventSupported", c_int, A.IPC_EVENT_SUPPORTED),
    _Field("clusterLaunch", c_int, A.CLUSTER_LAUNCH),
    _Field("unifiedFunctionPointers", c_int, A.UNIFIED_FUNCTION_POINTERS),
    _Field("reserved", c_int * 63, only_in=12),
    _Field("deviceNumaConfig", c_int, only_in=13),
    _Field("deviceNumaId", c_int, only_in=13),
    _Field("mpsEnabled", c_int, only_in=13),
    _Field("hostNumaId", c_int, only_in=13),
    _Field("gpuPciDeviceID", c_int, only_in=13),
    _Field("gpuPciSubsystemID", c_int, only_in=13),
    _Field("hostNumaMultinodeIpcSupported", c_int, only_in=13),
    _Field("reserved", c_int * 56, only_in=13),
)


def _fields(cuda_major: int) -> list[_Field]:
    return [field for field in _FIELDS if field.only_in in (None, cuda_major)]


def layout(cuda_major: int) -> type[ctypes.Structure]:
    """Returns the ctypes structure of `cudaDeviceProp` in CUDA 12 or 13."""
    members = [(field.name, field.kind) for field in _fields(cuda_major)]
    return type("cudaDeviceProp", (ctypes.Structure,), {"_fields_": members})


def pack(
    cuda_major: int, name: str, uuid: bytes, memory: int, attributes: Mapping[int, int]
) -> bytes:
    made = layout(cuda_major)(name=name.encode(), uuid=tuple(uuid), totalGlobalMem=memory)
    for field in _fields(cuda_major):
        if isinstance(field.holds, tuple):
            setattr(made, field.name, tuple(attributes[each] for each in field.holds))
        elif field.holds:
            setattr(made, field.name, attributes[field.holds])
    return bytes(made)
