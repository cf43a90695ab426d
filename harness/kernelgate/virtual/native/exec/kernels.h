/* Modules, their kernels and variables, and launches.
 *
 * A `key` stands for a kernel: it is the kernel's host function, or a handle that we gave out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "messages.h"
#include "nvidia.h"

typedef struct Kernel Kernel;
typedef struct Variable Variable;

typedef struct {
  /* It is the caller's, who may free it after the load. So it is NULL once it has been sent. */
  const void *image;
  /* The device server's id for it, or zero before it is sent. */
  long id;
  Kernel *kernels;
  Variable *variables;
  bool unloaded;
} Module;

struct Kernel {
  Kernel *next;
  Module *module;
  const char *name;
  /* Its id is zero before the device server is asked for it. */
  KernelState state;
  struct KernelVariant *codes;
};

struct Variable {
  Variable *next;
  Module *module;
  const char *name;
  /* NULL until it is first used. */
  char *address;
  size_t size;
  /* Host code can name it, and a kernel can write it. */
  bool is_output;
  bool is_initialised, is_uncomputed;
};

/* exec/modules.c */

/* An image is a fatbin, a cubin or PTX. No call says how long it is. */
size_t size_of_image(const void *image);
/* Takes an image, or nvcc's wrapper around one. */
Module *new_module(const void *image);
Decision send_module(Module *module, const char *library);
/* For one that was registered. It is sent when it is first needed. */
long id_of(Module *module);

/* exec/variables.c */

/* It is added if the module has none of this name yet. */
Variable *variable_named(Module *module, const char *name);
/* With its initial value in place, where the module's PTX gives that. NULL if there is no such. */
char *address_of(Variable *variable);
/* After one of the module's kernels was not run. */
void poison_variables(Module *module);

/* exec/kernels.c */

Kernel *add_kernel(Module *module, const char *name);
void add_key(const void *key, Kernel *kernel);
/* NULL for a key that was never registered. */
Kernel *kernel_of(const void *key);
/* What the device server needs to know of it. Its module is sent when a kernel first needs that. */
KernelState state_of(Kernel *kernel);

/* exec/queries.c. Each returns an error code, and has a refusal put on record. */

int report_if_refused(Decision decision);
int query_attributes(const void *key, FunctionAttributes *out);
int set_attribute(const void *key, int attribute, int value);
int query_occupancy(const void *key, int threads, size_t dynamic_shared, int *blocks);
int query_active_clusters(const void *key, const cudaLaunchConfig_t *config, int *out);
int query_largest_cluster(const void *key, const cudaLaunchConfig_t *config, int *out);

/* memory/tensors.c */

/* Before a launch whose addresses are checked. Reports it if tensors' bounds are not known. */
void check_allocator_hook(void);

/* exec/launches.c */

/* `runtime` is the CUDA major of the runtime that a launch came through, or else this. */
enum { THROUGH_DRIVER = 0 };

Shape shape_of(const cudaLaunchConfig_t *config, int runtime);
cudaLaunchConfig_t as_cooperative(cudaLaunchConfig_t config);

/* A pointer to each argument, or else the driver's list that names one buffer with them all. */
typedef struct {
  void **each, **extra;
} Arguments;

int launch(const void *key, const cudaLaunchConfig_t *config, Arguments arguments, int runtime);
