/* The spin locks of `store_locks.h`. Each has a cache line of its own. */
#include <sched.h>

#include "store_locks.h"

enum { LOCKS = 1021, PAGE = 4096 };

static struct {
  _Alignas(64) atomic_bool is_taken;
} locks[LOCKS];

atomic_bool *take_store_lock(const Run *run, uint64_t address) {
  atomic_bool *lock = &locks[address / PAGE % LOCKS].is_taken;
  while (atomic_exchange_explicit(lock, true, memory_order_acquire)) {
    if (run->stopped) return NULL;
    sched_yield();
  }
  return lock;
}

void free_store_locks(void) {
  for (int at = 0; at < LOCKS; at++) unlock_store(&locks[at].is_taken);
}
