/* Each tensor's storage, and each allocation that holds none: its bounds, which of its bytes have
 * been written, and what last touched it on which stream. */
#pragma once

#include "hook.h"
#include "streams.h"

/* What one launch, copy or op has read of a storage, or else written. */
typedef struct Footprint {
  struct Footprint *next;
  /* As a Storage's bitmap, or NULL for all of `range`. */
  uint8_t *bits;
  Region range;
  /* Its stream's own count at the time. */
  size_t time;
  /* It may wait for flags in memory, and so needs no event. */
  bool polls;
  Toucher by;
  char texts[];
} Footprint;

typedef struct {
  long id;
  /* torch rounds a size up, and `block` includes that padding. */
  Region block, exact;
  /* NULL while `is_written` says all. Its bytes before `full` have all their bits. */
  uint8_t *written;
  size_t full;
  bool is_written;
  /* The newest first. */
  Footprint *footprints;
} Held;

/* core/storages.c. The caller holds the lock, for as long as it uses a Held. */

void add_storage(Region block, bool is_written);
void remove_storages(Region region);
/* The first that ends after this address, or NULL. */
Held *storage_after(uint64_t address);
Held *storage_holding(uint64_t address);
/* A running kernel may still use a bitmap, so it is freed only when none runs. */
void discard(void *memory);
void count_running(int change);

/* core/written.c. The caller holds the lock, for as long as it uses a Held. */

/* The address that the first bit of a storage's bitmap stands for, and the bitmap's bytes. */
uint64_t bitmap_start(const Held *held);
size_t bitmap_size(const Held *held);
/* NULL if the whole storage is written. */
uint8_t *written_bits(Held *held);
void note_written(Region region);

/* core/footprints.c. None of it may be called under the lock, but for `new` and `drop`. */

/* Of the work that this stream is doing. */
Footprint *new_footprint(const Stream *stream, Toucher by);
/* Reports any race with those that the storage has, and adds it to them. */
void add_footprint(uint64_t address, long storage, Footprint *footprint);
void drop_footprints(Held *held);

/* A sparse touch leaves gaps, which count as written, and cannot race. */
enum { TOUCH_READS = 0, TOUCH_WRITES = 1, TOUCH_SPARSE = 2 };

/* For work that is no kernel. Python calls the second, with the stream of its op. */
void note_touch(Region region, int how, const char *name);
void kernelgate_touch(uint64_t start, uint64_t size, int how, const char *name, void *stream);
