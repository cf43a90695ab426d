/* The functions of driver/ that graphs/, cudart/ and nvml/ are built on.
 *
 * In all four folders, a function leaves out the trailing parameters that it does not read. Both
 * supported calling conventions allow that, and it lets exports.toml give one function several
 * names. The runtime's `cudaName` is defined as `rtName`, since its ENTRY (see api/calls.h) has the
 * real name. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "allocations.h"
#include "kernels.h"
#include "streams.h"

int cuDeviceGetCount(int *count);
bool are_context_flags(unsigned flags);
int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status);
int cuKernelSetAttribute(int attribute, int value, const void *key, int device);
int cuStreamCreate(void **out, unsigned flags);
int cuEventCreate(Event **out, unsigned flags);
int cuEventRecord(Event *event, void *stream);
/* Records an event that a launch's attribute names. A graph would have `edge` for the event. */
void record_launch_event(Event *event, void *stream, CUgraphEdgeData edge);
unsigned flags_of(const Event *event);
int enable_peer_access(int peer, unsigned flags);
int disable_peer_access(int peer);
/* Returns the allocation at `address`, where a reserved range counts only if it is mapped there. */
Allocation mapped_allocation_at(const void *address);
/* Returns false for a reserved address to which no device has been given access. */
bool is_reachable(const void *address);
/* Allocates `rows` rows of `width` bytes, each padded to the device's pitch. */
int allocate_pitched(void **out, size_t *pitch, size_t width, size_t rows);

/* Return the work of a graph's node. `type` says whether the node records the event or waits. */
Work event_work(int type, Event *event);
Work host_work(CUDA_HOST_NODE_PARAMS call);

/* Calls `launch`, and records the events that the launch's attributes name. */
int launch_with_events(const void *key, const cudaLaunchConfig_t *config, Arguments arguments,
                       int runtime);

/* `kind` is a cudaMemcpyKind. */
int copy_async(void *to, const void *from, size_t size, int kind, void *stream);
int copy_and_wait(void *to, const void *from, size_t size, int kind);

/* Translate the driver's description of a copy to the runtime's, and back. */
int runtime_copy_of(cudaMemcpy3DParms *out, const CUDA_MEMCPY3D *copy);
CUDA_MEMCPY3D driver_copy_of(const cudaMemcpy3DParms *copy);
