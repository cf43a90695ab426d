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
} Program;

typedef struct {
  uint64_t start, size;
} Region;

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
} Grid;

typedef enum {
  ENDING_DONE,
  /* It was refused, and has written nothing. */
  ENDING_TOO_LARGE,
  /* These two, like the faults after them, leave its work half done. */
  ENDING_OVER_BUDGET,
  ENDING_NO_MEMORY,
  ENDING_ILLEGAL_ADDRESS,
  ENDING_MISALIGNED_ADDRESS,
  ENDING_TRAP,
  ENDING_ASSERT,
  ENDING_DIVERGENCE,
} Ending;

typedef struct {
  uint32_t ending;
  /* Of a fault: where it happened, and what that thread did. */
  uint32_t instruction, block[3], thread[3];
  char deed[480];
  int64_t spent;
} GridResult;

typedef void RunGrid(const Grid *grid, GridResult *result);
