/* Storages. A storage is the memory of a torch tensor, or an allocation that holds no tensor. Each
 * has its bounds, a bitmap of its written bytes, and its latest accesses with their streams. */
#pragma once

#include "hook.h"
#include "streams.h"

/* The bytes of one storage that a launch, copy or op has read, or else those that it has
 * written. */
typedef struct Footprint {
  struct Footprint *next;
  /* The accessed bytes, laid out as a Storage's bitmap, or NULL for all of `range`. */
  uint8_t *bits;
  Region range;
  /* The accessing stream's own entry in its vector clock, at the time of the access. */
  size_t time;
  /* The launch of a graph that the access was part of, or zero. */
  long replay;
  /* Whether the kernel may poll flags in memory, and so can synchronise with no event. */
  bool polls;
  Accessor by;
  char texts[];
} Footprint;

typedef struct {
  long id;
  /* `exact` has the size that was asked for. torch's allocator rounds that size up, and `block`
   * includes the padding. */
  Region block, exact;
  /* The bitmap of written bytes. It is NULL while `is_written` says that the whole storage is
   * written. The bitmap's first `full` bytes have all their bits set. */
  uint8_t *written;
  size_t full;
  bool is_written;
  /* Whether every write to the storage is seen. Only then may a byte become uninitialised again. */
  bool is_followed;
  /* The `running_period` in which kernels were last given the bitmap. The bitmap must be kept for
   * the rest of that period. */
  long lent;
  /* The last copy of uninitialised bytes that a kernel made to this storage, or NULL. */
  struct Copy *copy;
  /* The storage's footprints, newest first. */
  Footprint *footprints;
} TensorStorage;

/* memory/storages.c. The caller holds the lock, for as long as it uses a TensorStorage. */

void add_storage(Region block, bool is_written);
void remove_storages(Region region);
/* Returns the first storage that ends after `address`, or NULL. */
TensorStorage *storage_after(uint64_t address);
TensorStorage *storage_holding(uint64_t address);
/* Frees a bitmap as soon as no kernel is running, since a running kernel may still use it. */
void discard(void *memory);
void count_running(int change);
/* Returns zero while no kernel runs, and otherwise an id that stays the same until no kernel
 * runs. */
long running_period(void);

/* memory/written.c. The caller holds the lock, for as long as it uses a TensorStorage. */

/* Return the address that the first bit of a storage's bitmap stands for, and the bitmap's size in
 * bytes. */
uint64_t bitmap_start(const TensorStorage *tensor);
size_t bitmap_size(const TensorStorage *tensor);
/* Returns the bitmap of written bytes, or NULL if the whole storage is written. */
uint8_t *written_bits(TensorStorage *tensor);
void note_written(Region region);
/* Clears `is_followed` for the storage at the start of `region`, which may be written unseen from
 * now on. */
void stop_following(Region region);
/* Returns whether uninitialised bytes that are copied to this storage can stay marked as
 * uninitialised. */
bool can_become_uninitialised(const TensorStorage *tensor);
/* Returns the storage's bitmap for the caller to clear bits in, or NULL if there is no memory for a
 * bitmap. */
uint8_t *bits_to_clear(TensorStorage *tensor);
bool holds_nothing(TensorStorage *tensor);
/* Copies the written or uninitialised state of `size` bytes, as memmove copies their values. */
void copy_written(uint64_t to, uint64_t from, uint64_t size);

/* memory/copied.c */

/* inherit_copy and drop_copy need the lock. */
void inherit_copy(TensorStorage *to, const TensorStorage *from);
void drop_copy(TensorStorage *tensor);
/* Checks a copy from `address` to the host. If the source storage is wholly uninitialised, reports
 * the kernel that copied uninitialised bytes to it. Must not be called under the lock. */
void check_copy_to_host(uint64_t address);

/* memory/footprints.c. Only new_footprint and drop_footprints may be called under the lock. */

/* Returns an empty footprint for the work that `stream` is doing. */
Footprint *new_footprint(const Stream *stream, Accessor by);
/* Adds `footprint` to the storage, and reports any race with the storage's earlier footprints. */
void add_footprint(uint64_t address, long storage, Footprint *footprint);
void drop_footprints(TensorStorage *tensor);

/* The flags of an access. A TOUCH_SPARSE access skips some bytes of its region: they count as
 * written, and the access cannot race. With TOUCH_COPIES, the caller has already called
 * `copy_written` for the bytes. */
enum { TOUCH_READS = 0, TOUCH_WRITES = 1, TOUCH_SPARSE = 2, TOUCH_COPIES = 4 };

/* Record an access by work that is not a kernel. Python calls kernelgate_touch, with the stream of
 * its op. */
void note_touch(Region region, int how, const char *name);
void kernelgate_touch(uint64_t start, uint64_t size, int how, const char *name, void *stream);
