/* Footprints, and the history of accesses that they are added to. The caller holds the lock. */
#pragma once

#include "messages.h"
#include "streams.h"

/* The traits of an AccessRecord, which go on from the FOOTPRINT_* flags of emulator.h. */
enum {
  /* The kernel may signal another through a flag in memory, or may wait for such a signal. */
  TRAIT_SIGNALS = 1 << 8,
  TRAIT_POLLS = 1 << 9,
  /* The kernel was not seen to execute `griddepcontrol.launch_dependents`. */
  TRAIT_NEVER_TRIGGERS = 1 << 10,
  /* The kernel reads more memory after its `griddepcontrol.wait`. */
  TRAIT_READS_AFTER_WAIT = 1 << 11,
  /* A dependent may prefetch what the kernel writes, as `memory/footprints.c` explains. */
  TRAIT_ALLOWS_PREFETCH = 1 << 12,
  /* A race is the project's fault only if its other side is a kernel, on the same tensor. */
  TRAIT_RACES_ONLY_KERNELS = 1 << 13,
};

/* The accesses of one kind that one launch, copy or op has made to one storage. */
typedef struct {
  /* The record is freed with its last holder. */
  size_t holders;
  /* A later record has a higher serial number. */
  long serial;
  /* The ids of the storage, and of the graph's launch that made the access. Either may be zero. */
  long storage, replay;
  Timestamp when;
  unsigned traits;
  Accessor by;
  char texts[];
} AccessRecord;

/* The bytes of an AccessRecord. */
typedef struct Footprint {
  struct Footprint *next;
  AccessRecord *record;
  Region range;
  /* A storage's bitmap of the accessed bytes, or NULL for all of `range`. The bitmap's first bit
   * stands for the address `bits_start`. */
  uint8_t *bits;
  uint64_t bits_start;
} Footprint;

/* An earlier access that races with a footprint, and the first byte that they share. */
typedef struct {
  AccessRecord *record;
  uint64_t address;
} Conflict;

typedef bool Races(const AccessRecord *old, const AccessRecord *new);

/* Copies a text, which may be NULL, to `*end`, and advances that. Returns the copy. */
const char *keep_text(char **end, const char *text);
/* Returns a record with one holder, for the work that `stream` is doing. */
AccessRecord *new_record(const Stream *stream, Accessor by, unsigned traits, long storage);
void release_record(AccessRecord *record);
/* Adds the footprint to the history. Returns the latest earlier access to any of its bytes for
 * which `races` holds. The caller releases that record, unless it is NULL. */
Conflict add_to_history(const Footprint *footprint, Races *races);
/* Forgets the accesses to memory that goes back to the system. */
void forget_accesses(Region region);
/* Forgets the accesses that one operation has made to these bytes. */
void forget_operation(Region region, Timestamp when);
