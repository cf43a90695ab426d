/* Storages. A storage is the memory of a torch tensor, or an allocation that holds no tensor. Each
 * has its bounds, and a bitmap of its written bytes. */
#pragma once

#include "history.h"
#include "hook.h"
#include "streams.h"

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
  /* The bitmap of the plain stores of the last launch that made any, or NULL, and that launch. */
  uint8_t *stores;
  Timestamp stored_at;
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
/* Returns `size` zeroed bytes for a footprint of a launch with so many threads, or NULL. They go
 * back to `release_bitmap` or to `free`. The caller holds the lock. */
uint8_t *take_bitmap(size_t size, uint64_t threads);
void release_bitmap(uint8_t *bits);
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
/* Returns the storage that holds all of `region`, or NULL. */
TensorStorage *storage_with_all(Region region);
/* Both return false for memory that is in no storage. */
bool has_written_byte(Region region);
bool has_unwritten_byte(Region region);
/* Zeroes each storage's part of `region` that seems to hold only the pattern of fresh memory. */
void clear_fresh_storages(Region region);
/* Copies the written or uninitialised state of `size` bytes, as memmove copies their values. */
void copy_written(uint64_t to, uint64_t from, uint64_t size);

/* memory/copied.c */

/* inherit_copy and drop_copy need the lock. */
void inherit_copy(TensorStorage *to, const TensorStorage *from);
void drop_copy(TensorStorage *tensor);
/* Checks a copy to the host. Reports the kernel that has left uninitialised sums in `source`, or
 * only uninitialised bytes in its storage. Must not be called under the lock. */
void check_copy_to_host(Region source);

/* memory/footprints.c. No function may be called under the lock. */

/* Adds the footprint to the history, and reports any race with it. `base` is the start of its
 * storage. */
void add_footprint(const Footprint *footprint, uint64_t base);

/* The flags of an access. */
enum {
  TOUCH_READS = 0,
  TOUCH_WRITES = 1,
  /* The access skips some bytes of its region. They count as written, and the access cannot
   * race. */
  TOUCH_SPARSE = 2,
  /* The access initialises nothing, or the caller has already called `copy_written`. */
  TOUCH_COPIES = 4,
  /* These two flags give the access the traits of the same names. */
  TOUCH_ALLOWS_PREFETCH = 8,
  TOUCH_RACES_ONLY_KERNELS = 16,
  /* A graph replays an op, whose tensors torch may have freed since the capture. */
  TOUCH_REPLAYS_OP = 32,
};

/* Record an access by the working stream's operation, which the emulator does not run. */
void note_touch(Region region, int how, const char *name);
void note_touch_by(Region region, int how, Accessor by);
