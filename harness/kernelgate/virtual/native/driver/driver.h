/* The functions of driver/ that cudart/ and nvml/ are built on.
 *
 * In all three folders, a function leaves out the trailing parameters that it does not read. Both
 * supported calling conventions allow that, and it lets exports.toml give one function several
 * names. The runtime's `cudaName` is defined as `rtName`, since its ENTRY (see api/calls.h) has the
 * real name. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels.h"
#include "streams.h"

int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *out, int room);
int cuDeviceComputeCapability(int *major, int *minor);
int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status);
int cuStreamCreate(void **out, unsigned flags);
int cuEventCreate(Event **out, unsigned flags);
int cuEventRecord(Event *event, void *stream);
unsigned flags_of(const Event *event);
int enable_peer_access(int peer);

/* Calls `launch`, and records the events that the launch's attributes name. */
int launch_with_events(const void *key, const cudaLaunchConfig_t *config, Arguments arguments,
                       int runtime);

typedef struct {
  size_t width, count, to_pitch, from_pitch;
} Rows;

/* `kind` is a cudaMemcpyKind. */
int copy_rows(char *to, const char *from, Rows rows, int kind, void *stream);
int copy_rows_and_wait(char *to, const char *from, Rows rows, int kind);
int copy_async(void *to, const void *from, size_t size, int kind, void *stream);
int copy_and_wait(void *to, const void *from, size_t size, int kind);
