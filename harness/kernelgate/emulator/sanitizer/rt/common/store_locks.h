/* Keeps two workers from storing to the same global memory at once.

   Blocks may all store the same value and read it back, as attention kernels do when they append to
   a kv cache. The later store must see the earlier one's cell, to mark the two as agreeing. So the
   check, the store and its record are one step. A lock stands for the page of an access's lowest
   address, which is the same when blocks repeat each other's work. */
#pragma once

#include "shadows.h"

/* Takes the lock of an address and returns it, or returns NULL if the launch stops first. */
atomic_bool *take_store_lock(const Run *run, uint64_t address);

/* Returns the lock that has been taken, or NULL if none is needed: there is only one worker,
   or nothing can read the value back. */
INLINE atomic_bool *lock_store(const Warp *warp, const Shadow *shadow, uint64_t offset) {
  const Run *run = warp->worker->run;
  if (!shadow->may_be_read || !run->helpers_called) return NULL;
  return take_store_lock(run, shadow->base + offset);
}

INLINE void unlock_store(atomic_bool *lock) {
  if (lock) atomic_store_explicit(lock, false, memory_order_release);
}

/* Frees the locks that a stopped launch may have left taken. */
void free_store_locks(void);
