/* Modules, their kernels and variables, and launches.
 *
 * A `key` identifies a kernel: it is the kernel's host function, or a handle that we gave out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "emulator.h"
#include "messages.h"
#include "nvidia.h"

typedef struct Kernel Kernel;
typedef struct Variable Variable;

typedef struct {
  /* The image belongs to the caller, who may free it after the load. So this pointer is NULL once
   * the image has been sent to the device server. */
  const void *image;
  /* The device server's id for the module, or zero before the module is sent. */
  long id;
  Kernel *kernels;
  Variable *variables;
  bool unloaded;
  /* Whether the module was loaded for one device alone, and that device's ordinal. */
  bool is_bound;
  int device;
} Module;

struct Kernel {
  Kernel *next;
  Module *module;
  const char *name;
  /* The key that the runtime knows the kernel by: its host function, or else its handle. */
  const void *runtime_key;
  /* The kernel's state on each device, or NULL until the kernel is first used. */
  KernelState *states;
  struct KernelVariant *variants;
};

struct Variable {
  Variable *next;
  Module *module;
  const char *name;
  /* The variable's memory, or NULL until the variable is first used. */
  char *address;
  size_t size;
  /* Whether host code can name the variable and a kernel can write it. */
  bool is_output;
  bool is_initialised, is_uncomputed;
};

/* exec/modules.c */

/* Returns the size of a fatbin, a cubin or PTX, which no CUDA call passes with the image. */
size_t size_of_image(const void *image);
/* Returns a file's contents with zeros after them, which the caller frees, or else NULL. */
char *read_file(const char *path, size_t *size);
/* Creates a module from an image, or from nvcc's wrapper around an image. */
Module *new_module(const void *image);
Decision send_module(Module *module, const char *library);
/* Returns the device server's id for the module. A module that was registered with the runtime is
 * sent when its id is first needed. */
long id_of(Module *module);

/* exec/variables.c */

/* Returns the module's variable of this name, after adding it if the module has none yet. */
Variable *variable_named(Module *module, const char *name);
/* Returns the variable's address, with its initial value in place if the module's PTX gives one.
 * Returns NULL if there is no such variable. */
char *address_of(Variable *variable);
/* Marks the module's output variables as uncomputed, after one of its kernels was not run. */
void mark_variables_uncomputed(Module *module);

/* exec/kernels.c */

Kernel *add_kernel(Module *module, const char *name);
void add_key(const void *key, Kernel *kernel);
/* Returns the kernel for `key`, or NULL if the key was never registered. */
Kernel *kernel_of(const void *key);
/* Returns the device that a call about the kernel is for: its module's, or else the current one. */
int device_for(const Kernel *kernel);
/* Returns what the device server needs to know of the kernel on that device, after sending the
 * kernel's module if that has not been sent yet. */
KernelState state_of(Kernel *kernel);
/* Checks that the kernel may be launched on `stream`, which may belong to another device. */
int check_launch_device(const Kernel *kernel, void *stream, int runtime);

/* exec/variants.c. The heap that kernels allocate from. All devices share it. */
extern Heap device_heap;

/* exec/queries.c. Each function returns an error code, and reports a call that is refused. */

int report_if_refused(Decision decision);
int query_attributes(const void *key, FunctionAttributes *out);
int set_attribute(const void *key, int attribute, int value);
int query_occupancy(const void *key, int threads, size_t dynamic_shared, OccupancyReply *out);
int query_active_clusters(const void *key, const cudaLaunchConfig_t *config, int *out);
int query_largest_cluster(const void *key, const cudaLaunchConfig_t *config, int *out);

/* memory/tensors.c */

/* Reports an internal error if the bounds of torch's tensors are not known. Called before each
 * launch whose addresses are checked. */
void check_allocator_hook(void);

/* exec/launches.c */

/* A `runtime` argument is the CUDA major version of the runtime that a launch came through, or else
 * THROUGH_DRIVER. */
enum { THROUGH_DRIVER = 0 };

Shape shape_of(const cudaLaunchConfig_t *config, int runtime);
cudaLaunchConfig_t as_cooperative(cudaLaunchConfig_t config);

/* A launch's arguments: `each` has a pointer to each one, or else `extra` is the driver's list that
 * names one buffer with them all. */
typedef struct {
  void **each, **extra;
} Arguments;

int launch(const void *key, const cudaLaunchConfig_t *config, Arguments arguments, int runtime);
