/* Runs kernels on the emulator. Unless its comment says otherwise, no function here may be called
 * under the lock. */
#pragma once

#include "graph_checks.h"
#include "hook.h"
#include "kernels.h"
#include "regions.h"
#include "storages.h"

typedef struct {
  uint32_t offset, size;
  /* Whether the kernel may write through the parameter: true unless it is a pointer to const. */
  bool may_write;
} Parameter;

/* One kernel as the device server's JIT has compiled it, for thread blocks of one tiling. */
typedef struct KernelVariant {
  struct KernelVariant *next;
  long id;
  Module *module;
  /* LAUNCH_RAN, or else the reason why no launch of this variant counts as run. */
  LaunchStatus status;
  /* `run` is NULL if there is nothing to run. `grid` has the fields that all launches share, and
   * each launch fills in the rest of its own copy. */
  RunGrid *run;
  Grid grid;
  /* The time that this process may spend in kernels, or zero for no limit. */
  int64_t seconds;
  bool knows_parameters;
  Parameter *parameters;
  size_t parameter_count, parameter_bytes;
  /* The decision id of the last launch that exceeded the instruction budget, and how many times in
   * a row that launch has done so. */
  long too_large;
  int attempts;
  /* The decision id of the last launch that was too large to be run on uncomputed values. */
  long too_large_and_uncomputed;
  /* The decision id of the last launch that ran during a capture, and what it reached. Each range
   * starts at the index of a word of the arguments. `skips/captured_products.c` keeps both. */
  long captured_decision;
  Reaches captured_reaches;
  /* The same for the last launch that ran on uncomputed values, and for each word of its arguments
   * what it did there. `skips/uncomputed_products.c` keeps both. */
  long uncomputed_decision;
  uint8_t *word_uses;
} KernelVariant;

enum { PARAMETER_ALIGNMENT = 128 };

/* Each launch attribute up to this id either has a rule, or cannot get a launch refused. */
enum { LAST_KNOWN_ATTRIBUTE = cudaLaunchAttributeNvlinkUtilCentricScheduling };

/* A storage that an argument pointed into when a graph was captured. */
typedef struct {
  long id;
  Region block, exact;
} CapturedStorage;

/* One accepted launch. A graph may keep a Launch, so the Launch holds its own copies of the
 * arguments and the call site. */
typedef struct {
  Kernel *kernel;
  KernelVariant *variant;
  long decision_id;
  /* The ordinal of the device that runs the kernel. */
  int device;
  Grid grid;
  /* The error that the launch ends with, if it is not run and all that its kernel does is trap. */
  int trap_error;
  bool has_arguments;
  CpuFallback fallback;
  Site site;
  SiteBuffer buffer;
  /* The attributes of a launch that a graph keeps, by id. One that is not set is all zeros. */
  cudaLaunchAttribute attributes[LAST_KNOWN_ATTRIBUTE + 1];
  /* The refusal that a kernel node gets if it runs before it is given a cluster size. */
  Decision without_cluster;
  /* Whether the arguments date from a capture, after which torch frees tensors that are in use. */
  bool has_captured_arguments;
  /* The array lies after `parameters`, in the same allocation. */
  CapturedStorage *captured_storages;
  size_t captured_count;
  _Alignas(PARAMETER_ALIGNMENT) char parameters[];
} Launch;

/* exec/launches.c */

/* Judges the launch of a kernel node that the program adds or changes, and makes the node's work.
 * The launch goes on record each time that it runs. */
int kernel_work(Work *out, Kernel *kernel, const cudaLaunchConfig_t *config, Arguments arguments,
                int runtime, bool has_captured_arguments);
/* Returns the launch of a kernel node, or NULL if the node stands for a library's work. */
const Launch *launch_in(const Work *work);

/* exec/variants.c */
KernelVariant *variant_of(Kernel *kernel, long id);

/* exec/runs.c. A launch runs during a capture too, for the host code that follows, and its writes
 * are undone when the capture ends. */
LaunchStatus run_launch(const Launch *launch, Capture *capture, bool is_replay);

/* exec/address_map.c */

/* The regions that a launch has accessed, each once. The list stops growing when it is full. */
enum { MOST_ACCESSED = 32 };
typedef struct {
  size_t count;
  Region each[MOST_ACCESSED];
} AccessedRegions;

/* The state of one run of a launch, with the memory that the run has accessed so far. */
typedef struct {
  const Launch *launch;
  Capture *capture;
  bool is_replay;
  /* The stream that the launch runs on, or NULL during a capture. */
  const Stream *stream;
  /* The instruction budget of the running Grid. */
  int64_t *budget;
  Regions written;
  AccessedRegions *accessed;
  Footprint *footprints;
  /* The GRID_* flags that the run has ended with. */
  uint32_t flags;
  /* Whether the run has accessed uncomputed values, and whether it has accessed memory that the
   * host or another process may write to. */
  bool met_uncomputed, met_others_memory;
  /* Whether the run has written to memory that the host can read. */
  bool wrote_for_host;
  /* What the run has accessed during a capture, and in a replay the tensors that have taken the
   * place of its arguments. */
  Reaches reached, newer_tensors;
  /* The description of the first access to memory that the device has no right to, or NULL. */
  char *denial;
} LaunchContext;

/* Returns the region around `address` that the kernel may access. This is a Grid's `find` callback,
 * and `context` is a LaunchContext. */
Region find_region(void *context, uint64_t address, bool writes);

/* exec/runs.c. Returns the message for a fault. The caller fills in the launch and its call
 * site. */
Faulted fault_message(const Fault *fault);

/* memory/copied.c. Records that the launch has copied uninitialised bytes to the storage. The
 * caller holds the lock. */
void note_copy(TensorStorage *tensor, const Launch *launch, const Fault *fault, bool are_sums);

/* exec/sanitizer_hooks.c */

extern const SanitizerHooks SANITIZER_HOOKS;
/* Adds a finished run's footprints to the history or, unless `are_sound`, drops them. */
void leave_footprints(LaunchContext *launch_context, bool are_sound);
void remember_captured_storages(Launch *launch);

/* `skips/` leaves out the launches whose values nobody needs, once their limits are judged. */

/* skips/repeats.c: a timing loop, which repeats one launch on the same bytes. */

/* Returns whether the launch has been given an earlier run's outputs, with that run's footprints in
 * the context. Otherwise the launch must be run, and `note_run` must follow. */
bool skip_repeat(LaunchContext *launch_context);
/* `is_clean` says that the launch has run to its end with no finding. Its footprints must still be
 * in the context. */
void note_run(const LaunchContext *launch_context, const GridResult *result, bool is_clean);

/* skips/captured_products.c: a matrix product that a capture repeats on other tensors. */

/* Returns whether zeros now stand for the launch's results, until its capture ends. */
bool skip_captured_product(const Launch *launch, Capture *capture);
/* Takes note of a launch that has run to its end during a capture. */
void note_captured_run(const LaunchContext *launch_context);

/* skips/uncomputed_products.c: a matrix product that is repeated on uncomputed values. */

/* Returns whether an argument of the launch points into a storage with uncomputed values. */
bool points_to_uncomputed(const Launch *launch);
/* Returns whether the launch need not run, in which case its results are marked as uncomputed. */
bool skip_uncomputed_product(const Launch *launch);
/* Takes note of a launch that has run to its end on uncomputed values. */
void note_uncomputed_run(const LaunchContext *launch_context, const GridResult *result);
