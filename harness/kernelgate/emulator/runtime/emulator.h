/* The emulator's public interface. A caller opens a compiled kernel with dlopen, and looks up
   `kernelgate_program` and `kg_run` there. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct Warp;

/* scripts/abi_headers.py writes the following from `codegen/abi.py`. Do not edit it. */

/* The address root (see `analyses/roots.py`) of the module's first variable. Lower roots are
   offsets of kernel parameters. */
enum { FIRST_VARIABLE = 1048576 };

/* The most axes that a tensor map has. */
enum { TENSOR_RANKS = 5 };

/* A compiled kernel, which its library exports as `kernelgate_program`. */
typedef struct Program {
  void (*entry)(struct Warp *warp, uint32_t mask, uint32_t frame);
  /* The names of the module's variables that the kernel refers to. */
  const char *const *variables;
  uint32_t parameter_bytes;
  uint32_t variable_count;
  /* The offset at which dynamic shared memory starts. */
  uint32_t dynamic_shared;
  /* Each thread's bytes of local memory. */
  uint32_t local;
  uint32_t instructions;
  /* The number of KnownRanges that the kernel uses. */
  uint32_t ranges;
  /* The number of coverage flags that the kernel uses. */
  uint32_t covered;
  /* Whether a thread of the kernel could be waiting in a loop for another thread. */
  uint32_t polls;
  /* Whether the blocks of a cluster must be resident at the same time. */
  uint32_t uses_clusters;
  /* Whether the kernel has an instruction of the tensor cores that multiplies matrices. */
  uint32_t has_products;
  /* Whether the kernel may print, or use the device's heap. */
  uint32_t has_side_effects;
  /* Whether the kernel was compiled with all checks. The remaining fields matter only if it was. */
  uint32_t is_sanitized;
  /* The log2 of the size in bytes of the kernel's narrowest store, in each address space. */
  uint32_t global_grain;
  uint32_t shared_grain;
  uint32_t reads_clock;
  /* Whether the kernel has a volatile or atomic read, by which it may acquire. */
  uint32_t reads_flags;
  /* Whether the kernel has a `griddepcontrol.launch_dependents`. */
  uint32_t triggers;
  /* Whether the kernel has a bulk copy, a tensor map, a `wgmma` or a `tcgen05` operation. */
  uint32_t uses_async_proxy;
  /* The offsets of the parameters that the kernel may write through. The list ends with -1. */
  const int32_t *outputs;
  /* A like list of the parameters that it may read through, or NULL if it may read anywhere. */
  const int32_t *inputs;
} Program;

/* The emulator's layout of a CUtensorMap. Enumerated fields take the driver's enum values. */
typedef struct TensorMap {
  uint64_t address;
  /* CUTLASS and Triton clear a bit of `unused`, to work around old drivers. */
  uint64_t unused;
  /* The strides in bytes, from axis 1 on. */
  uint64_t strides[4];
  /* `sizes`, `box` and `steps` count elements. */
  uint32_t sizes[5];
  uint32_t box[5];
  uint32_t steps[5];
  uint8_t last_axis;
  uint8_t type;
  uint8_t interleave;
  uint8_t swizzle;
  uint8_t fills_nans;
  uint8_t is_im2col;
  /* The padding up to the 128 bytes of a CUtensorMap. */
  uint8_t spare[14];
} TensorMap;

/* The generated definitions end here. */

typedef struct {
  uint64_t start, size;
} Region;

struct Fault;

/* Returns a storage's bitmap of written bytes, in which the launch may then clear bits, or NULL if
   there is no memory for a bitmap. `copy` identifies the first copy of uninitialised bytes to the
   storage, and its description is a sentence that may go on. `are_sums` says that the bytes are
   the sums of a matrix product, which no host code may take. */
typedef uint8_t *Unwrite(void *context, Region storage, const struct Fault *copy, bool are_sums);

/* A tensor's storage, or an allocation. Bit n of a storage's bitmaps stands for the byte at offset
   n from its base, which is its start rounded down to a multiple of 32. */
typedef struct {
  Region region;
  /* The bitmap of the bytes that have been written, or NULL if all count as written. */
  uint8_t *written;
  /* Whether the region is device memory that no tensor or allocation holds now. */
  bool is_vacant;
  /* The hook for marking bytes as uninitialised. It is NULL if the storage may be written without
     the sanitizer seeing it, and uninitialised bytes that are copied there then count as
     written. */
  Unwrite *unwrite;
} Storage;

/* Returns whether all of a bitmap's bits in [from, to) have the value `set`. */
static inline bool are_all(bool set, const uint8_t *bits, uint64_t from, uint64_t to) {
  for (; from < to && from % 8; from++) {
    if ((bits[from / 8] >> from % 8 & 1) != set) return false;
  }
  for (; from < to && to % 8; to--) {
    if ((bits[(to - 1) / 8] >> (to - 1) % 8 & 1) != set) return false;
  }
  const uint8_t *first = bits + from / 8;
  return from == to ||
         (*first == (set ? 0xFF : 0) && !memcmp(first, first + 1, (to - from) / 8 - 1));
}

/* The kind of the accesses in one footprint. FOOTPRINT_ATOMIC covers volatile stores too. The last
   two flags refer to `griddepcontrol`, as `sanitizer/rt/footprints.c` explains. */
enum {
  FOOTPRINT_WRITES = 1,
  FOOTPRINT_ATOMIC = 2,
  FOOTPRINT_BEFORE_WAIT = 4,
  FOOTPRINT_BEFORE_TRIGGER = 8,
};

/* What a launch has done that bears on its order with other launches. */
enum {
  /* A dependent has executed `griddepcontrol.wait`, and some block has done so before its
     trigger. */
  GRID_WAITED = 1,
  GRID_WAITED_FIRST = 2,
  GRID_TRIGGERED = 4,
  GRID_FENCED = 8,
  /* The launch has made an atomic or volatile access to global memory, and has made one before its
     wait. */
  GRID_USED_FLAGS = 16,
  GRID_USED_FLAGS_EARLY = 32,
};

/* The callbacks for programmatic dependent launch. The thread that has called kg_run calls them. */
typedef struct {
  /* Returns whether the launch may start before earlier kernels have ended. */
  bool (*is_dependent)(void *context);
  /* Says that a footprint with FOOTPRINT_BEFORE_TRIGGER is not complete at the trigger. */
  void (*outlasts_trigger)(void *context, const uint8_t *footprint);
  /* Gives the GRID_* flags of a launch that has run to its end. */
  void (*has_ended)(void *context, uint32_t flags);
} GridOrderHooks;

/* The callbacks that the sanitizer needs from the caller. Each takes the Grid's context. */
typedef struct {
  /* Returns the storage that holds the address, or whose padding does. The region has size zero if
     the memory is not sanitized. */
  Storage (*storage_at)(void *context, uint64_t address);
  /* Returns the bitmap in which to record the bytes of `storage` that this launch accesses as the
     FOOTPRINT_* flags in `how` say, or NULL. */
  uint8_t *(*footprint)(void *context, Region storage, uint32_t how, uint32_t instruction);
  /* Returns whether anything else could write, during the launch, to memory that it accessed.
     Other streams count only with `counts_streams`. */
  bool (*has_concurrent_writer)(void *context, bool counts_streams);
  /* `order` is NULL if the caller does not compare launches. */
  const GridOrderHooks *order;
} SanitizerHooks;

enum { MAX_THRESHOLDS = 8, MAX_SAMPLED_BLOCKS = 256 };

/* The state of a launch that runs only a sample of its blocks, which the sanitizer chooses. The
   launch must be seeded. The caller sets the fields up to `drop_pages`, and zeroes the others. */
typedef struct {
  /* The fractions of the launch's tensors at which an offset may overflow. */
  double thresholds[MAX_THRESHOLDS];
  uint32_t threshold_count;
  /* The CPU time that the launch may take. */
  int64_t nanoseconds;
  /* A callback that is called often with the Grid's context, and may zero huge tensors. */
  void (*drop_pages)(void *context);
  /* The numbers of the chosen blocks, in the order in which they start. */
  uint64_t blocks[MAX_SAMPLED_BLOCKS];
  uint32_t block_count;
  /* The number of blocks that finished before the launch had run enough instructions. */
  uint64_t finished_early;
  int64_t deadline;
  /* Whether the launch has ended at an offset that overflows, which is its one finding. */
  bool has_wrapped;
} Sampling;

typedef struct {
  /* The most bytes that may be allocated at once. A real heap holds somewhat fewer. */
  size_t size;
  /* Whether a kernel has called `malloc`. */
  bool is_used;
} Heap;

typedef struct {
  const Program *program;
  /* `cluster` is all zeros if the launch gives no cluster dimensions. */
  uint32_t grid[3], block[3], cluster[3];
  uint32_t dynamic_shared, sms, cooperative;
  /* The parameters as the program lays them out, and the address of each of its variables. */
  const void *parameters;
  const uint64_t *variables;
  /* The coverage flags, set for each basic block that runs. The pointer may be NULL. */
  uint8_t *covered;
  /* Returns the region around an address that the kernel may access, of size zero if there is none.
     Each instruction calls this before its first access to a region. Several host threads may call
     it at once. */
  Region (*find)(void *context, uint64_t address, bool writes);
  void *context;
  /* The stream that printf writes to, or NULL. */
  FILE *output;
  /* The most instructions that the launch may run. An instruction counts once for a whole warp. */
  int64_t budget;
  /* The sanitizer's callbacks, for a program that was compiled with any checks. */
  const SanitizerHooks *hooks;
  /* With `is_seeded`, one host thread runs all blocks, in an order that `seed` determines. */
  uint32_t is_seeded, seed;
  /* The most blocks of this launch that the target holds at once, which is at least a cluster. */
  uint32_t resident_blocks;
  /* The launch's sample of blocks, or NULL if all blocks run. */
  Sampling *sampling;
  /* The heap that `malloc` takes from. NULL stands for a heap of a gigabyte. */
  Heap *heap;
} Grid;

typedef enum {
  EXIT_DONE,
  /* The launch was refused, and has written nothing. */
  EXIT_TOO_LARGE,
  /* Every exit reason from here on leaves the launch's work half done. */
  EXIT_OVER_BUDGET,
  /* A descriptor or a tensor map asks for something that the emulator lacks. */
  EXIT_LACKING,
  EXIT_NO_MEMORY,
  EXIT_ILLEGAL_ADDRESS,
  EXIT_MISALIGNED_ADDRESS,
  EXIT_TRAP,
  EXIT_ASSERT,
  EXIT_DIVERGENCE,
  EXIT_HANG,
  EXIT_LEAK,
  /* EXIT_BAD_BOX and EXIT_OUTSIDE_CLUSTER are illegal addresses for which a GPU has other errors:
     in a TMA copy, and in distributed shared memory. */
  EXIT_BAD_BOX,
  EXIT_OUTSIDE_CLUSTER,
  EXIT_RACE,
  EXIT_UNWRITTEN,
  /* An instruction has an operand, or comes at a time, that the PTX ISA forbids. */
  EXIT_FORBIDDEN,
} ExitReason;

typedef struct {
  uint32_t instruction, block[3], thread[3];
} Actor;

typedef struct Fault {
  uint32_t kind;
  /* `other` is the conflicting access of a race, or the use of an uninitialised value. */
  Actor actor, other;
  /* The offset of the parameter that points into `storage`, or -1. The Program's variables count
     as parameters too, from FIRST_VARIABLE on. */
  int32_t parameter;
  /* Whether the regions are in shared memory. They then count from the start of the block's. */
  uint32_t is_shared;
  Region accessed, storage;
  /* The text that says what the actor did. If the actor accessed memory, "{access}" in the text
     stands for the bytes accessed, "{other}" for the other thread, and "{there}" for that thread's
     source line. */
  char description[480];
} Fault;

enum { MAX_FINDINGS = 8 };

typedef struct {
  uint32_t exit_reason, finding_count;
  int64_t spent;
  /* `fault` is the fault that ended the launch. `findings` are the faults that the launch continued
     past, as it would on a GPU. */
  Fault fault, findings[MAX_FINDINGS];
} GridResult;

typedef void RunGrid(const Grid *grid, GridResult *result);
