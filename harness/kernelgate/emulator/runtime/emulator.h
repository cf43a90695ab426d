/* What a caller of the emulator sees. It opens a compiled kernel with dlopen, and finds
   `kernelgate_program` and `kg_run` there. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct Warp;

typedef struct {
  void (*entry)(struct Warp *warp, uint32_t mask, uint32_t frame);
  /* The module's variables that it names. */
  const char *const *variables;
  uint32_t parameter_bytes, variable_count;
  /* Where dynamic shared memory starts, and the bytes of local memory that each thread has. */
  uint32_t dynamic_shared, local;
  uint32_t instructions;
  /* How many KnownRanges it uses, and how many flags of coverage it sets. */
  uint32_t ranges, covered;
  /* Whether one of its threads could be waiting in a loop for another. */
  uint32_t polls;
  /* Whether the blocks of a cluster must run side by side. */
  uint32_t uses_clusters;

  /* Whether it was compiled with all checks. The rest matters only then. */
  uint32_t is_sanitized;
  /* The logarithms of its narrowest stores, in bytes. */
  uint32_t global_grain, shared_grain;
  uint32_t reads_clock;
  /* The offsets of the parameters that it may write through, and then -1. */
  const int32_t *outputs;
} Program;

typedef struct {
  uint64_t start, size;
} Region;

enum { TENSOR_RANKS = 5 };

/* What a CUtensorMap holds here. Its numbers are those of the driver's enums. */
typedef struct {
  /* CUTLASS and Triton clear a bit of the second word, to work around old drivers. */
  uint64_t address, unused;
  /* In bytes, from the second axis on. The rest are in elements. */
  uint64_t strides[TENSOR_RANKS - 1];
  uint32_t sizes[TENSOR_RANKS], box[TENSOR_RANKS], steps[TENSOR_RANKS];
  uint8_t last_axis, type, interleave, swizzle, fills_nans, is_im2col, spare[14];
} TensorMap;

struct Fault;

/* Returns a storage's bitmap of written bytes, in which the launch may then clear bits, or NULL if
   there is no memory for one. `copy` says who first stores unwritten bytes there, with no deed. */
typedef uint8_t *Unwrite(void *context, Region storage, const struct Fault *copy);

/* A tensor's storage, or an allocation. In each bitmap, bit n stands for the byte that lies n past
   its start, rounded down to a multiple of 32. */
typedef struct {
  Region region;
  /* The bytes that anything has written, or NULL if all count as written. */
  uint8_t *written;
  /* It is the device's memory, and nothing holds it now. */
  bool is_vacant;
  /* NULL if it may be written unseen. A copy of unwritten bytes to there counts as written. */
  Unwrite *unwrite;
} Storage;

/* What the sanitizer asks of the caller. Each takes the Grid's context. */
typedef struct {
  /* The one that holds this address, or whose padding does. Of size zero if it is not watched. */
  Storage (*storage_at)(void *context, uint64_t address);
  /* A bitmap for the bytes that this launch reads there, or writes, or else NULL. */
  uint8_t *(*footprint)(void *context, Region storage, bool writes, uint32_t instruction);
  /* Whether anything else could write to the memory that it has reached, while it runs. */
  bool (*has_concurrent_writer)(void *context);
} SanitizerHooks;

typedef struct {
  const Program *program;
  /* A cluster of zeros means that the launch names none. */
  uint32_t grid[3], block[3], cluster[3];
  uint32_t dynamic_shared, sms, cooperative;
  /* The parameters as the program lays them out, and the address of each of its variables. */
  const void *parameters;
  const uint64_t *variables;
  /* The flags of the basic blocks that run are set here, unless it is NULL. */
  uint8_t *covered;
  /* The memory around an address that the kernel may reach, of size zero if there is none. Each
     instruction asks before it first reaches a region. Several threads may ask at once. */
  Region (*find)(void *context, uint64_t address, bool writes);
  void *context;
  /* For printf, or NULL. */
  FILE *output;
  /* In instructions of a whole warp. */
  int64_t budget;
  /* For a program that was compiled with any checks. */
  const SanitizerHooks *hooks;
  /* With a seed, one thread of the host runs all blocks, in the order that it stands for. */
  uint32_t is_seeded, seed;
} Grid;

typedef enum {
  EXIT_DONE,
  /* It was refused, and has written nothing. */
  EXIT_TOO_LARGE,
  /* These three, like the faults after them, leave its work half done. */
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
  /* Illegal addresses for which a GPU has other errors: of a tensor copy, and in a cluster. */
  EXIT_BAD_BOX,
  EXIT_OUTSIDE_CLUSTER,
  EXIT_RACE,
  EXIT_UNWRITTEN,
} ExitReason;

typedef struct {
  uint32_t instruction, block[3], thread[3];
} Actor;

typedef struct Fault {
  uint32_t kind;
  /* `other` is the second side of a race, or where an unwritten value was used. */
  Actor actor, other;
  /* The offset of the parameter that points into `storage`, or -1. The Program's variables count
     as parameters too, from FIRST_VARIABLE on. */
  int32_t parameter;
  /* Shared memory counts from the start of the block's. */
  uint32_t is_shared;
  Region accessed, storage;
  /* What the actor did. If it has accessed anything, "{access}" in here stands for that, "{other}"
     for the other thread, and "{there}" for that one's line. */
  char description[480];
} Fault;

enum { MAX_FINDINGS = 8, FIRST_VARIABLE = 1 << 20 };

typedef struct {
  uint32_t exit_reason, finding_count;
  int64_t spent;
  /* The one that has ended it, and those that it went on from, as it would on a GPU. */
  Fault fault, findings[MAX_FINDINGS];
} GridResult;

typedef void RunGrid(const Grid *grid, GridResult *result);
