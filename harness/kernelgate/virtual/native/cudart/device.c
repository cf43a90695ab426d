/* The runtime: its version, the device, and the lookup of the driver's entry points. */
#include "device.h"

#include "driver.h"
#include "errors.h"
#include "nvidia.h"
#include "real_runtime.h"

int cudaRuntimeGetVersion(int *version) {
  *version = runtime_version();
  return cudaSuccess;
}

int rtGetDeviceCount(int *count) {
  cuDeviceGetCount(count);
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

int rtGetDevice(int *out) {
  *out = current_device();
  return cudaSuccess;
}

/* The runtime always maps the host's memory, and keeps that flag from the driver. */
static int set_flags(Context *context, unsigned flags) {
  if (!are_context_flags(flags)) return cudaErrorInvalidValue;
  context->flags = flags & ~cudaDeviceMapHost;
  return cudaSuccess;
}

static int check_primary(void) {
  ensure_context();
  return current_context()->is_primary ? cudaSuccess : cudaErrorIncompatibleDriverContext;
}

int rtInitDevice(int device, unsigned device_flags, unsigned flags) {
  if (!is_visible(device)) return cudaErrorInvalidDevice;
  Context *context = runtime_context(device);
  return flags & cudaInitDeviceFlagsAreValid ? set_flags(context, device_flags) : cudaSuccess;
}

int rtSetDevice(int device) {
  if (is_visible(device)) choose_device(device);
  return is_visible(device) ? cudaSuccess : cudaErrorInvalidDevice;
}

int rtSetDeviceFlags(unsigned flags) {
  int code = are_context_flags(flags) ? check_primary() : cudaErrorInvalidValue;
  return code ? code : set_flags(current_context(), flags);
}

int rtDeviceEnablePeerAccess(int peer, unsigned flags) {
  return check_primary() ?: enable_peer_access(peer, flags);
}
int rtDeviceDisablePeerAccess(int peer) { return check_primary() ?: disable_peer_access(peer); }

int rtGetDeviceFlags(unsigned *flags) {
  const Context *context = current_context() ?: primary_context(current_device());
  *flags = context->flags | (context->is_primary ? cudaDeviceMapHost : 0);
  return cudaSuccess;
}

static int get_properties(void *out, int device, int version) {
  if (!is_visible(device)) return cudaErrorInvalidDevice;
  copy_device_properties(out, version / VERSION_PER_MAJOR, number_of(device));
  return cudaSuccess;
}

/* CUDA 12 calls cudaGetDeviceProperties_v2. CUDA 13 uses the plain name again, with a struct layout
 * that differs from CUDA 11's. */
int rtGetDeviceProperties_v2(void *out, int device) {
  return get_properties(out, device, CUDA_12_0);
}

int rtGetDeviceProperties(void *out, int device) {
  if (runtime_version() < CUDA_12_0)
    return unmodelled_in_driver("cudaGetDeviceProperties of CUDA 11");
  return get_properties(out, device, CUDA_13_0);
}

int rtDeviceReset(void) {
  host_waits_for_all();
  kernelgate_recover();
  return cudaSuccess;
}

int rtGetDriverEntryPoint(const char *name, void **out, uint64_t flags, int *status) {
  return cuGetProcAddress_v2(name, out, runtime_version(), flags, status);
}
