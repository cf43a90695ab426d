/* Running a kernel on the emulator. None of this may be called under the lock. */
#pragma once

#include "hook.h"
#include "kernels.h"
#include "regions.h"
#include "storages.h"

typedef struct {
  uint32_t offset, size;
  /* It is no pointer to const. */
  bool may_write;
} Parameter;

/* What the device server has made of one kernel, for blocks of one kind. */
typedef struct KernelVariant {
  struct KernelVariant *next;
  long id;
  Module *module;
  /* LAUNCH_RAN, or why no launch of it counts. */
  LaunchStatus status;
  /* NULL where there is nothing to run. The rest of `grid` is each launch's own. */
  RunGrid *run;
  Grid grid;
  /* How long this process may spend in kernels. */
  int64_t seconds;
  bool knows_parameters;
  Parameter *parameters;
  size_t parameter_count, parameter_bytes;
  /* The last launch that passed the budget, and how often in a row it has. */
  long too_large;
  int attempts;
} KernelVariant;

enum { PARAMETER_ALIGNMENT = 128 };

/* A storage that an argument pointed into when a graph was captured. */
typedef struct {
  long id;
  Region block, exact;
} CapturedStorage;

/* One accepted launch. A graph keeps it, and so it holds all that it points to. */
typedef struct {
  KernelVariant *code;
  long decision_id;
  Grid grid;
  /* The error that it ends with, if it is not run and all it does is trap. */
  int trap_error;
  bool has_arguments;
  CpuFallback fallback;
  Site site;
  SiteBuffer buffer;
  /* They lie after the parameters. */
  CapturedStorage *captured_storages;
  size_t captured_count;
  _Alignas(PARAMETER_ALIGNMENT) char parameters[];
} Launch;

/* exec/variants.c */
KernelVariant *variant_of(Kernel *kernel, long id);

/* exec/runs.c. During a capture it runs too, for the host code that follows, and is then undone. */
LaunchStatus run_launch(const Launch *launch, Graph *capture, bool is_replay);

/* exec/address_map.c */

typedef struct {
  long storage;
  Footprint *footprint;
} FootprintRef;

/* What one run has reached so far. */
typedef struct {
  const Launch *launch;
  Graph *capture;
  bool is_replay;
  /* NULL during a capture. */
  const Stream *stream;
  /* That of the running Grid. */
  int64_t *budget;
  Regions written;
  FootprintRef *footprint_refs;
  size_t footprint_ref_count;
  /* The second is for memory that the host or another process writes to. */
  bool met_uncomputed, met_others_memory;
} LaunchContext;

/* A Grid's `find`, whose context is a LaunchContext. */
Region find_region(void *context, uint64_t address, bool writes);

/* exec/runs.c. The message lacks the launch and its site, which the caller fills in. */
Faulted fault_message(const Fault *fault);

/* memory/copied.c. Unlike the rest, it needs the lock. */
void note_copy(TensorStorage *tensor, const Launch *launch, const Fault *fault);

/* exec/sanitizer_hooks.c */

extern const SanitizerHooks SANITIZER_HOOKS;
/* After the run. They are dropped unless `are_sound`. */
void leave_footprints(LaunchContext *launch_context, bool are_sound);
void remember_captured_storages(Launch *launch);
