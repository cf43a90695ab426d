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
  Accessor by;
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
  /* Whether every write to it is seen. Only then may a byte become unwritten again. */
  bool is_followed;
  /* The `running_period` in which kernels were last given its bitmap, which must then stay. */
  long lent;
  /* The last copy of unwritten bytes that a kernel made to it, or NULL. */
  struct Copy *copy;
  /* The newest first. */
  Footprint *footprints;
} TensorStorage;

/* memory/storages.c. The caller holds the lock, for as long as it uses a TensorStorage. */

void add_storage(Region block, bool is_written);
void remove_storages(Region region);
/* The first that ends after this address, or NULL. */
TensorStorage *storage_after(uint64_t address);
TensorStorage *storage_holding(uint64_t address);
/* A running kernel may still use a bitmap, so it is freed only when none runs. */
void discard(void *memory);
void count_running(int change);
/* Zero while no kernel runs. Otherwise the same number, until none runs again. */
long running_period(void);

/* memory/written.c. The caller holds the lock, for as long as it uses a TensorStorage. */

/* The address that the first bit of a storage's bitmap stands for, and the bitmap's bytes. */
uint64_t bitmap_start(const TensorStorage *tensor);
size_t bitmap_size(const TensorStorage *tensor);
/* NULL if the whole storage is written. */
uint8_t *written_bits(TensorStorage *tensor);
void note_written(Region region);
/* For memory that may be written unseen from now on. */
void stop_following(Region region);
/* Whether a copy of unwritten bytes to this storage can keep them unwritten. */
bool can_unwrite(const TensorStorage *tensor);
/* A bitmap in which the caller may clear bits, or NULL if there is no memory for one. */
uint8_t *bits_to_clear(TensorStorage *tensor);
bool holds_nothing(TensorStorage *tensor);
/* As memmove does for the bytes. */
void copy_written(uint64_t to, uint64_t from, uint64_t size);

/* memory/copied.c */

/* These two need the lock. */
void inherit_copy(TensorStorage *to, const TensorStorage *from);
void drop_copy(TensorStorage *tensor);
/* For a copy from this address to the host. It must not be called under the lock. */
void check_copy_to_host(uint64_t address);

/* memory/footprints.c. None of it may be called under the lock, but for `new` and `drop`. */

/* Of the work that this stream is doing. */
Footprint *new_footprint(const Stream *stream, Accessor by);
/* Reports any race with those that the storage has, and adds it to them. */
void add_footprint(uint64_t address, long storage, Footprint *footprint);
void drop_footprints(TensorStorage *tensor);

/* A sparse touch leaves gaps, which count as written, and cannot race. A write that copies has
 * called `copy_written` for its bytes. */
enum { TOUCH_READS = 0, TOUCH_WRITES = 1, TOUCH_SPARSE = 2, TOUCH_COPIES = 4 };

/* For work that is no kernel. Python calls the second, with the stream of its op. */
void note_touch(Region region, int how, const char *name);
void kernelgate_touch(uint64_t start, uint64_t size, int how, const char *name, void *stream);
