"""The steps that the cases of the runtime and the driver are drawn from, by topic.

A line is a step, whose calls are separated by `;`. `{a|b}` is a choice. A variable that ends in `#`
is one of two, and the same throughout its step. One that ends in `%` is chosen each time. `@`
stands for the thread, so that no thread destroys another's context.

No step uses managed memory, a destroyed handle or a null pointer for a result, and none can hang.
A step that may fault waits for the device, so that the next call sees the fault on any GPU.
"""

M = 1 << 20
HUGE = 1 << 50
ONE = f"{1 << 32 | 1} 1"
WARP = f"{1 << 32 | 32} 1"
FLAGS = "{0|0|0|1|1|2|3|4|8|99}"
DEVICE = "{0|0|0|0|0|0|1|-1}"
STREAM = "{stream#|stream#|stream#|0|2}"
WAIT = "cudaDeviceSynchronize"
ARGUMENTS = "[PP [P fixed ] [Q 7 ] ]"
NO_ARGUMENTS = "[PP [P 0 ] [Q 0 ] ]"
KERNEL = "{put|put|barriers|locals|shares|registers|pairs}"
LOCATION = "{1 0|1 0|1 0|1 0|1 0|1 0|1 1|0 0|9 0}"
WINDOW = f"fixed {{0|4096|{M}|{1 << 30}}} {{1|1|0|2}} {{0|1|2|2|5}} {{0|1|1|2}}"

SETUP = f"""
cudaMalloc >fixed 4096; cudaMemset fixed 0 4096; cudaMallocHost >locked 4096; {WAIT}
cudaStreamCreateWithFlags >stream0 {{0|1}}; cudaStreamCreateWithFlags >stream1 {{0|1}}
cudaEventCreateWithFlags >event0 {{0|2}}; cudaEventCreateWithFlags >event1 {{0|2}}
cudaGetFuncBySymbol >function0 put; cudaGetFuncBySymbol >function1 {KERNEL}
"""

ERRORS = """
cudaGetLastError
cudaPeekAtLastError
"""

DEVICES = f"""
cuInit {{0|0|0|1}}
cuDeviceGetCount ?i
cuDeviceGet ?i {DEVICE}
cuDeviceGetAttribute ?i {{1|8|10|75|76|97|0|9999}} {DEVICE}
cuDeviceGetName ? {{100|100|4}} {DEVICE}
cuDeviceGetUuid_v2 ? {DEVICE}
cuDeviceGetPCIBusId ? {{20|20|4|0}} {DEVICE}
cuDeviceComputeCapability ?i ?i {DEVICE}
cuDeviceTotalMem_v2 ? {DEVICE}
cuDeviceCanAccessPeer ?i {DEVICE} {DEVICE}
cuModuleGetLoadingMode ?i
cuGetErrorName {{1|201|5000}} ?
cuGetErrorString {{1|201|5000}} ?
cudaGetDeviceCount ?i
cudaGetDevice ?i
cudaSetDevice {DEVICE}
cudaInitDevice {DEVICE} {{0|4}} {{0|0|1|2}}
cudaGetDeviceProperties ? {DEVICE}
cudaDeviceGetAttribute ?i {{1|8|75|97|0|9999}} {DEVICE}
cudaDeviceGetPCIBusId ? 20 {DEVICE}
cudaDeviceCanAccessPeer ?i {DEVICE} {DEVICE}
cudaDeviceEnablePeerAccess {{0|1}} 0
cudaDeviceDisablePeerAccess {{0|1}}
cudaDriverGetVersion ?
cudaRuntimeGetVersion ?
cudaSetDeviceFlags {{0|1|2|3|4|8|12|16|4096}}
cudaGetDeviceFlags ?I
cudaDeviceGetStreamPriorityRange ?i ?i
cudaDeviceSetCacheConfig {{0|1|3|4}}
cudaCtxResetPersistingL2Cache
cudaMemGetInfo ? ?
cudaThreadExchangeStreamCaptureMode [i 0 ]
cuThreadExchangeStreamCaptureMode [i 0 ]
{WAIT}
cuCtxSynchronize
cuCtxGetStreamPriorityRange ?i ?i
cuMemGetInfo_v2 ? ?
"""

CONTEXTS = f"""
cuInit 0
cuCtxGetCurrent ?P
cuCtxGetCurrent ?P
cuCtxGetDevice ?i
cuCtxGetDevice_v2 ?i {{0|primary|context@#}}
cuDevicePrimaryCtxRetain >primary {DEVICE}
cuDevicePrimaryCtxRetain >primary 0; cuDevicePrimaryCtxRetain ?P 0; cuDevicePrimaryCtxRelease_v2 0
cuDevicePrimaryCtxGetState {DEVICE} ?I ?i
cuCtxCreate_v2 >context@# {{0|0|4|8|3|4096}} {DEVICE}
cuCtxCreate_v4 >context@# 0 {{0|0|1|4|7}} {DEVICE}
cuCtxDestroy_v2 !context@#
cuCtxSetCurrent {{0|primary|context@#}}
cuCtxPushCurrent_v2 {{primary|context@#}}
cuCtxPopCurrent_v2 ?P
cuStreamGetCtx 0 ?P
cuStreamCreate >own 0; cuStreamGetCtx own ?P; cuStreamDestroy_v2 !own
cuEventCreate >own 0; cuEventDestroy_v2 !own
cuMemAlloc_v2 >own 4096; cuMemFree_v2 !own
cuModuleLoadData >own image; cuModuleUnload !own
cuLibraryLoadData >own image 0 0 0 0 0 0; cuLibraryGetKernel ? own 'put; cuLibraryUnload !own
cudaMalloc >own 4096; cudaFree !own
cudaFree 0
"""

LIMITS = f"""
{{cudaDeviceGetLimit|cuCtxGetLimit}} ?Q {{0|0|2|2|3|4|5|6|99}}
{{cudaDeviceSetLimit|cuCtxSetLimit}} 0 {{1024|1000|4096|{M}}}
{{cudaDeviceSetLimit|cuCtxSetLimit}} 2 {{{4 * M}|{8 * M}|{64 * M}|{128 * M}}}
{{cudaDeviceSetLimit|cuCtxSetLimit}} {{5 32|5 128|5 256|6 0|6 {HUGE}|99 0}}
cudaLaunchKernel mallocs {ONE} {ONE} [PP [P locked ] [Q {{64|{M}|{32 * M}|{256 * M}}} ] ] 0 0; {WAIT}; cudaMemcpy ?i locked 4 4
"""

STREAMS = f"""
{{cudaStreamCreateWithFlags|cuStreamCreate}} >stream# {FLAGS}
{{cudaStreamCreateWithPriority|cuStreamCreateWithPriority}} >stream# {FLAGS} {{0|-1|-5|-100|3}}
cudaStreamCreate >stream#
{{cudaStreamDestroy|cuStreamDestroy_v2}} {{!stream#|!stream#|0|1|2}}
{{cudaStreamGetPriority|cuStreamGetPriority}} {STREAM} ?i
{{cudaStreamGetFlags|cuStreamGetFlags}} {STREAM} ?I
{{cudaStreamGetId|cuStreamGetId}} {STREAM} ?
{{cudaStreamGetDevice|cuStreamGetDevice}} {STREAM} ?i
{{cudaStreamSynchronize|cuStreamSynchronize|cudaStreamQuery|cuStreamQuery}} {STREAM}
{{cudaStreamIsCapturing|cuStreamIsCapturing}} {STREAM} ?i
{{cudaStreamWaitEvent|cuStreamWaitEvent}} {STREAM} event# {{0|0|0|0|1|2}}
{{cudaLaunchHostFunc|cuLaunchHostFunc}} {STREAM} callback 0
{{cudaStreamAddCallback|cuStreamAddCallback}} {STREAM} callback 0 {{0|0|1}}
cudaStreamSetAttribute {STREAM} 1 [PQfii {WINDOW} ]
cudaStreamSetAttribute {STREAM} {{3|8|10|2|99}} [i {{0|1|2|9}} ]
{{cudaEventCreateWithFlags|cuEventCreate}} >event# {{0|1|2|3|4|6|7|8|99}}
cudaEventCreate >event#
{{cudaEventDestroy|cuEventDestroy_v2}} !event#
{{cudaEventRecord|cuEventRecord}} event# {STREAM}
{{cudaEventRecordWithFlags|cuEventRecordWithFlags}} event# {STREAM} {{0|0|1|2}}
{{cudaEventSynchronize|cuEventSynchronize|cudaEventQuery|cuEventQuery}} event#
{{cudaEventElapsedTime|cuEventElapsedTime_v2}} ? event% event%
{{cudaIpcGetEventHandle|cuIpcGetEventHandle}} ? event#
"""

ANY = "{mem#|mem#|mem#+256|pinned#|pinned#+256|pageable|fixed}"
ON_DEVICE = "{mem%|mem%|mem%+256|fixed|pinned%}"
ON_HOST = "{pinned%|pageable|locked}"
SIZE = f"{{0|4|4|256|4096|{2 * M}}}"
MEMORY = f"""
{{cudaMalloc|cuMemAlloc_v2}} >mem# {{4096|4096|{M}|{M}|0|{HUGE}}}
cudaMallocPitch >mem# ?Q {{400|513|0}} {{9|9|0}}
cuMemAllocPitch_v2 >mem# ?Q {{400|513|0}} {{9|9|0}} {{4|16|3}}
{{cudaFree|cuMemFree_v2}} {{!mem#|!mem#|!mem#|mem#+256|pageable}}
{{cudaHostAlloc|cuMemHostAlloc}} >pinned# {{4096|{M}|{M}|0}} {FLAGS}
{{cudaMallocHost|cuMemAllocHost_v2}} >pinned# {{4096|{M}|0}}
{{cudaFreeHost|cuMemFreeHost}} {{!pinned#|!pinned#|pinned#+256|pageable|mem#}}
{{cudaHostRegister|cuMemHostRegister_v2}} {{pageable|pageable|pageable+4096|pinned#|0}} {{0|4096|{4 * M}}} {{0|0|0|1|2|3|16}}
{{cudaHostUnregister|cuMemHostUnregister}} {{pageable|pageable|pageable+4096|pinned#|0}}
{{cudaHostGetDevicePointer|cuMemHostGetDevicePointer_v2}} ? {ANY} {{0|0|0|1}}
cudaPointerGetAttributes ?iiPP {ANY}
cuPointerGetAttribute {{?i 2|?P 3|?P 4|?i 8|?i 9|?P 11|?Q 12|? 1|? 0|? 99}} {ANY}
cuPointerGetAttributes 2 [ii 2 8 ] [PP ?i ?i ] {ANY}
cuMemGetAddressRange_v2 ?P ?Q {ANY}
{{cudaIpcGetMemHandle|cuIpcGetMemHandle}} ? {ANY}
{{cudaIpcCloseMemHandle|cuIpcCloseMemHandle}} {{pageable|0}}
cudaMemPrefetchAsync {{mem#|fixed|locked}} {{0|4|4}} 1 0 {STREAM}
cudaMemAdvise {{mem#|fixed|locked}} 4 {{1|3|5|99}} 1
cudaMemcpy {ON_DEVICE} {ON_HOST} {SIZE} {{1|1|4|7}}
cudaMemcpy {ON_HOST} {ON_DEVICE} {SIZE} {{2|2|4}}
cudaMemcpy {ANY} {{locked|pageable+{4 * M}}} {SIZE} {{0|1|2|3|4}}
cudaMemcpyAsync {ON_DEVICE} fixed+2048 {SIZE} {{3|4}} {STREAM}; {WAIT}
cudaMemcpy2D {ON_DEVICE} {{64|512}} {ON_HOST} {{64|512}} {{0|64|100}} {{1|4|5000}} 1
cuMemcpyHtoD_v2 {ON_DEVICE} {ON_HOST} {SIZE}
cuMemcpyDtoH_v2 {ON_HOST} {ON_DEVICE} {SIZE}
{{cuMemcpyDtoD_v2|cuMemcpy}} {ON_DEVICE} fixed+2048 {SIZE}; {WAIT}
{{cuMemcpyAsync|cuMemcpyDtoDAsync_v2}} {ON_DEVICE} fixed+2048 {SIZE} {STREAM}; {WAIT}
cudaMemcpyPeer mem# {DEVICE} fixed {DEVICE} {SIZE}; {WAIT}
{{cudaMemset|cuMemsetD8_v2|cuMemsetD16_v2|cuMemsetD32_v2}} {{{ANY}|mem#+1}} 1 {SIZE}; {WAIT}
{{cudaMemsetAsync|cuMemsetD8Async|cuMemsetD32Async}} {ON_DEVICE} 1 {SIZE} {STREAM}; {WAIT}
{{cudaMemset2D|cuMemsetD2D8_v2}} {ON_DEVICE} {{64|512}} 1 {{0|64|100}} {{1|4|5000}}; {WAIT}
cudaMemcpyToSymbol variable {{pageable|locked|fixed}} {{0|4|16|20}} {{0|0|12|16}} {{1|1|4|3|2|0}}
cudaMemcpyFromSymbol {{pageable|locked|fixed}} variable {{0|4|16|20}} {{0|0|12|16}} {{2|2|4|3|1|0}}
cudaGetSymbolSize ?Q variable
cudaGetSymbolAddress ? variable
cuTensorMapEncodeTiled ? 7 1 {{fixed|fixed|fixed+4}} [Q 64 ] [Q 0 ] [I {{16|16|3|300}} ] [I 1 ] 0 0 0 0
"""

PROPERTIES = f"[iiii {{1|1|1|1|1|1|0|7}} {{0|0|0|1|1|64}} {LOCATION} ]"
PAGES = f"{{{2 * M}|{2 * M}|{2 * M}|{2 * M}|{4 * M}|4096|0}}"
PLACE = f"{{range#|range#|range#|range#|range#+{2 * M}|range#+4096}}"
MAPPINGS = f"""
cuMemGetAllocationGranularity ?Q {PROPERTIES} {{0|0|1|2}}
cuMemAddressReserve >range# {{{8 * M}|{8 * M}|{8 * M}|{2 * M}|4096|0}} {{0|0|{4 * M}|3}} 0 {{0|0|0|0|1}}
cuMemAddressFree !range# {{{8 * M}|{8 * M}|{2 * M}}}
cuMemCreate >block# {PAGES} {PROPERTIES} {{0|0|0|0|1}}
cuMemRelease !block#
cuMemMap {PLACE} {PAGES} {{0|0|0|0|{2 * M}}} block% {{0|0|0|0|1}}
cuMemAddressReserve >range# {8 * M} 0 0 0; cuMemCreate >block# {2 * M} [iiii 1 {{0|1}} 1 0 ] 0; cuMemMap range# {2 * M} 0 block# 0; cuMemSetAccess range# {2 * M} [iii 1 0 {{3|3|3|1|0}} ] 1
cuMemSetAccess {PLACE} {PAGES} [iii {LOCATION} {{3|3|1|0|2}} ] {{1|1|1|0}}
cuMemUnmap {PLACE} {PAGES}
cuMemExportToShareableHandle ? block# {{1|1|0}} {{0|0|1}}
cuMemGetAddressRange_v2 ?P ?Q {PLACE}
cudaPointerGetAttributes ?iiPP {PLACE}
cuPointerGetAttribute {{?i 2|?P 3|?i 9|?P 11|?Q 12}} {PLACE}
cuIpcGetMemHandle ? range#
cudaFree range#+4096
"""
# A copy may take an address that CUDA does not know for the host's, so these map the range first.
ACCESSES = f"""
cuMemAddressReserve >own {4 * M} 0 0 0; cuMemCreate >block# {2 * M} [iiii 1 0 1 0 ] 0; cuMemMap own {2 * M} 0 block# 0; cuMemSetAccess own {2 * M} [iii 1 0 {{3|3|1|0}} ] 1; {{cuMemsetD8_v2 own 1 {{4|{4 * M}}}|cuMemcpyHtoD_v2 own locked 4|cuMemcpyDtoH_v2 locked own 4|cudaLaunchKernel put {ONE} {ONE} [PP [P own ] [Q 7 ] ] 0 0}}; {WAIT}
"""

POOLS = f"""
{{cudaMemPoolCreate|cuMemPoolCreate}} >pool# [iiiiPQ {{1|1|1|1|0}} {{0|0|1|64}} {LOCATION} 0 {{0|0|{64 * M}}} ]
{{cudaMemPoolDestroy|cuMemPoolDestroy}} {{!pool#|!pool#|usual}}
{{cudaDeviceGetDefaultMemPool|cuDeviceGetDefaultMemPool}} >usual {DEVICE}
{{cudaDeviceGetMemPool|cuDeviceGetMemPool}} ?P {DEVICE}
{{cudaDeviceSetMemPool|cuDeviceSetMemPool}} {DEVICE} {{pool#|usual}}
{{cudaMemPoolGetAttribute|cuMemPoolGetAttribute}} {{pool#|usual}} {{1 ?i|3 ?i|4 ?Q|7 ?Q|0 ?|99 ?}}
{{cudaMemPoolSetAttribute|cuMemPoolSetAttribute}} {{pool#|usual}} {{1|2|4|4|5|6|8|99}} [Q {{0|1|12345}} ]
{{cudaMemPoolTrimTo|cuMemPoolTrimTo}} {{pool#|usual}} {{0|{M}}}
{{cudaMemPoolSetAccess|cuMemPoolSetAccess}} {{pool#|usual}} [iii {LOCATION} {{3|3|1|0|2}} ] 1
{{cudaMemPoolGetAccess|cuMemPoolGetAccess}} ?i {{pool#|usual}} [ii {LOCATION} ]
{{cudaMallocAsync|cuMemAllocAsync}} >mem# {{4096|{M}|{M}|0}} {STREAM}; {WAIT}
{{cudaMallocFromPoolAsync|cuMemAllocFromPoolAsync}} >mem# {{4096|{M}|0|{128 * M}}} {{pool#|usual}} {STREAM}; {WAIT}
{{cudaFreeAsync|cuMemFreeAsync}} {{!mem#|!mem#|mem#+256|pageable}} {STREAM}; {WAIT}
cudaFree !mem#
cudaIpcGetMemHandle ? mem#
cudaPointerGetAttributes ?iiPP mem#
cudaMemset mem# 0 4096; {WAIT}
{{cudaDeviceGetGraphMemAttribute|cuDeviceGetGraphMemAttribute}} {DEVICE} {{0|1|2|3|9}} ?Q
{{cudaDeviceGraphMemTrim|cuDeviceGraphMemTrim}} {DEVICE}
"""

CAPTURES = f"""
{{cudaStreamBeginCapture|cuStreamBeginCapture_v2}} {{stream#|stream#|stream#|0}} {{0|0|1|2|2|3}}
{{cudaStreamEndCapture|cuStreamEndCapture}} stream# >graph%
cudaStreamEndCapture stream0 >graph0; cudaStreamEndCapture stream1 >graph1
{{cudaStreamIsCapturing|cuStreamIsCapturing}} {STREAM} ?i
cudaStreamGetCaptureInfo stream# ?i ? ? ? ? ?Q
cudaLaunchKernel put {ONE} {ONE} {ARGUMENTS} 0 {STREAM}
cuLaunchKernel function0 1 1 1 {{1|1|1|2000}} 1 1 0 {STREAM} {ARGUMENTS} 0
cudaMemsetAsync fixed 0 4 {STREAM}
cudaMemcpyAsync {{fixed locked|locked fixed}} 4 4 {STREAM}
cudaEventRecord event# stream%
cudaStreamWaitEvent stream% event# 0
cudaEventRecord event# stream%; cudaStreamWaitEvent stream% event# 0
{{cudaEventQuery event#|cudaStreamQuery stream#|cudaStreamSynchronize stream#|{WAIT}}}
{{cudaMalloc >mem# 4096|cudaFree !mem#|cudaMemGetInfo ? ?|cudaMemcpy fixed locked 4 4}}
{{cudaStreamGetFlags|cudaStreamGetPriority}} stream# ?i
{{cudaThreadExchangeStreamCaptureMode|cuThreadExchangeStreamCaptureMode}} [i {{0|1|2|3}} ]
{{cudaGraphGetNodes|cudaGraphGetRootNodes}} graph# 0 ?Q
cudaGraphInstantiateWithFlags >instance# graph% 0
cudaGraphLaunch instance# {STREAM}
"""

AFTER = "{0 0|0 0|[P node% ] 1|[PP node% node% ] 2}"
KERNEL_NODE = f"[PIIIIIIIPP {{put|put|barriers}} {{1|1|1|0}} 1 1 {{1|32|32|2000}} 1 1 {{0|0|0|{M}}} {ARGUMENTS} 0 ]"
FILL = "[PQIIQQ {fixed|fixed|fixed|pageable} 0 1 {1|4|4|3} {4|4|0|5000} 1 ]"
# Nodes are only added to `graph0`, which is never destroyed, so no handle of a node dangles.
GRAPHS = f"""
{{cudaGraphCreate|cuGraphCreate}} >graph1 {{0|0|1}}
{{cudaGraphClone|cuGraphClone}} >graph1 graph0
{{cudaGraphDestroy|cuGraphDestroy}} !graph1
{{cudaGraphAddEmptyNode|cuGraphAddEmptyNode}} >node# graph0 {AFTER}
cudaGraphAddKernelNode >node# graph0 {AFTER} {KERNEL_NODE}
cudaGraphAddMemsetNode >node# graph0 {AFTER} {FILL}
cudaGraphAddMemcpyNode1D >node# graph0 {AFTER} fixed locked {{4|4|0|5000}} {{1|4|7}}
{{cudaGraphAddHostNode|cuGraphAddHostNode}} >node# graph0 {AFTER} [PP {{callback|callback|0}} 0 ]
{{cudaGraphAddEventRecordNode|cuGraphAddEventRecordNode}} >node# graph0 {AFTER} {{event0|event0|0}}
cudaGraphAddChildGraphNode >node# graph0 {AFTER} graph1
{{cudaGraphAddDependencies|cudaGraphRemoveDependencies}} graph0 [P node% ] [P node% ] 0 1
{{cudaGraphDestroyNode|cuGraphDestroyNode}} !node#
{{cudaGraphNodeGetType|cuGraphNodeGetType}} node# ?i
{{cudaGraphGetNodes|cuGraphGetNodes|cudaGraphGetRootNodes}} graph# 0 ?Q
cudaGraphGetEdges graph# 0 0 0 ?Q
{{cudaGraphNodeGetDependencies|cudaGraphNodeGetDependentNodes}} node# 0 0 ?Q
cudaGraphNodeFindInClone ? node# graph1
cudaGraphKernelNodeSetParams node# {KERNEL_NODE}
cudaGraphMemsetNodeSetParams node# {FILL}
{{cudaGraphKernelNodeGetParams|cudaGraphMemsetNodeGetParams|cudaGraphHostNodeGetParams}} node# ?
{{cudaGraphInstantiateWithFlags|cuGraphInstantiateWithFlags}} >instance# graph0 {{0|0|0|1|8|2|64}}
{{cudaGraphExecDestroy|cuGraphExecDestroy}} !instance#
{{cudaGraphLaunch|cuGraphLaunch|cudaGraphUpload}} instance# {STREAM}; {WAIT}
cudaGraphExecGetFlags instance# ?Q
cudaGraphExecKernelNodeSetParams instance# node% {KERNEL_NODE}
cudaGraphNodeSetEnabled instance# node% {{0|1}}
cudaGraphExecUpdate instance# graph0 ?i
cudaUserObjectCreate >own 0 callback {{1|1|0}} {{1|1|0}}; cudaGraphRetainUserObject graph0 own 1 {{0|1|2}}
"""

THREADS = "{32|32|64|96|128|256|512|1024|1|2000|0}"
SHARED = "{0|0|0|1000|16384|49152|50000|100000|232448|300000}"
ATTRIBUTE = f"{{8 {SHARED}|8 {SHARED}|9 {{-1|0|10|25|50|100|101|-2}}|11 {{2|4|0}}|12 1|13 1|14 {{0|1|2}}|15 {{0|1|2|3}}|10 1|0 1|99 1}}"
CLUSTER = "[i4xIII 4 {1|2|2|4|8|16|3|0} 1 1 ]"
LAUNCH_ATTRIBUTE = (
    f"{{{CLUSTER}|{CLUSTER}|[i4xPQfii 1 {WINDOW} ]|[i4xi {{0|2|3|5|6|8|10|14}} {{0|1|1|9|200}} ]}}"
)
GRID = "{1|2|2|16|16|0} 1 1"
FUNCTIONS = f"""
cudaGetFuncBySymbol >function1 {KERNEL}
cudaFuncGetAttributes ?QQQiiiiiiiiiiiii {KERNEL}
cuFuncGetAttribute ?i {{0|1|2|3|4|5|6|7|8|9|10|11|14|15|99}} function#
cudaFuncSetAttribute {KERNEL} {ATTRIBUTE}
cuFuncSetAttribute function# {ATTRIBUTE}
cuFuncSetAttribute function1 11 {{1|2|4}}; cuFuncSetAttribute function1 12 1; cuFuncSetAttribute function1 13 1
{{cudaFuncSetCacheConfig {KERNEL}|cuFuncSetCacheConfig function#}} {{0|1|2|3|4}}
{{cudaFuncGetName ? {KERNEL}|cuFuncGetName ? function#|cuFuncGetModule ? function#}}
{{cudaFuncGetParamInfo {KERNEL}|cuFuncGetParamInfo function#}} {{0|1|2}} ?Q ?Q
cudaOccupancyMaxActiveBlocksPerMultiprocessor ?i {KERNEL} {THREADS} {SHARED}
cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags ?i {KERNEL} {THREADS} {SHARED} {{0|0|1|2}}
cuOccupancyMaxActiveBlocksPerMultiprocessor ?i function# {THREADS} {SHARED}
cudaFuncSetAttribute put 9 {{0|5|10|30|60|100}}; cuOccupancyMaxActiveBlocksPerMultiprocessor ?i function0 {THREADS} {SHARED}
cuOccupancyMaxPotentialBlockSize ?i ?i function# 0 {SHARED} {{0|0|100|512|-1}}
cudaOccupancyAvailableDynamicSMemPerBlock ?Q {KERNEL} {{1|2|8|100|0}} {THREADS}
cudaOccupancyMaxActiveClusters ? {KERNEL} [IIIIIIQPPI {GRID} {THREADS} 1 1 {SHARED} 0 {CLUSTER} {{1|1|0}} ]
cudaOccupancyMaxPotentialClusterSize ?i {KERNEL} [IIIIIIQPPI {GRID} {THREADS} 1 1 {SHARED} 0 0 0 ]
cudaLaunchKernelExC [IIIIIIQPPI {GRID} {{32|32|32|512}} 1 1 {{0|0|0|{SHARED}}} {STREAM} {LAUNCH_ATTRIBUTE} {{1|1|1|0}} ] {KERNEL} {NO_ARGUMENTS}
cuLaunchKernelEx [IIIIIIIPPI {GRID} 32 1 1 {{0|0|{SHARED}}} {STREAM} {LAUNCH_ATTRIBUTE} 1 ] function# {NO_ARGUMENTS} 0
cuLaunchKernel function0 {GRID} {THREADS} 1 1 {SHARED} {STREAM} {{{NO_ARGUMENTS}|{NO_ARGUMENTS}|0}} 0
cudaLaunchCooperativeKernel put {{{ONE}|{1 << 32 | 9999} 1}} {WARP} {NO_ARGUMENTS} 0 {STREAM}
"""

BODY = "{|||.reg~.b8~c,f;cvt.rn.satfinite.e2m1x2.f32~c,0f00000000,0f00000000;|nonsense;}"
PTX = f"'.version~{{8.0|8.7|8.7|99.9}}~.target~{{sm_90|sm_90|sm_80|sm_100}}~.address_size~64~.visible~.entry~k()<{BODY}ret;>"
MODULES = f"""
{{cuModuleLoadData|cuModuleLoadFatBinary}} >module# image
cuModuleLoadData >module# {PTX}
cuModuleLoad >module# '/absent
cuModuleUnload !module#
cuModuleGetFunction ? module# {{'put|'k|'absent}}
cuModuleGetGlobal_v2 ? ?Q module# {{'variable|'absent}}
cuModuleGetFunctionCount ?I module#
{{cuLibraryLoadData|cudaLibraryLoadData}} >library# image 0 0 0 0 0 0
{{cuLibraryUnload|cudaLibraryUnload}} !library#
{{cuLibraryGetKernel|cudaLibraryGetKernel}} ? library# {{'put|'absent}}
{{cuLibraryGetGlobal|cudaLibraryGetGlobal}} ? ?Q library# {{'variable|'absent}}
cuLibraryGetKernelCount ?I library#
cuLibraryGetModule ? library#
cuLibraryLoadData >own image 0 0 0 0 0 0; cuLibraryGetKernel >kernel own 'put; {{cuKernelGetFunction ? kernel|cuKernelGetAttribute ?i 0 kernel {DEVICE}|cuKernelSetAttribute 8 {SHARED} kernel {DEVICE}|cuLaunchKernel kernel 1 1 1 1 1 1 0 {STREAM} {NO_ARGUMENTS} 0}}
"""

FAULT = f"cudaLaunchKernel {{dies|put}} {ONE} {ONE} [PP [P 4096 ] [Q 7 ] ] 0 0; {WAIT}"

NVML = """
nvmlInit_v2
nvmlInit_v2; nvmlDeviceGetHandleByIndex_v2 0 >device
nvmlShutdown !device
nvmlDeviceGetCount_v2 ?I
nvmlDeviceGetHandleByIndex_v2 {0|0|99} >device
nvmlDeviceGetHandleByUUID {'GPU-00000000-0000-0000-0000-000000000000|'nonsense} ?
nvmlDeviceGetHandleByPciBusId_v2 {'0000:FE:1F.0|'nonsense} ?
nvmlSystemGetDriverVersion ? {80|80|4}
nvmlSystemGetCudaDriverVersion_v2 ?
{nvmlDeviceGetName|nvmlDeviceGetUUID} device ? {96|96|4}
nvmlDeviceGetIndex device ?I
nvmlDeviceGetCudaComputeCapability device ?i ?i
{nvmlDeviceGetMemoryInfo|nvmlDeviceGetPciInfo_v3} device ?
nvmlDeviceGetMemoryInfo_v2 device [I {33554472|33554472|0} ]
nvmlInit_v2; nvmlDeviceGetHandleByIndex_v2 0 >device; {nvmlDeviceGetClockInfo device {0|1|2}|nvmlDeviceGetMaxClockInfo device {0|2|9}|nvmlDeviceGetUtilizationRates device} ?
"""
